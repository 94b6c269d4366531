"""Timing commands side by side, and the rows of the benchmark's table."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Figure:
    work: str
    measured: str


def once(command: Command, exits: Sequence[int] = (0,), env: Mapping[str, str] | None = None) -> Cost:
    """Run a command under GNU time, which reports its memory apart from this process's."""
    with tempfile.NamedTemporaryFile("r") as report:
        began = time.perf_counter()
        done = subprocess.run(
            ["time", "-f", "%M", "-o", report.name, *command],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=env,
            check=False,
        )
        seconds = time.perf_counter() - began
        if done.returncode not in exits:
            raise RuntimeError(f"{command} exited {done.returncode}: {done.stderr.decode()[-500:]}")
        return Cost(seconds, int(report.read().split()[-1]) / 1024)


def side_by_side(runs: int, *contenders: Callable[[], Cost]) -> list[Cost]:
    """Interleave the contenders, so that noise falls on all alike: median time, greatest memory."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.peak_mib for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


def growth(work: str, small: Cost, large: Cost) -> Figure:
    """For a job that is ten times as large."""
    ratio = large.seconds / small.seconds
    measured = f"{ratio:.1f} times the time ({small.seconds:.2f} s and {large.seconds:.2f} s; {large.peak_mib:.0f} MiB)"
    return Figure(work, measured)
