"""What a model is trained to predict, by name. A new task is a file with a `Task`, and a line here."""

from pcprep import InputError, Output
from pctrain.models import Architecture
from pctrain.tasks.classify import Classify
from pctrain.tasks.scene import Scene
from pctrain.tasks.segment import Segment
from pctrain.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Segment, Scene)}


def task_for(stated: str | None, model: type[Architecture], output: Output) -> str:
    """Return the task that is stated, or else the first that is the default for this model and data, or "classify".

    Scenes can only be segmented, which is a task of its own.
    """
    if output.lineage.cell:
        if stated == "classify":
            raise InputError(f"{output.path} holds scenes, which have no class as a whole. Use --task segment")
        stated = Scene.name
    name = stated or next((name for name, task in TASKS.items() if task.is_default_for(model, output)), Classify.name)
    TASKS[name].require_suitable(output)
    return name
