"""Real clients that ignore the proxy, as root and as an ordinary user. ATTESTOR names the binary."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "bench"))
from provider import PRICES, serving

NOBODY = 65534
AIOHTTP = """
import aiohttp, asyncio, os

async def ask(session, number):
    body = {"model": "smol", "max_tokens": 20, "messages": [{"role": "user", "content": str(number)}]}
    async with session.post(os.environ["JUDGE_BASE_URL"] + "/chat/completions", json=body) as reply:
        return reply.status

async def main():
    async with aiohttp.ClientSession() as session:
        print(set(await asyncio.gather(*(ask(session, number) for number in range(60)))))

asyncio.run(main())
"""
# The first address never answers, and that must neither block the loop nor look like a connection.
TWO_ADDRESSES = """
import asyncio, sys

async def main():
    silent = asyncio.ensure_future(asyncio.open_connection("127.0.0.1", int(sys.argv[1])))
    await asyncio.sleep(0.2)
    await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    print("waiting" if not silent.done() else silent)

asyncio.run(main())
"""
SHELL_CALL = r"""
body='{"model": "smol", "max_tokens": 20, "messages": []}'
exec 3<>/dev/tcp/127.0.0.1/$0
printf 'POST /v1/chat/completions HTTP/1.0\r\nHost: judge.test\r\nContent-Length: %d\r\n\r\n%s' ${#body} "$body" >&3
head -1 <&3; exit 3
"""


class Direct(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(serving())
        self.binary = shutil.copy(os.environ["ATTESTOR"], self.folder)
        (self.folder / "prices.json").write_text(json.dumps(PRICES))

    def attestor(self, *arguments, user=None, **variables):
        url = self.provider.url
        env = {"PATH": "/usr/bin:/bin", "HTTPS_PROXY": url, "JUDGE_BASE_URL": f"{url}/v1", **variables}
        command = [self.binary, *arguments]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=env,
            user=user,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    def wrapped(self, *command, **more):
        return self.attestor(
            "run", "store", "--allowance", "1", "--prices", "prices.json", "--", *command, **more
        )

    def assert_booked(self, calls):
        (model,) = json.loads(self.attestor("reconcile", "store", "--json").stdout)["by_model"]
        self.assertEqual((model["calls_answered"], len(self.provider.bill)), (calls, calls))

    def test_aiohttp_is_capped(self):
        done = self.wrapped(sys.executable, "-c", AIOHTTP)
        self.assertEqual((done.returncode, done.stdout), (0, "{200}\n"), done.stderr)
        self.assert_booked(60)

    def test_an_address_that_does_not_answer_holds_up_no_other(self):
        # A listener with a full queue drops further attempts, as a firewall would.
        full = self.enterContext(socket.create_server(("127.0.0.1", 0), backlog=1))
        for _ in range(2):
            self.enterContext(socket.create_connection(full.getsockname()))
        ports = [str(full.getsockname()[1]), str(self.provider.server_port)]
        done = self.wrapped(
            sys.executable, "-c", TWO_ADDRESSES, *ports, FULL_BASE_URL=f"http://a.test:{ports[0]}"
        )
        self.assertEqual(done.stdout, "waiting\n", done.stderr)

    def test_an_ordinary_user_is_capped_and_told_of_setuid(self):
        self.folder.chmod(0o777)
        user = NOBODY if os.geteuid() == 0 else None
        done = self.wrapped("bash", "-c", SHELL_CALL, str(self.provider.server_port), user=user)
        self.assertEqual((done.returncode, done.stdout.split()[1:2]), (3, ["200"]), done.stderr)
        self.assertIn("setuid", done.stderr)
        self.assert_booked(1)


if __name__ == "__main__":
    unittest.main()
