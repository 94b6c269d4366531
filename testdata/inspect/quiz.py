"""The task behind the logs in this folder. Run it as `python quiz.py finished` or `... killed`.

The mock model writes its own bill, which owes nothing to Inspect's records or to attestor.
"""

import os
import signal
import sys

import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelCost, ModelInfo, ModelOutput, ModelUsage, get_model, set_model_info
from inspect_ai.solver import solver
from rich.traceback import Traceback

# Every answer has 1,000 tokens in and 1,000 out, and so costs $0.25.
PRICES = ModelCost(input=125, output=125, input_cache_read=0, input_cache_write=0)
SAMPLES = {
    "finished": ["once", "twice"],
    "killed": ["twice", "raises", "slow", "in-flight", "idle", "answered", "queued"],
}


def bill(line):
    with open("bill.txt", "a") as file:
        print(line, file=file)


async def reply(messages, *_):
    sample = messages[-1].text
    bill(f"sent {sample}")
    if sample == "in-flight":
        await anyio.sleep_forever()
    bill(f"answered {sample}")
    output = ModelOutput.from_content("mockllm", "reply")
    output.usage = ModelUsage(input_tokens=1000, output_tokens=1000, total_tokens=2000)
    return output


@solver
def act_as_named():
    async def solve(state, _):
        sample, model = state.sample_id, get_model("mockllm/model", custom_outputs=reply)
        if sample == "idle":
            await anyio.sleep_forever()
        state.output = await model.generate(sample)
        if sample == "twice":
            state.output = await model.generate(sample)
        if sample == "raises":
            raise ValueError("planned")
        if sample == "slow":
            # It ends after the log was last written, so only the buffer has it.
            await anyio.sleep(3)
        if sample == "answered":
            await anyio.sleep(3)
            os.kill(PID, signal.SIGKILL)
        return state

    return solve


# Inspect names its buffer and its trace after the process. Linux never gives out this id.
PID, os.getpid = os.getpid(), lambda: 9999999
# A stored traceback would hold the paths of Python's files.
sys.tracebacklimit = 0
Traceback.from_exception = lambda *_, **__: "no traceback"
set_model_info("mockllm/model", ModelInfo(cost=PRICES))
run = sys.argv[1]
eval(
    Task(name="quiz", dataset=[Sample(id=name, input=name) for name in SAMPLES[run]], solver=act_as_named()),
    model="mockllm/model",
    epochs=2 if run == "finished" else 1,
    log_dir="logs",
    log_buffer=2,
    max_samples=3,
    fail_on_error=False,
    display="none",
    ctl_server=False,
)
