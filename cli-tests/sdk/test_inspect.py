"""Real Inspect AI against a faulty provider: alone, wrapped, killed and run again.

ATTESTOR names the binary. No run is given `--replay`: attestor must choose by itself.
"""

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

from inspect_ai.log import read_eval_log

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "bench"))
from provider import Fault, serving

SAMPLES, CALLS, CONNECTIONS = 20, 40, 4
# In the second epoch, whose requests equal the first's: a wrong replay would repeat a sample.
KILLED_AT = 30
PATIENCE_SECONDS = 120
# Inspect streams from Claude, and not from GPT.
CLAUDE, GPT = "anthropic/claude-sonnet-4-5", "openai/gpt-4o-mini"
PRICE = {"input_cost_per_token": 1e-6, "output_cost_per_token": 5e-6, "max_output_tokens": 1000}
# The mock's streams say that "smol" answered.
PRICES = dict.fromkeys(["claude-sonnet-4-5", "gpt-4o-mini", "smol"], PRICE)


def inspect(verb, *options, model=CLAUDE):
    task = ["graded_task.py", "--model", model, "--log-dir", "logs"]
    return ["inspect", verb, *task, "--max-connections", str(CONNECTIONS), *options]


def attestor(*arguments):
    return [Path(os.environ["ATTESTOR"]).resolve(), *arguments]


def wrapped(command, *options):
    return attestor("run", "store", "--allowance", "5", "--prices", "prices.json", *options, "--", *command)


class Inspect(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(serving())
        shutil.copy(HERE / "graded_task.py", self.folder)
        (self.folder / "prices.json").write_text(json.dumps(PRICES))

    def start(self, command):
        env = os.environ | {
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "ANTHROPIC_BASE_URL": self.provider.url,
            "HTTPS_PROXY": self.provider.url,
            "OPENAI_API_KEY": "KEY",
            "ANTHROPIC_API_KEY": "KEY",
            "HF_HUB_OFFLINE": "1",
            "XDG_DATA_HOME": str(self.folder / "data"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "INSPECT_DISPLAY": "none",
        }
        process = self.enterContext(
            subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        )
        self.addCleanup(process.kill)
        self.addCleanup(self.provider.resumed.set)
        return process

    def call(self, command, status=0):
        """Runs a command to its end, and returns what it printed."""
        process = self.start(command)
        said = process.communicate(timeout=PATIENCE_SECONDS)[0]
        self.assertEqual(process.returncode, status, said)
        return said

    def plan_faults(self):
        """The next requests meet one fault of each kind. They come together, so that the back-offs overlap."""
        self.provider.faults = dict(enumerate(Fault, start=self.provider.requests + 1))

    def stall(self, command, billed):
        """Starts a run, and returns when the bill has this many calls and every connection is waiting."""
        self.plan_faults()
        self.provider.resumed.clear()
        self.provider.answers_max = billed - CONNECTIONS
        process, deadline = self.start(command), time.monotonic() + PATIENCE_SECONDS
        while len(self.provider.bill) < billed:
            if process.poll() is not None:
                self.fail(process.stdout.read())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        return process

    def kill_inspect(self, command, billed=KILLED_AT):
        """Kills Inspect part-way. Returns how many of the calls in flight were the grader's."""
        process = self.stall(wrapped(command), billed)
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)
        # The replies come only when attestor has seen Inspect die.
        self.assertTrue(any(f"waiting for {CONNECTIONS} calls in flight" in line for line in process.stdout))
        self.provider.resumed.set()
        self.assertEqual(process.wait(PATIENCE_SECONDS), 128 + signal.SIGKILL)
        return sum("GRADE" in request for request in self.provider.bill[-CONNECTIONS:])

    def latest_log(self):
        return max((self.folder / "logs").glob("*.eval"), key=lambda path: path.stat().st_mtime)

    def finish(self, command):
        """Runs an eval, checks its outcome, and returns its answers and grades in no order of epochs."""
        self.plan_faults()
        said = self.call(command)
        self.assertNotIn("attestor: warning", said)
        log = read_eval_log(self.latest_log(), resolve_attachments=True)
        self.assertEqual((log.status, len(log.samples)), ("success", SAMPLES), said)
        self.assertAlmostEqual(log.results.scores[0].metrics["accuracy"].value, 0.7)
        # Not `output`: in a sample that Inspect recovered from a crash, that can be the grader's reply.
        scores = [(it.id, it.scores["model_graded_qa"]) for it in log.samples]
        results = {(question, score.answer, score.explanation) for question, score in scores}
        replies = {reply for _, answer, grade in results for reply in (answer, grade)}
        self.assertEqual(len(replies), CALLS, "a reply was counted twice")
        return results

    def assert_complete(self, billed):
        self.assertEqual((len(self.provider.bill), self.provider.faults), (billed, {}))
        self.call(attestor("verify", "store", "--require-complete"))

    def test_the_outcome_is_the_same_alone_and_wrapped(self):
        self.finish(inspect("eval"))
        self.assertEqual((len(self.provider.bill), self.provider.faults), (CALLS, {}))
        self.finish(wrapped(inspect("eval")))
        self.assert_complete(billed=2 * CALLS)

    def test_eval_buys_nothing_twice_and_offline_repeats_it(self):
        self.kill_inspect(inspect("eval"))
        results = self.finish(wrapped(inspect("eval")))
        self.assert_complete(billed=CALLS)
        said = self.call(attestor("reconcile", "logs/"))
        self.assertIn(f"replayed {KILLED_AT} calls", " ".join(said.split()))

        requests = self.provider.requests
        shutil.rmtree(self.folder / "logs")
        self.assertEqual(self.finish(attestor("run", "store", "--offline", "--", *inspect("eval"))), results)
        self.assertEqual(self.provider.requests, requests)

    def test_inspects_own_cache_repeats_no_sample(self):
        command = inspect("eval", "-T", "cache=true", model=GPT)
        self.kill_inspect(command)
        self.finish(wrapped(command))
        self.assert_complete(billed=CALLS)

    # Inspect carries on by whole samples. One that died while it was graded is answered anew, so its
    # two calls are bought again. One that died while it was answered gets the kept reply.

    def test_eval_set_carries_on(self):
        grading = self.kill_inspect(inspect("eval-set"))
        self.finish(wrapped(inspect("eval-set")))
        self.assert_complete(billed=CALLS + 2 * grading)

    def test_eval_retry_carries_on(self):
        grading = self.kill_inspect(inspect("eval"), billed=KILLED_AT // 2)
        grading += self.kill_inspect(["inspect", "eval-retry", self.latest_log()])
        self.finish(wrapped(["inspect", "eval-retry", self.latest_log()]))
        self.assert_complete(billed=CALLS + 2 * grading)

    def test_after_attestor_is_killed_only_the_calls_in_flight_are_bought_again(self):
        command = inspect("eval", model=GPT)
        process = self.stall(wrapped(command), KILLED_AT)
        process.kill()
        # The pipe closes only when Inspect has died too.
        process.communicate(timeout=PATIENCE_SECONDS)
        self.provider.resumed.set()
        self.finish(wrapped(command, "--resume"))
        self.assert_complete(billed=CALLS + CONNECTIONS)

    def test_a_failed_eval_is_not_complete_though_inspect_exits_0(self):
        # Every call is answered, so only the log shows the failure.
        self.call(wrapped(inspect("eval", "-T", "crash=true")))
        self.assertEqual(read_eval_log(self.latest_log(), header_only=True).status, "error")
        self.call(attestor("verify", "store"))
        said = self.call(attestor("verify", "store", "--require-complete"), status=1)
        self.assertIn("the eval did not succeed", " ".join(said.split()))

    def jobs(self):
        report = json.loads(self.call(attestor("reconcile", "store", "--json")))
        return [job["state"] for job in report["jobs"]]

    def test_a_sweep_that_is_run_again_buys_only_what_is_missing(self):
        self.finish(wrapped(inspect("eval", model=GPT)))
        self.kill_inspect(inspect("eval"), billed=CALLS + KILLED_AT)
        self.assertIn("has finished already", self.call(wrapped(inspect("eval", model=GPT)), status=125))
        self.finish(wrapped(inspect("eval")))
        self.assert_complete(billed=2 * CALLS)
        self.assertEqual(self.jobs(), ["finished"] * 2)

    def test_a_scripts_log_is_found_wherever_it_is(self):
        for name, crash in [("fails", True), ("works", False)]:
            arguments = (
                f"'graded_task.py', model='{GPT}', log_dir='away/{name}', task_args={{'crash': {crash}}}"
            )
            (self.folder / "script.py").write_text(f"import inspect_ai\ninspect_ai.eval({arguments})\n")
            self.call(wrapped([sys.executable, "script.py"], "--job", name))
        self.assertEqual(self.jobs(), ["unfinished", "finished"])
        (log,) = (self.folder / "away/works").iterdir()
        self.call(attestor("verify", "store", "--require-complete", "--result", log))


if __name__ == "__main__":
    unittest.main()
