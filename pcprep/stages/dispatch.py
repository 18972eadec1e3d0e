"""Running the tasks of one pass, on this machine's threads or on a cluster."""

from contextlib import closing
from pathlib import Path

from pcprep.parameters import Work
from pcprep.progress import progress_bar
from pcprep.stages.devices import thread_count
from pcprep.stages.task import Finished, Task
from pcprep.threads import as_finished

# Whatever its size, a shape takes about as long as reading this much more of its file.
_BYTES_WORTH_A_SHAPE = 200_000


def run_tasks(tasks: list[Task], title: str, dataset: Path, work: Work) -> list[list[Finished]]:
    """Each task's result, in order. The longest start first, so that no core is left alone with one at the end."""
    queue = dict(sorted(enumerate(tasks), key=lambda pair: -_weight(pair[1])))
    if work.scheduler:
        from pcprep.stages.cluster import run_on_cluster

        arrivals = run_on_cluster(queue, dataset, work.scheduler)
    else:
        arrivals = as_finished(lambda index: (index, queue[index].run()), queue, thread_count(work))
    results = {}
    with progress_bar(title, sum(len(task.ids) for task in tasks), " shapes") as bar, closing(arrivals):
        for index, result in arrivals:
            results[index] = result
            bar.update(len(tasks[index].ids))
    return [results[index] for index in range(len(tasks))]


def _weight(task: Task) -> int:
    return sum(file.size + _BYTES_WORTH_A_SHAPE for file in task.files)
