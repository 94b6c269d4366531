"""Measure attestor side by side with what it is compared to. docs/performance.md has the method."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import batches
import building
import gateway
import inspect_logs
import pace
import profile_facts
import scheduling
import stores
import wrapping
from building import PROJECT

GROUPS = {
    "verify": stores.verify_figures,
    "scale": stores.scale_figures,
    "gateway": gateway.rate_figures,
    "previous": gateway.previous_figures,
    "budget": gateway.budget_figures,
    "fence": gateway.fence_figures,
    "pace": pace.figures,
    "scheduling": scheduling.figures,
    "runs": wrapping.run_count_figures,
    "run-scale": wrapping.scale_figures,
    "batches": batches.figures,
    "inspect": inspect_logs.crash_figures,
    "inspect-folder": inspect_logs.folder_figures,
    "profile": profile_facts.figures,
    "build": building.figures,
}

parser = argparse.ArgumentParser(prog="python3 cli-tests/bench", description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; all by default")
parser.add_argument("--binary", type=Path, help="by default, one is built with the `dist` profile")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - set(GROUPS):
    parser.error(f"no such group: {', '.join(unknown)}")
if arguments.binary is None:
    subprocess.run(["cargo", "build", "--profile", "dist", "--locked"], cwd=PROJECT, check=True)
binary = (arguments.binary or PROJECT / "target/dist/attestor").resolve()

print("| Work | Measured |\n|---|---|")
for group in arguments.groups or GROUPS:
    with tempfile.TemporaryDirectory() as scratch:
        for figure in GROUPS[group](binary, Path(scratch)):
            print(f"| {figure.work} | {figure.measured} |", flush=True)
