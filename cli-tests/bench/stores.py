"""`verify` against plain hashing, and how each command grows with the store."""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from measure import Cost, Figure, growth, once, side_by_side

SCENARIOS = (4_000, 40_000)


def demo(binary: Path, folder: Path, *options: str) -> Path:
    once([binary, "demo", folder, *options])
    os.sync()  # Writing back would otherwise compete with what is measured.
    return folder


def verify_figures(binary: Path, scratch: Path) -> list[Figure]:
    run = demo(binary, scratch / "run", "--stage", "complete")
    files = sorted(path for path in run.rglob("*") if path.is_file())
    sums = scratch / "sums"
    sums.write_bytes(subprocess.run(["sha256sum", *files], capture_output=True, check=True).stdout)
    # Alternate files, so that each process gets half the bytes.
    for half in (0, 1):
        (scratch / f"half{half}").write_text("\0".join(map(str, files[half::2])))
    both = 'for half in "$0"/half?; do xargs -0 -s 1000000 -a "$half" openssl dgst -sha256 & done; wait'
    ours, sha256sum, openssl = side_by_side(
        21,
        lambda: once([binary, "verify", run / "store", "--parents", run / "parents", "--require-complete"]),
        lambda: once(["sha256sum", "--quiet", "-c", sums]),
        lambda: once(["sh", "-c", both, scratch]),
    )
    work = (
        f"`verify` of 1,600 rows of 64 KiB, {sum(path.stat().st_size for path in files) / 1e6:.0f} MB in all"
    )
    faster, slower = sha256sum.seconds / ours.seconds, ours.seconds / openssl.seconds
    return [
        Figure(
            work,
            f"{faster:.1f} times as fast as `sha256sum -c` ({ours.seconds:.3f} s against {sha256sum.seconds:.3f} s)",
        ),
        Figure("The same", f"{slower:.1f} times `openssl dgst` on two processes ({openssl.seconds:.3f} s)"),
        Figure("The same", f"{ours.peak_mib:.0f} MiB"),
    ]


def undoing(command: Sequence[str | Path], added: Sequence[Path]) -> Cost:
    cost = once(command)
    for path in added:
        path.unlink()
    return cost


def recovery(binary: Path, store: Path) -> Callable[[], Cost]:
    command: list[str | Path] = [binary, "recover", store, "--instruction", "Go on."]
    planned = subprocess.run([*command, "--dry-run", "--json"], capture_output=True, check=True).stdout
    return partial(undoing, command, [store / path for path in json.loads(planned)["added"]])


def scale_figures(binary: Path, scratch: Path) -> list[Figure]:
    def stores(stage: str) -> list[Path]:
        options = ["--row-kib", "2", "--stage", stage]
        return [
            demo(binary, scratch / f"{stage}-{size}", "--scenarios", str(size), *options) / "store"
            for size in SCENARIOS
        ]

    sizes, complete, out = "16,000 and 160,000 slots", stores("complete"), scratch / "out"
    small, large = side_by_side(3, *(partial(once, [binary, "verify", store]) for store in complete))
    figures = [growth(f"`verify` at {sizes}", small, large)]
    for name in ("attest", "export", "report"):
        runs = (partial(undoing, [binary, name, store, "--out", out], [out]) for store in complete)
        figures.append(growth(f"`{name}` at {sizes}", *side_by_side(3, *runs)))
    checks = []
    for store in complete:
        statement = store.with_name("statement.json")
        once([binary, "attest", store, "--out", statement])
        checks.append(partial(once, [binary, "verify", store, "--attestation", statement]))
    figures.append(growth(f"`verify --attestation` at {sizes}", *side_by_side(3, *checks)))
    recoveries = (recovery(binary, store) for store in stores("stopped"))
    return [*figures, growth(f"`recover` at {sizes}, a quarter of them done", *side_by_side(3, *recoveries))]
