"""Whether a cap slows an eval: 200 calls of a second, 20 at once, wrapped beside unwrapped."""

import json
import os
import sys
import threading
import time
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from measure import Cost, Figure, once, side_by_side
from provider import chat

CALLS, AT_ONCE, SECONDS = 200, 20, 1.0
# A call reserves about $0.50, so the allowance has room for all of them even near the stop.
PRICES = {"smol": {"input_cost_per_token": 1e-5, "output_cost_per_token": 1e-2}}
BODY = json.dumps(chat("yes", False)[0])
REPLY = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}"


class SlowProvider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(SECONDS)
        self.wfile.write(REPLY.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 2 * AT_ONCE


def figures(binary: Path, scratch: Path) -> list[Figure]:
    with Server(("127.0.0.1", 0), SlowProvider) as server, chdir(scratch):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = os.environ | {"HTTPS_PROXY": url, "OPENAI_BASE_URL": f"{url}/v1"}
        Path("prices.json").write_text(json.dumps(PRICES))
        load = [sys.executable, str(Path(__file__).with_name("load.py")), str(CALLS), str(AT_ONCE)]
        stores = (f"store-{number}" for number in count())

        def wrapped() -> Cost:
            options = ["--allowance", "100", "--stop-at", "80", "--prices", "prices.json"]
            return once([binary, "run", next(stores), *options, "--", *load], env=env)

        alone, capped = side_by_side(3, lambda: once(load, env=env), wrapped)
        server.shutdown()
    ratio = capped.seconds / alone.seconds
    measured = f"{ratio:.2f} times the time alone ({capped.seconds:.2f} s and {alone.seconds:.2f} s)"
    return [Figure(f"{CALLS} calls of a second, {AT_ONCE} at once, start-up included", measured)]
