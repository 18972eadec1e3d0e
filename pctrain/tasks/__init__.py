"""What a model is trained to predict, by name. A new task is a file with a `Task`, and a line here."""

from pcprep import Output
from pctrain.models import Architecture
from pctrain.tasks.classify import Classify
from pctrain.tasks.segment import Segment
from pctrain.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Segment)}


def task_for(stated: str | None, model: type[Architecture], output: Output) -> str:
    """Return the task that is stated, or else the first that is the default for this model and data, or "classify"."""
    name = stated or next((name for name, task in TASKS.items() if task.is_default_for(model, output)), Classify.name)
    TASKS[name].require_suitable(output)
    return name
