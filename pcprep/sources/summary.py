"""What `import` and `fetch` found, as they tell it."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass

from pcprep.advice import command, for_caller
from pcprep.formats import SURVEYS, stem_of, suffix_of, up_of
from pcprep.progress import counted, printable, some_of
from pcprep.sources.files import folder_of
from pcprep.sources.layouts import SPLITS
from pcprep.sources.legend import Legend
from pcprep.sources.record import Source

_CLASSES_SHOWN = 60


@dataclass(frozen=True)
class Registered:
    source: Source
    changed: bool
    passed_over: list[str]
    seconds: float

    def __str__(self) -> str:
        return "\n".join(line for _, line in self._lines())

    def log_to(self, logger: logging.Logger) -> None:
        """Log each line. Those on files that were left out are warnings, which Python shows with no set-up."""
        for level, line in self._lines():
            logger.log(level, "%s", line)

    def _lines(self) -> list[tuple[int, str]]:
        """Return the notes on anything that a user would not expect, and then the closing line, each with its level."""
        source = self.source
        splits = ", ".join(f"{size:,} {split}" for split, size in _split_sizes(source).items())
        found = f"{counted(len(source.entries), source.noun)} ({splits}) {source.classes_text}"
        found += f", laid out as {source.pattern}"
        columns = [f"the columns are {source.reading.columns}"] if source.reading.columns else []
        facts = [found, _up_axes(source), *columns, f"took {self.seconds:.1f} s"]
        closing = f"{source.dataset}: {'' if self.changed else 'nothing to do; '}{'; '.join(facts)}"
        lines = [
            (logging.WARNING, _passed_over(self.passed_over)),
            (logging.WARNING, _without_seg(source)),
            (logging.INFO, _namesakes(source)),
            (logging.INFO, for_caller(_scenes_in_doubt(source))),
            (logging.INFO, for_caller(_holdout(source))),
            *((logging.WARNING, for_caller(note)) for note in source.notes),
            *((logging.INFO, for_caller(note)) for note in _gaps(source)),
            (logging.INFO, closing),
        ]
        return [(level, printable(line)) for level, line in lines if line]

    @property
    def next_step(self) -> str:
        """What to run on scenes, which the usual stages do not take. Empty for shapes."""
        return for_caller(f"Next: {command(self.source.dataset, 'blocks')}") if self.source.is_scenes else ""

    @property
    def table(self) -> str:
        """The shapes of each class in each split or, for scenes, the numbers of each class."""
        if self.source.legend:
            return _legend_table(self.source.legend)
        sizes, classes = _split_sizes(self.source), self.source.classes
        counts = Counter((entry.label, entry.split) for entry in self.source.entries)
        rows = [["class", *sizes]]
        for label, name in enumerate(classes[:_CLASSES_SHOWN]):
            rows.append([printable(name), *(f"{counts[label, split]:,}" for split in sizes)])
        if len(classes) > _CLASSES_SHOWN:
            rest = Counter(entry.split for entry in self.source.entries if entry.label >= _CLASSES_SHOWN)
            rows.append([f"({len(classes) - _CLASSES_SHOWN:,} more)", *(f"{rest[split]:,}" for split in sizes)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def _legend_table(legend: Legend) -> str:
    if not legend.classes:
        kind = "with its ASPRS name, and 0 is unlabelled" if legend.is_asprs else "and a negative one is unlabelled"
        return for_caller(f"Each number in the files is a class, {kind}. To name or merge them, add --segments MAP")
    rows = [(printable(name), ", ".join(map(str, numbers))) for name, numbers in legend.classes.items()]
    if len(rows) > _CLASSES_SHOWN:
        rows[_CLASSES_SHOWN:] = [(f"({len(rows) - _CLASSES_SHOWN:,} more)", "")]
    rows = [("class", "numbers"), *rows, ("(unlabelled)", "any other")]
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {numbers}".rstrip() for name, numbers in rows)


def _scenes_in_doubt(source: Source) -> str:
    """Point out that the only folder of surveys was taken for a class."""
    if source.is_scenes or len(source.classes) > 1 or not set(source.formats) <= set(SURVEYS):
        return ""
    return f"The folder {source.classes[0]} is taken as a class of objects. If it holds scenes, add --layout scenes"


def _split_sizes(source: Source) -> dict[str, int]:
    sizes = Counter(entry.split for entry in source.entries)
    return {split: sizes[split] for split in SPLITS if split in sizes}


def _up_axes(source: Source) -> str:
    suffixes = defaultdict(list)
    for suffix in source.formats:
        suffixes[(source.reading.up or up_of(suffix, source.up)).upper()].append(suffix)
    verb = "is up" if source.reading.up else "is taken to be up"
    return " and ".join(f"{up} {verb}" + f" in {', '.join(suffixes[up])}" * (len(suffixes) > 1) for up in suffixes)


def _passed_over(names: list[str]) -> str | None:
    if not names:
        return None
    text = f"Passed over {counted(len(names), 'file')}: {some_of(names, 10)}"
    if len(names) > 10:  # So that one scan in an unknown format is not lost among a thousand photographs.
        kinds = Counter(suffix_of(name) if stem_of(name) else "with no suffix" for name in names)
        text += f" (in all, {some_of([f'{count:,} {kind}' for kind, count in kinds.most_common()], 10)})"
    return text


def _without_seg(source: Source) -> str | None:
    if not source.segs or len(source.segs) == len(source.entries):
        return None
    bare = [entry.file for entry in source.entries if entry.file not in source.segs]
    return (
        f"No .seg beside {counted(len(bare), 'shape')}: {some_of(bare)}. Labels are kept only if all shapes have some"
    )


def _namesakes(source: Source) -> str | None:
    """Point out files such as `a.obj` and `a.ply`, which may well be one shape."""
    files = [entry.file for entry in source.entries if "." in entry.id and entry.file.endswith(entry.id)]
    uses = Counter((folder_of(file), stem_of(file)) for file in files)
    alike = [file for file in files if uses[folder_of(file), stem_of(file)] > 1]
    return f"Files that differ only in their suffix count as separate shapes: {some_of(alike, 4)}" if alike else None


def _holdout(source: Source) -> str:
    if source.has_splits or source.areas:
        return ""
    if fraction := source.reading.test_fraction:
        return f"Split by the files' names, with --test-fraction {fraction} --seed {source.reading.seed or 0}"
    return f"It states no splits, so every {source.noun} is for training. To test on some, add --test-fraction 0.2"


def _gaps(source: Source) -> list[str]:
    """Name the classes that training or testing would miss."""
    if (sizes := _split_sizes(source)).keys() == {"test"} and source.has_splits:
        return [f"Every {source.noun} is for testing: a run can be scored on these, but not trained"]
    if source.is_scenes:
        is_lacking = source.reading.test_fraction and len(sizes) == 1
        return ["Its scenes are copies or frames of one, so all are in one split. See --group-by"] if is_lacking else []
    filled = {(entry.label, entry.split) for entry in source.entries}
    is_drawn = bool(source.reading.test_fraction)
    advice = ". Number each class's files from 1, or try another --seed or --test-fraction" * is_drawn
    notes = []
    for split in ("train", "test") if is_drawn or "test" in sizes else ("train",):
        if missed := [name for label, name in enumerate(source.classes) if (label, split) not in filled]:
            notes.append(f"No {split} shapes in {counted(len(missed), 'class', 'classes')}: {some_of(missed)}{advice}")
    return notes
