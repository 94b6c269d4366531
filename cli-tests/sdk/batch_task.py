"""An eval of two epochs, so that equal requests must stay separate samples."""

import os
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample


@task
def questions():
    Path("pid").write_text(str(os.getpid()))
    return Task(dataset=[Sample(input=f"Question {number}") for number in range(5)], epochs=2)
