"""What the gateway adds to a call, and how scheduling grows with the matrix."""

import json
import subprocess
import sys
from pathlib import Path

from measure import Figure, growth, once
from provider import serving


def config(folder: Path, scenarios: int, arms: int, upstream: str) -> Path:
    path = folder / "run.toml"
    path.write_text(
        f"scenarios = {[str(number) for number in range(scenarios)]}\narms = {list('abcd'[:arms])}\n"
        f"allowance_usd = '100'\nworkers = 2\n[upstream]\nopenai = '{upstream}/v1'\n"
        "[prices.smol]\ninput_per_mtok = '10'\noutput_per_mtok = '50'\n"
    )
    return path


def call_figures(binary: Path, scratch: Path) -> list[Figure]:
    store = scratch / "store"
    with serving() as provider:
        worker: list[str | Path] = [
            sys.executable,
            Path(__file__).with_name("caller.py"),
            provider.url,
            scratch,
        ]
        once([binary, "collect", store, "--config", config(scratch, 1, 1, provider.url), "--", *worker])
    outputs = subprocess.run([binary, "outputs", store], capture_output=True, check=True).stdout
    through, direct, syncs = (seconds * 1000 for seconds in json.loads(outputs)["output"])
    added = through - direct - syncs
    measured = f"{added:.2f} ms ({through:.2f} ms, less {direct:.2f} ms direct and {syncs:.2f} ms of syncs)"
    return [Figure("What the gateway adds to a call", measured, "1 ms", added < 1)]


def scheduling_figures(binary: Path, scratch: Path) -> list[Figure]:
    """The worker does nothing, which leaves starting it, its two events and its row."""
    with serving() as provider:
        small, large = (
            once(
                [
                    binary,
                    "collect",
                    scratch / str(size),
                    "--config",
                    config(scratch, size, 4, provider.url),
                    "--",
                    "true",
                ]
            )
            for size in (400, 4_000)
        )
    return [growth("`collect` of 1,600 and 16,000 slots", small, large)]
