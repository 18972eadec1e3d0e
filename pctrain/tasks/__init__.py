"""What a model is trained to predict, by name. A new task is a file with a `Task`, and a line here."""

from pctrain.tasks.classify import Classify
from pctrain.tasks.segment import Segment
from pctrain.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Segment)}
