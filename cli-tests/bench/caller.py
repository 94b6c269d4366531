"""A command that makes the same calls by the gateway's plain address and through its TLS, in turn.

It is given the provider's port, and writes the median seconds of each way to the file `times`.
"""

import base64
import http.client
import os
import statistics
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

plain, proxy = urlsplit(os.environ["OPENAI_BASE_URL"]), urlsplit(os.environ["HTTPS_PROXY"])
password = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
opened = http.client.HTTPSConnection("127.0.0.1", proxy.port)
opened.set_tunnel("localhost", int(sys.argv[1]), {"Proxy-Authorization": f"Basic {password}"})
ways = [(http.client.HTTPConnection("127.0.0.1", plain.port), plain.path), (opened, "/v1")]
body = Path("request.json").read_bytes()


def call(connection: http.client.HTTPConnection, base: str) -> float:
    began = time.perf_counter()
    connection.request("POST", f"{base}/chat/completions", body)
    reply = connection.getresponse()
    if not (reply.read() and reply.status == 200):
        sys.exit(f"a call gave {reply.status}")
    return time.perf_counter() - began


rounds = [[call(*way) for way in ways] for _ in range(2000)]
Path("times").write_text(" ".join(str(statistics.median(times)) for times in zip(*rounds, strict=True)))
