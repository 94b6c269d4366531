"""How `run` grows with the calls and the runs in its store."""

import asyncio
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import cast

from measure import Cost, Figure, growth, once, side_by_side
from provider import PRICES, chat

BODY = json.dumps(chat(" ".join(str(number * 7919) for number in range(150)), False)[0])
REPLY = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}"


class QuickProvider(asyncio.Protocol):
    """Answers at once, without reading the request, so that the gateway is what is measured."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if data.endswith(b"}"):
            self.transport.write(REPLY.encode())


@contextmanager
def runner(binary: Path, scratch: Path) -> Iterator[Callable[[str, int, int], tuple[float, Cost]]]:
    """Gives a function that makes calls on a store, and returns the calls a second and the whole cost."""
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(QuickProvider, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    env = os.environ | {"HTTPS_PROXY": url, "OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}

    def run(store: str, calls: int, connections: int) -> tuple[float, Cost]:
        options = [
            "--allowance",
            "1000",
            "--prices",
            "prices.json",
            "--replay",
            "all" if calls > 1 else "none",
        ]
        load = [sys.executable, str(Path(__file__).with_name("load.py")), str(calls), str(connections)]
        cost = once([binary, "run", store, *options, "--", *load], env=env)
        return float(Path("rate").read_text()), cost

    with chdir(scratch):
        Path("prices.json").write_text(json.dumps(PRICES))
        yield run
    loop.call_soon_threadsafe(loop.stop)


def run_count_figures(binary: Path, scratch: Path) -> list[Figure]:
    stores = [scratch / name for name in ("small", "large")]
    with runner(binary, scratch) as run:
        for number in range(1, 1001):
            run("large", 1, 1)
            if number == 100:
                shutil.copytree("large", "small")
        small, large = (sum(path.stat().st_size for path in it.rglob("*") if path.is_file()) for it in stores)
        checks = side_by_side(5, *(partial(once, [binary, "verify", store]) for store in stores))
        further = side_by_side(5, lambda: run("small", 1, 1)[1], lambda: run("large", 1, 1)[1])
    sizes = f"{large / small:.1f} times the bytes ({small / 1e6:.2f} MB and {large / 1e6:.2f} MB)"
    return [
        Figure("A store of 100 and 1,000 runs", sizes),
        growth("`verify` of those", *checks),
        growth("One more `run` of one call on those", *further),
    ]


def scale_figures(binary: Path, scratch: Path) -> list[Figure]:
    with runner(binary, scratch) as run:
        run("small", 100_000, 64)
        costs = [run("large", 1_000_000, 64)[1] for _ in ("buy", "replay")]
        status, verify = side_by_side(
            3, *(partial(once, [binary, it, "large"]) for it in ("status", "verify"))
        )
        starts = [
            min((run(store, 1, 1)[1] for _ in range(3)), key=lambda cost: cost.seconds)
            for store in ("small", "large")
        ]
    peak = max(cost.peak_mib for cost in [*costs, *starts])
    return [
        growth("Starting `run` on 100,000 and 1,000,000 calls", *starts),
        Figure("`run` buying, and then replaying, 1,000,000 calls", f"{peak:.0f} MiB"),
        Figure("`verify` of those", f"{verify.seconds:.1f} s, {verify.peak_mib:.0f} MiB"),
        Figure(
            "`status` of those",
            f"{verify.seconds / status.seconds:,.0f} times as fast as `verify` ({status.seconds:.3f} s)",
        ),
    ]
