"""A provider of batches and background calls, in OpenAI's and Anthropic's formats, that keeps its own bill.

Nothing ends until `is_due` is set. Each reply's text has its own number, so a sample that is counted twice shows.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
RATES = {
    "input_cost_per_token": 2e-6,
    "output_cost_per_token": 10e-6,
    "input_cost_per_token_batches": 1e-6,
    "output_cost_per_token_batches": 5e-6,
    "max_output_tokens": 1000,
}
CALL_USD, LINE_USD = Decimal("0.0004"), Decimal("0.0002")


@dataclass
class Batch:
    endpoint: str
    models: dict[str, str]  # By custom_id.
    order: Json
    results: bytes | None = None


class BatchProvider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.RLock()
        self.is_due = threading.Event()
        self.files: dict[str, bytes] = {}
        self.batches: dict[str, Batch] = {}
        self.responses: dict[str, Json] = {}
        self.replies = 0
        self.bill = Decimal(0)

    def lines(self) -> int:
        with self.lock:
            return sum(len(batch.models) for batch in self.batches.values())

    def reply(self, endpoint: str, model: str, cost: Decimal) -> Json:
        self.replies += 1
        self.bill += cost
        text, start = f"reply {self.replies}", {"id": f"id{self.replies}", "model": model}
        usage: Json = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        if endpoint.endswith("/messages"):
            message = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
            return start | message | {"stop_reason": "end_turn", "usage": usage}
        total = {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
        if endpoint.endswith("/responses"):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {
                "id": "m",
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
            usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
            usage["output_tokens_details"] = {"reasoning_tokens": 0}
            tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
            whole = {"object": "response", "created_at": 1, "status": "completed", "output": [item]}
            return start | tools | whole | {"usage": usage | total}
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        return start | {
            "object": "chat.completion",
            "created": 1,
            "choices": [choice],
            "usage": usage | total,
        }

    def end(self, batch: Batch) -> bytes:
        def row(custom_id: str, model: str) -> Json:
            reply = self.reply(batch.endpoint, model, LINE_USD)
            if not batch.order:
                return {"custom_id": custom_id, "result": {"type": "succeeded", "message": reply}}
            response = {"status_code": 200, "request_id": f"req_{reply['id']}", "body": reply}
            return {"id": "row", "custom_id": custom_id, "response": response, "error": None}

        if batch.results is None:
            batch.results = "".join(
                json.dumps(row(*it)) + "\n" for it in reversed(batch.models.items())
            ).encode()
        return batch.results

    def describe(self, name: str, may_end: bool = True) -> Json:
        batch = self.batches[name]
        if may_end and self.is_due.is_set():
            self.end(batch)
        has_ended, lines = batch.results is not None, len(batch.models)
        if batch.order:
            return batch.order | {
                "id": name,
                "object": "batch",
                "status": "completed" if has_ended else "in_progress",
                "created_at": int(time.time()),
                "output_file_id": f"out-{name}" if has_ended else None,
                "error_file_id": None,
                "request_counts": {"total": lines, "completed": lines * has_ended, "failed": 0},
            }
        counts = {"processing": lines * (not has_ended), "succeeded": lines * has_ended}
        return dict.fromkeys(["created_at", "expires_at"], "2026-01-01T00:00:00Z") | {
            "id": name,
            "type": "message_batch",
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": counts | dict.fromkeys(["errored", "canceled", "expired"], 0),
            "results_url": f"{self.url}/v1/messages/batches/{name}/results" if has_ended else None,
        }

    def post(self, path: str, body: bytes) -> Json:
        if path == "/v1/files":
            name, delimiter = f"file-{len(self.files)}", body[: body.index(b"\r\n")]
            start = body.index(b"\r\n\r\n", body.index(b'name="file"')) + 4
            self.files[name] = body[start : body.index(b"\r\n" + delimiter, start)]
            return {"id": name, "object": "file", "purpose": "batch", "status": "processed"}
        request = json.loads(body)
        if path == "/v1/batches":
            lines = map(json.loads, self.files[request["input_file_id"]].splitlines())
            batch = Batch(
                request["endpoint"], {it["custom_id"]: it["body"]["model"] for it in lines}, request
            )
        elif path == "/v1/messages/batches":
            batch = Batch(
                "/v1/messages", {it["custom_id"]: it["params"]["model"] for it in request["requests"]}, {}
            )
        else:
            reply = self.reply(path, request["model"], CALL_USD)
            self.responses[reply["id"]] = reply
            return reply | (
                {"status": "queued", "output": [], "usage": None} if request.get("background") else {}
            )
        name = f"batch{len(self.batches)}"
        self.batches[name] = batch
        return self.describe(name, may_end=False)

    def get(self, path: str) -> Json | bytes:
        match path.replace("/messages/", "/").split("/")[2:]:
            case ["batches", name]:
                return self.describe(name)
            case ["batches", name, "results"]:
                return self.end(self.batches[name])
            case ["files", name, "content"]:
                return self.files.get(name) or self.end(self.batches[name.removeprefix("out-")])
            case ["responses", name]:
                waiting: Json = {"status": "in_progress", "output": [], "usage": None}
                return self.responses[name] | ({} if self.is_due.is_set() else waiting)
        raise KeyError(path)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: BatchProvider

    def answer(self) -> None:
        path, body = self.path.split("?")[0], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with self.server.lock:
                status, reply = 200, self.server.post(path, body) if body else self.server.get(path)
        except KeyError:
            status, reply = 404, {"error": {"message": "Not found"}}
        text = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if text is reply else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def selling_batches() -> Iterator[BatchProvider]:
    with BatchProvider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        yield provider
        provider.shutdown()
