"""The gateway beside nginx. A second nginx is the provider, and returns one fixed reply."""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from building import PREVIOUS_VERSION, previous_binary
from measure import Command, Figure
from provider import PRICES, chat

REQUEST = json.dumps(
    {"model": "smol", "max_tokens": 50, "messages": [{"role": "user", "content": "word " * 400}]}
)
REPLY = json.dumps(chat("a short answer of a few words", False)[0])
SECONDS, ROUNDS, DOWNLOAD_BYTES = 4, 3, 1 << 30

NGINX = """
daemon off; master_process off; pid {name}.pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{ access_log off; keepalive_requests 100000000; {body} }}
"""
PROVIDER = """server {{
  listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl; listen 127.0.0.1:{files} ssl;
  ssl_certificate host.pem; ssl_certificate_key host.key;
  location /v1 {{ default_type application/json; return 200 '{reply}'; }}
  location /download {{ root .; }}
}}"""
PROXY = """upstream provider {{ server 127.0.0.1:{plain}; keepalive 64; keepalive_requests 100000000; }}
server {{
  listen 127.0.0.1:{proxy};
  location / {{ proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; }}
}}"""


@dataclass(frozen=True)
class Ports:
    plain: int
    secure: int
    files: int
    proxy: int


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def make_certificate(name: str, *options: str) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def servers(scratch: Path) -> Iterator[Ports]:
    """Both run while this lasts, and `scratch` is the working folder."""
    ports, started = Ports(*(free_port() for _ in range(4))), []
    with chdir(scratch):
        make_certificate("authority", "-addext", "keyUsage=keyCertSign")
        signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
        make_certificate("host", *signed, "-addext", "subjectAltName=DNS:localhost")
        Path("prices.json").write_text(json.dumps(PRICES))
        Path("request.json").write_text(REQUEST)
        Path("post.lua").write_text(f'wrk.method = "POST"\nwrk.body = [==[{REQUEST}]==]\n')
        for name, body in [("provider", PROVIDER), ("proxy", PROXY)]:
            text = NGINX.format(name=name, body=body.format(reply=REPLY, **vars(ports)))
            Path(f"{name}.conf").write_text(text)
            started.append(subprocess.Popen(["nginx", "-e", "stderr", "-p", scratch, "-c", f"{name}.conf"]))
        time.sleep(1)
        try:
            yield ports
        finally:
            for process in started:
                process.terminate()
                process.wait()


def output(command: Command, provider: str) -> str:
    env = {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": f"{provider}/v1", "SSL_CERT_FILE": "authority.pem"}
    shutil.rmtree("store", ignore_errors=True)
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def wrk(connections: int) -> list[str]:
    line = f'wrk -t1 -c{connections} -d{SECONDS}s -s post.lua "$OPENAI_BASE_URL/chat/completions"'
    return ["sh", "-c", f"{line} >wrk.txt"]


def loaded(command: Command, provider: str) -> tuple[float, int]:
    """The calls a second, and all the calls."""
    output(command, provider)
    said = Path("wrk.txt").read_text()
    figures = re.search(r"(\d+) requests in.*Requests/sec: +([\d.]+)", said, re.DOTALL)
    if figures is None or "Non-2xx" in said or "Socket errors" in said:
        raise RuntimeError(said)
    return float(figures[2]), int(figures[1])


def run(binary: Path) -> list[str | Path]:
    return [binary, "run", "store", "--allowance", "1000", "--prices", "prices.json", "--"]


def syncs_per_call(command: Command, provider: str) -> float:
    """The kernel counts them. strace would slow the gateway until few calls shared a sync."""
    events = "syscalls:sys_enter_fsync,syscalls:sys_enter_fdatasync"
    _, calls = loaded(["perf", "stat", "-x,", "-e", events, "-o", "syncs.txt", *command], provider)
    return sum(map(int, re.findall(r"^(\d+),", Path("syncs.txt").read_text(), re.MULTILINE))) / calls


def rate_figures(binary: Path, scratch: Path) -> list[Figure]:
    figures = []
    with servers(scratch) as ports:
        provider, proxy = (f"http://127.0.0.1:{port}" for port in (ports.plain, ports.proxy))
        Path("run.toml").write_text(
            "scenarios = ['a']\nallowance_usd = '1000'\nkeep_replies = true\nprices_file = 'prices.json'\n"
        )
        collect: Command = [binary, "collect", "store", "--config", "run.toml", "--"]
        for connections, name in [(64, "64 connections"), (1, "one connection")]:
            load = wrk(connections)
            ways: list[tuple[Command, str]] = [(load, proxy), ([*run(binary), *load], provider)]
            rounds = [[loaded(*way)[0] for way in ways] for _ in range(ROUNDS)]
            nginx, ours = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            rate = f"{ours / nginx:.2f} of nginx's rate ({ours:,.0f} calls a second against {nginx:,.0f})"
            of_run, of_collect = (syncs_per_call([*it, *load], provider) for it in (run(binary), collect))
            figures += [
                Figure(f"`run` over {name}", rate),
                Figure(
                    f"Syncs for each call, over {name}",
                    f"{of_run:.2f} in `run`, {of_collect:.2f} in `collect`",
                ),
            ]
    return figures


def previous_figures(binary: Path, scratch: Path) -> list[Figure]:
    previous, figures = previous_binary(scratch), []
    with servers(scratch) as ports:
        for name, provider in [
            ("", f"http://127.0.0.1:{ports.plain}"),
            (" and TLS", f"https://localhost:{ports.secure}"),
        ]:
            rounds = [
                [loaded([*run(it), *wrk(64)], provider)[0] for it in (previous, binary)] for _ in range(5)
            ]
            before, now = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            rate = f"{now / before:.2f} of {PREVIOUS_VERSION}'s rate ({now:,.0f} calls a second against {before:,.0f})"
            figures.append(Figure(f"`run` over 64 connections{name}", rate))
    return figures


def budget_figures(binary: Path, scratch: Path) -> list[Figure]:
    figures = []
    with servers(scratch) as ports:
        provider = f"http://127.0.0.1:{ports.plain}"
        output([binary, "budget", "team.budget", "--allowance", "1000"], provider)
        drawing: Command = [*run(binary)[:-1], "--budget", "team.budget", "--"]
        for connections, name in [(64, "64 connections"), (1, "one connection")]:
            ways = [[*it, *wrk(connections)] for it in (run(binary), drawing)]
            rounds = [[loaded(way, provider)[0] for way in ways] for _ in range(ROUNDS)]
            alone, shared = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            figures.append(
                Figure(f"`run --budget` over {name}", f"{shared / alone:.2f} of the rate with none")
            )
    return figures


def medians(commands: list[Command], provider: str) -> list[float]:
    """Of the number that each command prints. They take turns."""
    rounds = [[float(output(command, provider)) for command in commands] for _ in range(ROUNDS)]
    return [statistics.median(numbers) for numbers in zip(*rounds, strict=True)]


def fence_figures(binary: Path, scratch: Path) -> list[Figure]:
    with servers(scratch) as ports:
        provider = f"https://localhost:{ports.secure}"
        output(
            [*run(binary), sys.executable, Path(__file__).with_name("caller.py"), str(ports.secure)], provider
        )
        plain, opened = (float(seconds) * 1000 for seconds in Path("times").read_text().split())
        with open("download", "wb") as file:
            file.truncate(DOWNLOAD_BYTES)
        curl = [
            "curl",
            "-sf",
            "-o",
            "/dev/null",
            "-w",
            "%{speed_download}",
            f"https://localhost:{ports.files}/download",
        ]
        # A model's address with that port makes attestor carry the connections to it.
        carrying = ["env", f"JUDGE_BASE_URL=https://judge.test:{ports.files}", *run(binary)]
        ways: list[Command] = [curl, [*run(binary), *curl], [*carrying, *curl, "--noproxy", "*"]]
        direct, tunnelled, carried = (speed / 1e6 for speed in medians(ways, provider))
        connector: Command = [sys.executable, Path(__file__).with_name("connector.py")]
        alone, watched = (it * 1e6 for it in medians([connector, [*run(binary), *connector]], provider))
    return [
        Figure(
            "A call through the gateway's TLS",
            f"{opened - plain:.2f} ms more than by its plain address ({opened:.2f} ms against {plain:.2f} ms)",
        ),
        Figure(
            "A download of 1 GiB through a tunnel",
            f"{tunnelled / direct:.2f} of direct speed ({tunnelled:,.0f} MB/s against {direct:,.0f})",
        ),
        Figure("The same, carried", f"{carried / direct:.2f} of direct speed ({carried:,.0f} MB/s)"),
        Figure(
            "A `connect()` that is left alone",
            f"{watched - alone:.0f} µs more ({watched:.0f} against {alone:.1f})",
        ),
    ]
