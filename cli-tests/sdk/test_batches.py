"""Real Inspect AI and both official SDKs, buying batches from a provider that keeps its own bill."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from decimal import Decimal
from pathlib import Path

from inspect_ai.log import read_eval_log

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "bench"))
from batch_provider import RATES, selling_batches

SAMPLES = 10
PATIENCE_SECONDS = 120
MODELS = ["claude-sonnet-4-5", "gpt-4o-mini", "gpt-5-pro", "smol"]


class Batches(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(selling_batches())
        for name in ("batch_task.py", "batch_script.py"):
            shutil.copy(HERE / name, self.folder)
        (self.folder / "prices.json").write_text(json.dumps(dict.fromkeys(MODELS, RATES)))
        (self.folder / "batch.yaml").write_text("size: 100\nsend_delay: 0.5\ntick: 0.5\n")

    def start(self, *arguments):
        env = os.environ | {
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "ANTHROPIC_BASE_URL": self.provider.url,
            "HTTPS_PROXY": self.provider.url,
            "OPENAI_API_KEY": "KEY-CANARY",
            "ANTHROPIC_API_KEY": "KEY-CANARY",
            "XDG_DATA_HOME": str(self.folder / "data"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "INSPECT_DISPLAY": "none",
        }
        command = [Path(os.environ["ATTESTOR"]).resolve(), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(command, cwd=self.folder, env=env, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def wrap(self, command, *options):
        allowance = ["--allowance", "50", "--prices", "prices.json", "--max-call-usd", "1"]
        return self.start("run", "store", *allowance, *options, "--", *command)

    def wait(self, process, status=0):
        printed, said = process.communicate(timeout=PATIENCE_SECONDS)
        self.assertEqual(process.returncode, status, printed + said)
        return printed

    def assert_books_are_the_bill(self):
        books = json.loads(self.wait(self.start("verify", "store", "--require-complete", "--json")))
        self.assertEqual(
            (Decimal(books["reported_usd"]), Decimal(books["held_usd"])), (self.provider.bill, 0)
        )

    def kill_and_rerun(self, model, *options, bought, kills_attestor=False):
        """Inspect dies once `bought` says that all its samples are at the provider."""
        command = ["inspect", "eval", "batch_task.py", "--model", model, *options]
        process, deadline = self.wrap(command), time.monotonic() + PATIENCE_SECONDS
        while bought() < SAMPLES:
            self.assertTrue(time.monotonic() < deadline and process.poll() is None)
            time.sleep(0.05)
        if kills_attestor:
            while 'lines_outstanding": 10' not in self.wait(self.start("reconcile", "store", "--json")):
                self.assertLess(time.monotonic(), deadline)
            process.kill()
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)
        self.provider.is_due.set()
        self.wait(process, -signal.SIGKILL if kills_attestor else 128 + signal.SIGKILL)
        self.wait(self.wrap(command, "--resume"))
        log = read_eval_log(max((self.folder / "logs").glob("*.eval"), key=lambda path: path.stat().st_mtime))
        self.assertEqual((len({it.output.completion for it in log.samples}), bought()), (SAMPLES, SAMPLES))
        self.assert_books_are_the_bill()

    def test_inspect_on_claude_picks_up_its_batch(self):
        self.kill_and_rerun(
            "anthropic/claude-sonnet-4-5", "--batch", "batch.yaml", bought=self.provider.lines
        )

    def test_inspect_on_chat_picks_up_its_batch_after_attestor_is_killed_too(self):
        options = ["--batch", "batch.yaml"]
        self.kill_and_rerun("openai/gpt-4o-mini", *options, bought=self.provider.lines, kills_attestor=True)

    def test_inspect_on_responses_picks_up_its_batch(self):
        options = ["--batch", "batch.yaml", "-M", "responses_api=true"]
        self.kill_and_rerun("openai/gpt-4o-mini", *options, bought=self.provider.lines)

    def test_inspect_gets_the_background_replies_that_it_died_waiting_for(self):
        def bought():
            # Inspect first makes one call of its own, to see what the model can do.
            return self.provider.replies - 1

        self.kill_and_rerun("openai/gpt-5-pro", bought=bought)

    def submit_today_and_fetch_tomorrow(self, api):
        """The first try crashes before it saves the id. The second has two more lines."""
        script = [sys.executable, "batch_script.py", api]
        (self.folder / "crash").touch()
        self.wait(self.wrap([*script, "3"], "--job", "script"), status=1)
        (self.folder / "crash").unlink()
        self.wait(self.wrap([*script, "5"], "--job", "script"))
        self.provider.is_due.set()
        replies = json.loads(self.wait(self.wrap([*script, "5"])))
        self.assertEqual((len(set(replies.values())), self.provider.lines()), (5, 5))
        self.assert_books_are_the_bill()
        self.assertEqual(json.loads(self.wait(self.wrap([*script, "5"], "--offline"))), replies)

    def test_a_script_on_openais_sdk(self):
        self.submit_today_and_fetch_tomorrow("openai")

    def test_a_script_on_anthropics_sdk(self):
        self.submit_today_and_fetch_tomorrow("anthropic")
