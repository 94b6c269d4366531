"""Submits the batch in the file `request`, and makes ordinary calls all the while. Then it dies, or fetches."""

import json
import os
import sys
import threading
import time
from http.client import HTTPResponse
from pathlib import Path
from typing import BinaryIO, cast
from urllib.request import Request, urlopen

api, step = sys.argv[1:]
OPENAI, ANTHROPIC = os.environ["OPENAI_BASE_URL"], os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
is_done, seconds = threading.Event(), [0.0]


def send(
    url: str, body: bytes | BinaryIO | None = None, content_type: str = "application/json"
) -> HTTPResponse:
    headers = {"Content-Type": content_type, "Authorization": "Bearer KEY"}
    if body and not isinstance(body, bytes):
        headers["Content-Length"] = str(Path("request").stat().st_size)
    return cast(HTTPResponse, urlopen(Request(url, body, headers)))


def keep_calling() -> None:
    while not is_done.wait(0.05):
        began = time.perf_counter()
        request = {"model": "smol", "max_tokens": 50, "messages": [{"role": "user", "content": str(began)}]}
        send(os.environ["OTHER"] + "/v1/chat/completions", json.dumps(request).encode()).read()
        seconds.append(time.perf_counter() - began)


caller = threading.Thread(target=keep_calling, daemon=True)
caller.start()
with Path("request").open("rb") as text:
    if api == "openai":
        file = json.load(send(f"{OPENAI}/files", text, "multipart/form-data; boundary=edge"))
        order = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        url = f"{OPENAI}/batches/" + json.load(send(f"{OPENAI}/batches", json.dumps(order).encode()))["id"]
    else:
        url = f"{ANTHROPIC}/batches/" + json.load(send(f"{ANTHROPIC}/batches", text))["id"]
if step == "fetch":
    batch = json.load(send(url))
    results = send(batch.get("results_url") or f"{OPENAI}/files/{batch['output_file_id']}/content")
    Path("rows").write_text(str(sum(1 for _ in results)))
is_done.set()
caller.join()
Path("slowest").write_text(str(max(seconds)))
sys.exit(step == "die")
