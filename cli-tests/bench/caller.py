"""A worker that times the same call directly and through the gateway, and the syncs that it needs.

Its arguments are the provider's URL and a folder on the store's disk. It prints median seconds.
"""

import http.client
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

CALLS = 1000
BODY = json.dumps({"model": "smol", "max_tokens": 50, "messages": [{"role": "user", "content": "x" * 2000}]})


def caller(base: str) -> Callable[[int], None]:
    url = urlsplit(base)
    connection = http.client.HTTPConnection(url.netloc)

    def call(_: int) -> None:
        connection.request("POST", f"{url.path}/chat/completions", BODY.encode())
        with connection.getresponse() as response:
            if response.status != 200 or not response.read():
                sys.exit(f"the call gave {response.status}")

    return call


def syncer(folder: Path) -> Callable[[int], None]:
    """What one call puts on disk: two ledger lines, then a terminal record and its folder."""
    (folder / "terminals").mkdir()
    ledger = os.open(folder / "ledger", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    terminals = os.open(folder / "terminals", os.O_RDONLY)
    staged, line = str(folder / "staged"), b"x" * 400

    def sync(number: int) -> None:
        for _ in range(2):
            os.write(ledger, line)
            os.fdatasync(ledger)
        file = os.open(staged, os.O_WRONLY | os.O_CREAT)
        os.write(file, line)
        os.fsync(file)
        os.close(file)
        os.rename(staged, str(number), dst_dir_fd=terminals)
        os.fsync(terminals)

    return sync


def seconds(work: Callable[[int], None], number: int) -> float:
    began = time.perf_counter()
    work(number)
    return time.perf_counter() - began


works = [caller(os.environ["OPENAI_BASE_URL"]), caller(f"{sys.argv[1]}/v1"), syncer(Path(sys.argv[2]))]
rounds = [[seconds(work, number) for work in works] for number in range(CALLS)]
print(json.dumps([statistics.median(times) for times in zip(*rounds, strict=True)]))
