"""The cold release build that installing from source needs, beside that of the release before."""

import os
import subprocess
from pathlib import Path

from measure import Figure, once

PROJECT = Path(__file__).resolve().parents[2]
PREVIOUS_VERSION, PREVIOUS_COMMIT = "0.3.0", "56b0a40"


def cold_seconds(commit: str, folder: Path) -> float:
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", PROJECT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
    subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=folder, check=True)
    paths: list[str | Path] = ["--manifest-path", folder / "Cargo.toml", "--target-dir", folder / "target"]
    return once(["cargo", "build", "--release", "--quiet", "--locked", *paths]).seconds


def previous_binary(scratch: Path) -> Path:
    """It is built, unless ATTESTOR_PREVIOUS names one."""
    if named := os.environ.get("ATTESTOR_PREVIOUS"):
        return Path(named).resolve()
    cold_seconds(PREVIOUS_COMMIT, scratch / "previous")
    return scratch / "previous/target/release/attestor"


def figures(_binary: Path, scratch: Path) -> list[Figure]:
    before, now = cold_seconds(PREVIOUS_COMMIT, scratch / "before"), cold_seconds("HEAD", scratch / "now")
    measured = f"{now / before:.2f} of {PREVIOUS_VERSION}'s time ({now:.0f} s against {before:.0f} s)"
    return [Figure("A cold release build", measured)]
