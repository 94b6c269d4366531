"""A command that prints the seconds that one `connect()` takes. It is a UDP socket's, which sends nothing."""

import socket
import time

CONNECTS = 20_000

with socket.socket(type=socket.SOCK_DGRAM) as peer:
    began = time.perf_counter()
    for _ in range(CONNECTS):
        peer.connect(("127.0.0.1", 9))
    print((time.perf_counter() - began) / CONNECTS)
