"""A command that makes CALLS different calls over CONNECTIONS connections, as fast as it can.

It writes its calls a second to the file `rate`. It uses bare sockets, so as to cost little itself.
"""

import json
import os
import selectors
import socket
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

calls, connections = int(sys.argv[1]), int(sys.argv[2])
url = urlsplit(os.environ["OPENAI_BASE_URL"])
question = {"role": "user", "content": "%08d" + "x" * 2000}
body = json.dumps({"model": "smol", "max_tokens": 50, "messages": [question]})
head = f"POST {url.path}/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body % 0)}\r\n\r\n"
request = (head + body).encode()

selector, sent, answered = selectors.DefaultSelector(), 0, 0
began = time.perf_counter()
for _ in range(min(connections, calls)):
    connection = socket.create_connection((url.hostname, url.port or 80))
    selector.register(connection, selectors.EVENT_READ, connection)
    connection.sendall(request % sent)
    sent += 1
while answered < calls:
    for key, _ in selector.select():
        reply = key.data.recv(1 << 16)
        if not (reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}")):
            sys.exit(f"a call gave {reply[:300]!r}")
        answered += 1
        if sent < calls:
            key.data.sendall(request % sent)
            sent += 1
Path("rate").write_text(str(calls / (time.perf_counter() - began)))
