"""`attestor reconcile` against `inspect log recover`, on one real crash of Inspect AI."""

import json
import os
import shutil
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

from measure import Cost, Figure, once, side_by_side

SAMPLES = 60
RUNS = 5
CALL_USD = Decimal("0.5")
LOGS = 200

# One process writes every log. Each task has samples of its own, of two calls each.
FOLDER = """
import sys

import inspect_ai
import parity

parity.FATAL_REQUEST, parity.REPLY_SECONDS = None, 0
tasks = [parity.parity(int(sys.argv[2])) for _ in range(int(sys.argv[1]))]
inspect_ai.eval(tasks, model="mockllm/model", log_dir="logs", display="none", log_realtime=False)
"""

# It prints its own time, so that starting Python and importing Inspect are not counted.
READ_FOLDER = """
import time

from inspect_ai.log import list_eval_logs, read_eval_log

logs = list_eval_logs("logs")
began = time.perf_counter()
for log in logs:
    read_eval_log(log)
print(time.perf_counter() - began)
"""

# Each sample asks twice. The provider kills the process while it holds the hundredth request, and
# keeps its own bill: `>` for a request and `<` for an answer.
TASK = """
import itertools
import os
import signal

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelCost, ModelInfo, ModelOutput, ModelUsage, get_model, set_model_info
from inspect_ai.scorer import match
from inspect_ai.solver import solver

PRICES = ModelCost(input=250, output=250, input_cache_read=0, input_cache_write=0)
set_model_info("mockllm/model", ModelInfo(cost=PRICES))
BILL = os.open("bill", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
REQUESTS = itertools.count(1)
FATAL_REQUEST, REPLY_SECONDS = 100, 0.1


async def reply(*_):
    os.write(BILL, b">")
    if next(REQUESTS) == FATAL_REQUEST:
        os.kill(os.getpid(), signal.SIGKILL)
    await anyio.sleep(REPLY_SECONDS)
    os.write(BILL, b"<")
    output = ModelOutput.from_content("mockllm", "even")
    output.usage = ModelUsage(input_tokens=1000, output_tokens=1000, total_tokens=2000)
    return output


@solver
def ask_twice():
    async def solve(state, _):
        model = get_model("mockllm/model", custom_outputs=reply)
        draft = await model.generate(state.messages)
        state.output = await model.generate(f"Check this: {draft.completion}")
        return state

    return solve


@task
def parity(samples):
    dataset = [Sample(input=f"Is {2 * n} odd or even?", target="even") for n in range(samples)]
    return Task(dataset=dataset, solver=ask_twice(), scorer=match())
"""


def crash(run: Path, env: dict[str, str]) -> Path:
    run.mkdir(parents=True)
    (run / "parity.py").write_text(TASK)
    command = ["inspect", "eval", "parity.py", "-T", f"samples={SAMPLES}", "--model", "mockllm/model"]
    command += ["--log-dir", str(run / "logs"), "--max-samples", "8"]
    command += ["--display", "none", "--ctl-server", "false"]
    done = subprocess.run(command, cwd=run, env=env, capture_output=True, timeout=600, check=False)
    if done.returncode != -signal.SIGKILL:
        raise RuntimeError(f"Inspect exited {done.returncode}: {done.stderr.decode()[-500:]}")
    return next(run.glob("logs/*.eval"))


def check_bill(binary: Path, log: Path, bill: str, env: dict[str, str]) -> None:
    """A fast answer counts only if it is the right one."""
    done = subprocess.run([binary, "reconcile", log, "--json"], env=env, capture_output=True, check=True)
    report = json.loads(done.stdout)
    answered, unknown = report["calls_answered"], report["calls_unknown"]
    sent, replies = bill.count(">"), bill.count("<")
    bounded = 0 < answered <= replies and sent <= answered + unknown <= sent + 8
    if not bounded or Decimal(report["reported_usd"]) != answered * CALL_USD:
        raise RuntimeError(f"{answered} answered and {unknown} unknown, against {replies} of {sent}")


def crash_figures(binary: Path, scratch: Path) -> list[Figure]:
    work = f"`reconcile` on a killed Inspect AI run of {SAMPLES} samples, beside `inspect log recover`"
    if not shutil.which("inspect"):
        return [Figure(work, "not measured: `inspect` is not on PATH")]
    run, saved = scratch.resolve() / "inspect-run", scratch.resolve() / "inspect-saved"
    env = {**os.environ, "XDG_DATA_HOME": str(run / "data")}
    log = crash(run, env)
    shutil.copytree(run, saved)
    check_bill(binary, log, (run / "bill").read_text(), env)

    def on_fresh_crash(*command: str | Path) -> Cost:
        # Inspect's recovery consumes the buffer, and finds it only at the log's first path.
        shutil.rmtree(run)
        shutil.copytree(saved, run)
        return once(command, env=env)

    ours, theirs = side_by_side(
        RUNS,
        lambda: on_fresh_crash(binary, "reconcile", log),
        lambda: on_fresh_crash("inspect", "log", "recover", log),
    )
    if not any(run.glob("logs/*-recovered.eval")):
        raise RuntimeError("`inspect log recover` recovered nothing")
    ratio = theirs.seconds / ours.seconds
    measured = (
        f"{ratio:.0f}x: {ours.seconds * 1000:.0f} ms and {ours.peak_mib:.0f} MiB, "
        f"against {theirs.seconds:.2f} s and {theirs.peak_mib:.0f} MiB"
    )
    return [Figure(work, measured)]


def folder_figures(binary: Path, scratch: Path) -> list[Figure]:
    samples = 20
    work = f"`reconcile` on a folder of {LOGS} Inspect AI logs, of {samples} samples each, beside `read_eval_log`"
    if not shutil.which("inspect"):
        return [Figure(work, "not measured: `inspect` is not on PATH")]
    run = scratch.resolve()
    env = {**os.environ, "XDG_DATA_HOME": str(run / "data")}
    (run / "parity.py").write_text(TASK)

    def python(script: str, *arguments: str) -> str:
        command = ["python3", "-c", script, *arguments]
        return subprocess.run(command, cwd=run, env=env, capture_output=True, text=True, check=True).stdout

    python(FOLDER, str(LOGS), str(samples))
    check_bill(binary, run / "logs", (run / "bill").read_text(), env)
    ours, theirs = side_by_side(
        RUNS,
        lambda: once([binary, "reconcile", run / "logs"], env=env),
        lambda: Cost(float(python(READ_FOLDER)), peak_mib=0),
    )
    ratio = theirs.seconds / ours.seconds
    measured = (
        f"{ratio:.0f}x: {ours.seconds:.2f} s and {ours.peak_mib:.0f} MiB, against {theirs.seconds:.2f} s"
    )
    return [Figure(work, measured)]
