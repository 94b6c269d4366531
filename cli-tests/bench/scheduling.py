"""How `collect` grows with its plan."""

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


def figures(binary: Path, scratch: Path) -> list[Figure]:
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
