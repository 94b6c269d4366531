"""An Inspect AI task of 20 questions and two epochs, with a model as its grader: 80 calls."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import model_graded_qa


@task
def graded():
    samples = [Sample(input=f"What is {number} and one?", target=str(number + 1)) for number in range(20)]
    return Task(dataset=samples, scorer=model_graded_qa(), epochs=2)
