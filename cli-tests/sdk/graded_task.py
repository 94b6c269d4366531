"""An Inspect AI task of 10 questions and two epochs, with a model as its grader: 40 calls."""

import os
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import generate, solver


@solver
def crashing():
    async def solve(state, generate):
        await generate(state)
        raise RuntimeError("a bug in the solver")

    return solve


@task
def graded(cache=False, crash=False):
    # Tells the tests which process to kill.
    Path("pid").write_text(str(os.getpid()))
    # The mock grades by the target, so every sound run scores 0.7.
    samples = [
        Sample(input=f"What is {it} and one?", target="RIGHT" if it < 7 else "WRONG") for it in range(10)
    ]
    solve = crashing() if crash else generate(cache=cache)
    return Task(dataset=samples, solver=solve, scorer=model_graded_qa(), epochs=2)
