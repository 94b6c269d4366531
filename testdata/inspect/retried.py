"""The task behind `release-0.3.150/`. Its first run is killed, and its retry finishes.

The mock model writes its own bill, which owes nothing to Inspect's records or to attestor.
"""

import os
import signal

import anyio
from inspect_ai import Task, eval, eval_retry, task
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage, modelapi
from inspect_ai.solver import generate

IS_RETRY = os.path.exists("logs")


def bill(line):
    with open("bill.txt", "a") as file:
        print(line, file=file)


@modelapi("billing")
class Billing(ModelAPI):
    async def generate(self, input, tools, tool_choice, config):
        sample = input[0].text
        bill(f"sent {sample}")
        if sample == "killed" and len(input) > 1 and not IS_RETRY:
            await anyio.sleep(3)
            os.kill(PID, signal.SIGKILL)
        bill(f"answered {sample}")
        output = ModelOutput.from_content("billing", "reply")
        output.usage = ModelUsage(input_tokens=1000, output_tokens=1000, total_tokens=2000)
        return output


@task
def quiz():
    samples = [Sample(id=name, input=name) for name in ["logged", "killed", "queued"]]
    return Task(dataset=samples, solver=[generate(), generate()])


if __name__ == "__main__":
    # Inspect names its buffer after the process. Linux never gives out these ids.
    PID, os.getpid = os.getpid(), lambda: 9999998 if IS_RETRY else 9999999
    options = {"log_dir": "logs", "log_buffer": 1, "max_samples": 1, "display": "none"}
    if IS_RETRY:
        eval_retry(list_eval_logs("logs"), **options)
    else:
        eval(quiz(), model="billing/model", log_format="json", **options)
