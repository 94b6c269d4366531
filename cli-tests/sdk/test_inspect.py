"""Real Inspect AI under `attestor run`: killed, run again, and run offline. ATTESTOR names the binary."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from inspect_ai.log import list_eval_logs, read_eval_log

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "bench"))
from provider import serving

CALLS, KILLED_AT, CONNECTIONS = 80, 65, 4
MODEL = "gpt-4o-mini"
PRICES = {MODEL: {"input_cost_per_token": 1e-6, "output_cost_per_token": 5e-6, "max_output_tokens": 1000}}
INSPECT = (
    f"echo $$ > pid; exec inspect eval graded_task.py --model openai/{MODEL} --max-connections {CONNECTIONS}"
)


class Inspect(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(serving())
        self.addCleanup(self.provider.resumed.set)
        shutil.copy(HERE / "graded_task.py", self.folder)
        (self.folder / "prices.json").write_text(json.dumps(PRICES))

    def start(self, *options):
        env = os.environ | {
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "ANTHROPIC_BASE_URL": self.provider.url,
            "OPENAI_API_KEY": "KEY",
            "XDG_DATA_HOME": str(self.folder / "data"),
            "INSPECT_DISPLAY": "none",
        }
        attestor = [Path(os.environ["ATTESTOR"]).resolve(), "run", "store", *options]
        command = [*attestor, "--allowance", "1", "--prices", "prices.json", "--", "sh", "-c", INSPECT]
        return subprocess.Popen(command, cwd=self.folder, env=env, stderr=subprocess.PIPE, text=True)

    def stall(self):
        """Starts a run, and returns when every connection is waiting for a reply."""
        self.provider.answers_max = KILLED_AT - CONNECTIONS
        run = self.start()
        while len(self.provider.bill) < KILLED_AT:
            self.assertIsNone(run.poll())
            time.sleep(0.05)
        return run

    def finish(self, *options):
        """Returns each question's answers and grades, in no order of epochs."""
        shutil.rmtree(self.folder / "logs")
        run = self.start(*options)
        said = run.communicate()[1]
        self.assertEqual((run.returncode, "warning" in said), (0, False), said)
        log = read_eval_log(list_eval_logs(str(self.folder / "logs"))[0])
        results = {(it.id, it.output.completion, it.scores["model_graded_qa"].value) for it in log.samples}
        self.assertEqual((log.status, len(results)), ("success", CALLS // 2))
        return results

    def test_after_the_harness_is_killed_nothing_is_paid_for_twice(self):
        run = self.stall()
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)
        self.assertIn("waiting for 4 calls in flight", run.stderr.readline())
        self.provider.resumed.set()
        run.communicate()
        self.assertEqual(run.returncode, 128 + signal.SIGKILL)
        self.assertEqual(self.finish(), self.finish("--offline"))
        self.assertEqual(len(self.provider.bill), CALLS)

    def test_after_attestor_is_killed_only_the_calls_in_flight_are(self):
        run = self.stall()
        run.kill()
        run.communicate()
        self.provider.resumed.set()
        self.finish("--resume")
        self.assertEqual(len(self.provider.bill), CALLS + CONNECTIONS)


if __name__ == "__main__":
    unittest.main()
