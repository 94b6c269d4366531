"""A loopback provider that speaks all three protocols and keeps its own bill.

A prompt that contains CUT is cut at its token limit. One that contains DROP has its stream closed
before the end, and one that contains BUSY gets a 429 on its first try. One that contains TOOL
gets reasoning and a tool call, until the tool's result is sent back. A grader's prompt gets a
grade, which differs from call to call unless the prompt contains RIGHT or WRONG. `Provider.faults`
makes chosen requests fail, whatever their prompts.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
TOKENS_IN, TOKENS_OUT = 100, 20
PRICES = {"smol": {"input_cost_per_token": 1e-6, "output_cost_per_token": 5e-6}}


class Fault(Enum):
    UNAVAILABLE = auto()  # A 503 with a JSON error.
    RATE_LIMITED = auto()  # An error event inside a 200 stream, or a 429 if no stream was asked for.
    DISCONNECTED = auto()  # The connection closes half-way through the reply.


def chat(text: str, cut: bool) -> tuple[Json, list[Json | str]]:
    head = {"id": "c", "created": 1, "model": "smol"}
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": 120}
    message, stop = {"role": "assistant", "content": text}, "length" if cut else "stop"
    chunk = {**head, "object": "chat.completion.chunk"}
    choice = {"index": 0, "message": message, "finish_reason": stop}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [
        {**chunk, "choices": [{"index": 0, "delta": message}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
        {**chunk, "choices": [], "usage": usage},
        "[DONE]",
    ]


def responses(text: str, cut: bool) -> tuple[Json, list[Json | str]]:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    whole = {
        "id": "r",
        "object": "response",
        "model": "smol",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item],
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": 120},
    }
    where = {"output_index": 0, "content_index": 0, "item_id": "m"}
    return whole, [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", **where, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **where, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **where, "delta": text},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def messages(text: str, cut: bool) -> tuple[Json, list[Json | str]]:
    stop = "max_tokens" if cut else "end_turn"
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "smol"}
    return {**head, "content": [{"type": "text", "text": text}], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": TOKENS_OUT}},
        {"type": "message_stop"},
    ]


def tool_call(endpoint: str) -> Json:
    if endpoint == "messages":
        thought: Json = {"type": "thinking", "thinking": "a thought", "signature": "SIGNED"}
        call: Json = {"type": "tool_use", "id": "t", "name": "look", "input": {}}
        return {**messages("", False)[0], "content": [thought, call], "stop_reason": "tool_use"}
    thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "SIGNED"}
    call = {"type": "function_call", "call_id": "t", "name": "look", "arguments": "{}"}
    return {**responses("", False)[0], "output": [thought, call]}


def embeddings(_text: str, _cut: bool) -> tuple[Json, list[Json | str]]:
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {
        "object": "list",
        "data": data,
        "usage": {"prompt_tokens": TOKENS_IN, "total_tokens": TOKENS_IN},
    }, []


SPEAK = {"completions": chat, "responses": responses, "messages": messages, "embeddings": embeddings}


def error(endpoint: str, rate_limited: bool) -> Json:
    if endpoint == "messages":
        kind = "rate_limit_error" if rate_limited else "overloaded_error"
        return {"type": "error", "error": {"type": kind, "message": "Try again."}}
    kind = "rate_limit_exceeded" if rate_limited else "server_error"
    return {"error": {"type": kind, "code": kind, "message": "Try again."}}


def grade(request: str, number: int) -> str:
    return "C" if "RIGHT" in request else "I" if "WRONG" in request else "CIC"[number % 3]


def event(data: Json | str) -> str:
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.bill: list[str] = []
        self.lock = threading.Lock()
        # Calls past this many are billed, and then wait for `resumed`.
        self.answers_max: int | None = None
        self.resumed = threading.Event()
        # Faults by the number of the request, from 1. Each is removed when it strikes, and is not billed.
        self.faults: dict[int, Fault] = {}
        self.requests = 0
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if "BUSY" in request and self.headers["x-stainless-retry-count"] == "0":
            return self.reply(429, "application/json", "{}")
        with self.server.lock:
            self.server.requests += 1
            fault = self.server.faults.pop(self.server.requests, None)
            if fault is None:
                self.server.bill.append(request)
            number = len(self.server.bill)
        endpoint, asked = self.path.split("?")[0].split("/")[-1], json.loads(request)
        if fault is not None:
            return self.fail(fault, endpoint, bool(asked.get("stream")))
        if self.server.answers_max is not None and number > self.server.answers_max:
            self.server.resumed.wait()
        text = f"reply {number}" + (f"\nGRADE: {grade(request, number)}" if "GRADE" in request else "")
        whole, events = SPEAK[endpoint](text, "CUT" in request)
        if "TOOL" in request and "SIGNED" not in request:
            whole = tool_call(endpoint)
        if not asked.get("stream"):
            return self.reply(200, "application/json", json.dumps(whole | {"model": asked["model"]}))
        return self.reply(
            200, "text/event-stream", "".join(map(event, events[: -1 if "DROP" in request else None]))
        )

    def fail(self, fault: Fault, endpoint: str, stream: bool) -> None:
        kind = "text/event-stream" if stream else "application/json"
        if fault is Fault.UNAVAILABLE:
            self.reply(503, "application/json", json.dumps(error(endpoint, False)))
        elif fault is Fault.RATE_LIMITED:
            limit = error(endpoint, True)
            self.reply(200 if stream else 429, kind, event(limit) if stream else json.dumps(limit))
        else:
            whole, events = SPEAK[endpoint]("half a reply", False)
            body = "".join(map(event, events)) if stream else json.dumps(whole)
            self.reply(200, kind, body, sent=len(body) // 2)
            self.close_connection = True

    def reply(self, status: int, kind: str, body: str, sent: int | None = None) -> None:
        head = (
            f"HTTP/1.1 {status} \r\nContent-Type: {kind}\r\nRetry-After-Ms: 1\r\nContent-Length: {len(body)}"
        )
        # The client may have been killed meanwhile.
        with suppress(ConnectionError):
            self.wfile.write(f"{head}\r\n\r\n{body[:sent]}".encode())


@contextmanager
def serving() -> Iterator[Provider]:
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
