"""What both commands share: options made from settings, and the one place where an error becomes an exit."""

import atexit
import dataclasses
import functools
import gc
import inspect
import logging
import sys
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click
from click.core import ParameterSource

from pcprep.advice import leave_as_written
from pcprep.errors import PcprepError
from pcprep.progress import printable
from pcprep.settings import alternatives

type Command = Callable[..., Any]


class Group(click.Group):
    """Turns a mistake of the user's, or a refusal of the system's, into one message and exit status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(functools.partial(leave_as_written, leave_as_written()))
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when the reader of a pipe has gone.
        except (PcprepError, OSError) as error:
            raise click.ClickException(_for_terminal(str(error))) from error
        except MemoryError as error:
            advice = "Lower --jobs, or the size of what was asked for"
            raise click.ClickException(f"out of memory ({str(error) or 'no more could be had'}). {advice}") from error


def _for_terminal(message: str) -> str:
    """The message with any terminal codes and undecodable bytes of users' names written as escapes."""
    return "\n".join(map(printable, message.split("\n")))


class _Echo(logging.Handler):
    """Prints what a logger named `results` gets to standard output, and all else to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(_for_terminal(record.getMessage()), err=not record.name.endswith(".results"))


def set_up_process(*packages: str) -> None:
    """What a command may change, and a library may not: where the packages' notes go, and the collector."""
    for log in map(logging.getLogger, packages):
        log.handlers, log.propagate = [_Echo()], False
        log.setLevel(logging.INFO)
    # Loading numba or torch makes a great many objects that never die, and the collector would go through them
    # again and again. Arrays are freed without it.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # Its bindings print a page about leaks if their objects are not collected.
        gc.freeze()


def options_from(
    cls: Any, into: str = "given", *, only: tuple[str, ...] = (), repeat: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """Give a command one option for each `setting` of the dataclass `cls`, or for those in `only`.

    The command gets one argument, named `into`: a dict of the settings that the user typed. So `cls(**given)`
    fills in the defaults, and `dataclasses.replace(from_a_file, **given)` lets the command line win.
    A setting in `repeat` may be typed several times, and arrives as a tuple.
    """
    kinds = get_type_hints(cls)
    fields = [field for field in dataclasses.fields(cls) if "help" in field.metadata]
    fields = [field for field in fields if not only or field.name in only]
    fields.sort(key=lambda field: field.name not in inspect.get_annotations(cls))  # Inherited ones come last.

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            source_of = click.get_current_context().get_parameter_source
            values = {field.name: arguments.pop(field.name) for field in fields}
            typed = {name: value for name, value in values.items() if source_of(name) != ParameterSource.DEFAULT}
            return command(**arguments, **{into: typed})

        for field in reversed(fields):
            _option(field, kinds[field.name], field.name in repeat)(gather)
        return gather

    return decorate


def _option(field: dataclasses.Field, kind: Any, repeated: bool) -> Callable[[Command], Command]:
    flag = field.name.replace("_", "-")
    kind = next(member for member in alternatives(kind) if member is not NoneType)
    details: dict[str, Any] = {"help": field.metadata["help"], "metavar": field.metadata["metavar"] or None}
    if field.default is dataclasses.MISSING:
        details["required"] = True
    elif field.default is not None:
        details |= {"default": (field.default,) if repeated else field.default, "show_default": True}
    if kind is bool:
        return click.option(f"--{flag}/--no-{flag}", field.name, **details)
    if get_origin(kind) is tuple:
        items = get_args(kind)
        kind, repeated = (items[0], True) if items[-1] is Ellipsis else (items, False)
    if get_origin(kind) is Literal:
        kind = click.Choice(get_args(kind))
    return click.option(f"--{flag}", field.name, type=kind, multiple=repeated, **details)
