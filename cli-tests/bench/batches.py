"""The largest batches that the providers take: bought, left open by a crash, and picked up with some new lines."""

import base64
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from subprocess import PIPE

from batch_provider import RATES, selling_batches
from measure import Cost, Figure, growth, once

LIMITS = {"openai": (50_000, 200_000_000), "anthropic": (100_000, 256_000_000)}


def write_request(api: str, lines: int, size: int, first: int) -> None:
    """The request's body goes into a file, so that the client need not have it in memory."""

    def line(number: int) -> str:
        # Random bytes compress as little as an image does.
        padding = base64.b64encode(random.Random(number).randbytes((size // lines - 160) * 3 // 4)).decode()
        body = {
            "model": "smol",
            "max_tokens": 50,
            "messages": [{"role": "user", "content": f"{number} {padding}"}],
        }
        return json.dumps({"custom_id": f"line-{number}", "body" if api == "openai" else "params": body})

    part = '--edge\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'.format
    form = (f"{part('purpose')}batch\r\n{part('file')}", "\n", "\r\n--edge--\r\n")
    before, between, after = form if api == "openai" else ('{"requests": [', ",", "]}")
    with Path("request").open("w") as file:
        file.write(before + line(first))
        file.writelines(between + line(number) for number in range(first + 1, first + lines))
        file.write(after)


@contextmanager
def ordinary_provider() -> Iterator[str]:
    """Gives its URL. It has a process of its own, so that parsing a batch in this one does not delay it."""
    serve = "from provider import serving\nwith serving() as it: print(it.url, flush=True); input()"
    command = [sys.executable, "-c", serve]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdin=PIPE, stdout=PIPE, text=True) as server:
        yield next(iter(server.stdout or [])).strip()
        server.kill()


def crash_and_rerun(binary: Path, api: str, lines: int, size: int) -> tuple[Cost, float]:
    """Returns what both runs took together, and the longest that an ordinary call took meanwhile."""
    store, costs, slowest = f"{api}-{lines}", [], 0.0
    with selling_batches() as provider, ordinary_provider() as other:
        urls = {
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
            "OTHER": other,
        }
        env = os.environ | urls | {"HTTPS_PROXY": provider.url}
        client = [sys.executable, str(Path(__file__).with_name("batch_client.py")), api]
        for first, step, status in ((0, "die", 1), (lines // 2, "fetch", 0)):
            write_request(api, lines, size, first)
            options = [
                "--allowance",
                "10000",
                "--prices",
                "prices.json",
                "--job",
                "one",
                "--replay",
                "undelivered",
            ]
            costs.append(once([binary, "run", store, *options, "--", *client, step], [status], env))
            slowest = max(slowest, float(Path("slowest").read_text()))
            provider.is_due.set()
        if provider.lines() != lines + lines // 2 or int(Path("rows").read_text()) != lines:
            raise RuntimeError(f"{provider.lines()} lines were bought")
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_mib for cost in costs)), slowest


def figures(binary: Path, scratch: Path) -> list[Figure]:
    found = []
    with chdir(scratch):
        Path("prices.json").write_text(json.dumps({"smol": RATES}))
        for api, (lines, size) in LIMITS.items():
            small, _ = crash_and_rerun(binary, api, lines // 10, size // 10)
            large, slowest = crash_and_rerun(binary, api, lines, size)
            found.append(growth(f"A batch for {api}, of {lines // 10:,} and {lines:,} lines", small, large))
            found.append(Figure("The slowest ordinary call meanwhile", f"{slowest:.2f} s"))
    return found
