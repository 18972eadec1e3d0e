"""Advice in an error, in the words of whoever called: a command at the command line, and a call from Python.

Messages are written once, as the command line takes them. A command in one stands in backticks, or ends its line.
"""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

_COMMAND = r"`(pc(?:prep|train) [^`]+)`|(?:(?<=: )|(?<=^  ))(pc(?:prep|train) \w+.*?)(?=  #|$)"
# An option's value is a number, a PLACEHOLDER, a list, or one of these words.
_WORDS = (
    "cpu|cuda|zarr|hdf5|surface|solid|occupancy|density|-?[xyz]|none|so3|fp32|bf16"
    "|train|val|test|classify|segment|scenes"
)
_VALUE = rf"\d+(?:\.\d+)?(?:e[-+]?\d+)?|[A-Z]+|\w+(?:,\w+)+|{_WORDS}"
_OPTION = rf"(?<![^\s(`])--([a-z][a-z0-9-]+)(?: ({_VALUE})(?![\w-]))?"
_ADVICE = re.compile(f"{_COMMAND}|{_OPTION}", re.MULTILINE)
_FUNCTIONS = {"import": "import_dataset", "fetch": "fetch", "run": "run", "eval": "evaluate"}
_FLAGS = (
    "skip-bad",
    "estimate-normals",
    "remove-floor",
    "scan",
    "corrupt",
    "repair",
    "stale",
    "all",
    "normals",
    "tensorboard",
    "train-on-val",
    "scene",
    "freeze",
    "novelty",
    "takes-category",
    "meshes",
)

_is_as_written = False


def leave_as_written(is_so: bool = True) -> bool:
    """Keep advice in the command line's words, in every thread. Returns what was set before."""
    global _is_as_written
    before, _is_as_written = _is_as_written, is_so
    return before


def for_caller(message: str) -> str:
    """The message, with its commands and options written as Python unless a command is running."""
    if _is_as_written:
        return message
    return _ADVICE.sub(lambda one: _as_keyword(one[3], one[4]) if one[3] else _as_call(one[1] or one[2]), message)


def command(dataset: Any, verb: str, *words: object, **options: object) -> str:
    """A `pcprep` command on a dataset, ready to be pasted into a shell."""
    typed = ["pcprep", verb, *map(str, words), *option_words(options)]
    if not isinstance(dataset, Path):
        return f"{shlex.join(typed)}  # on the original, and then copy that to the store again"
    if dataset.name in ("", ".."):
        dataset = dataset.resolve()
    return shlex.join([*typed, "--dataset", dataset.name, "--cache", str(dataset.parent)])


def option_words(options: Mapping[str, object]) -> list[str]:
    """Settings as the words of a command. None leaves one out."""
    words = []
    for name, value in options.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        words += [] if value is None else [flag] if isinstance(value, bool) else [flag, str(value)]
    return words


def _as_call(line: str) -> str:
    with suppress(ValueError):  # Text that only looks like a command stays as it is.
        program, verb, *words = shlex.split(line)
        positional, options = _parsed(words)
        if "resume" in options:
            verb, positional = "resume", [options.pop("resume") or "RUN", *positional]
        owner = program
        if program == "pcprep" and verb not in _FUNCTIONS:
            cache, name = options.pop("cache", None), options.pop("dataset", None)
            owner = f"pcprep.open_dataset({str(PurePath(cache, name))!r})" if cache and name else "dataset"
        arguments = [*map(_as_literal, positional), *(_as_keyword(*option) for option in options.items())]
        return f"{owner}.{_FUNCTIONS.get(verb, verb)}({', '.join(arguments)})"
    return line


def _parsed(words: list[str]) -> tuple[list[str], dict[str, str | None]]:
    """A command's arguments, and each option with its value."""
    positional: list[str] = []
    options: dict[str, str | None] = {}
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith("--"):
            options[word[2:]] = None
        elif before.startswith("--"):
            options[before[2:]] = word
        else:
            positional.append(word)
    return positional, options


def _as_keyword(flag: str, value: str | None) -> str:
    name = "from_run" if flag == "from" else flag.removeprefix("no-").replace("-", "_")
    if flag.startswith("no-") or flag in _FLAGS:
        return f"{name}={not flag.startswith('no-')}" + (f" {value}" if value else "")
    return f"{name}={_as_literal(value) if value else '...'}"


def _as_literal(word: str) -> str:
    return word if re.fullmatch(r"(0|[1-9]\d{0,17})(\.\d+)?(e[-+]?\d+)?|[A-Z]+", word) else repr(word)
