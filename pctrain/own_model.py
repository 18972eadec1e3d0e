"""A user's model, named as `file.py:Class`. Only what the caller names is imported: never what a run's record does."""

import copy
import importlib.util
import inspect
import logging
import re
import shlex
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from torch import Tensor, nn

from pcprep import InputError, PcprepError
from pcprep.toolkit import printable, some_of
from pctrain.data.tables import Batch
from pctrain.hardware import advice_on_memory
from pctrain.models import Architecture, Inputs, Takes, architecture_of, register_model
from pctrain.network import Network, category_parameter, new_model
from pctrain.run import Run

log = logging.getLogger(__name__)

type Model = str | nn.Module | type[nn.Module] | type[Architecture]
"""A model's name, `file.py:Class`, such a class, or an instance of a module."""


def architecture_for(model: Model | None) -> type[Architecture]:
    """Return how a model is built. That of a user's module, or of its class, is an `Own`."""
    if isinstance(model, str):
        if not re.search(r"\.py\b|:", model):
            return architecture_of(model)
        model = _class_in(model)
    if isinstance(model, type) and issubclass(model, Architecture):
        return register_model(model)
    cls = model if isinstance(model, type) else type(model)
    if not issubclass(cls, nn.Module):
        raise InputError(f"the model must be a name or an nn.Module, or such a class in file.py:Class, not {model!r}")
    if (takes := getattr(model, "takes", "points")) not in get_args(Takes):
        raise InputError(f"{cls.__name__}.takes must be one of {', '.join(get_args(Takes))}, not {takes!r}")
    return type(cls.__name__, (Own,), {"name": cls.__name__, "takes": takes, "given": model})


class Own(Architecture):
    """The architecture of `given`: a user's module, or its class, which gets those arguments that it names."""

    given: Any

    @classmethod
    def needs_category(cls) -> bool:
        """Whether its `forward` has a second input with no default, as a segmenter's has."""
        category = category_parameter(cls.given)
        return category is not None and category.default is category.empty

    def build(self, num_classes: int, inputs: Inputs) -> nn.Module:
        if isinstance(self.given, nn.Module):
            return self.given
        offered = {"num_classes": num_classes} | {
            name: getattr(inputs, name) for name in ("channels", "categories", "grid")
        }
        parameters = inspect.signature(self.given).parameters.values()
        arguments = {one.name: offered[one.name] for one in parameters if one.name in offered}
        named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        missing = [one.name for one in named if one.default is one.empty and one.name not in offered]
        if len(missing) == 1 and "num_classes" not in arguments and "class" in missing[0]:
            arguments[missing.pop()] = num_classes
        if missing:
            raise InputError(
                f"{self.name} needs the argument {missing[0]}, and is given only those called {', '.join(offered)}. "
                "Rename it, or give it a default"
            )
        with _blaming(f"{self.name} cannot be built"):
            return self.given(**arguments)

    build_segmenter = build


def module_for(run: Run, model: Model | None) -> nn.Module:
    """Return the module that a run's weights go into. That of a user's own model must be given."""
    if isinstance(model, nn.Module):
        return model
    if model is None:
        if run.is_custom:
            raise InputError(
                printable(f"{run.folder} trained {run.architecture}, a module of your own, and holds no code. ")
                + printable(f"Name it with --model, as {shlex.quote(run.model_source or 'file.py:Class')}")
            )
        return new_model(run, architecture_of(run.architecture))
    architecture = architecture_for(model)
    if issubclass(architecture, Own) != run.is_custom or (architecture.name != run.architecture and not run.is_custom):
        raise InputError(printable(f"{run.folder} is a run of {run.architecture}, not of {architecture.name}"))
    if architecture.name != run.architecture:
        log.warning(printable(f"{run.folder} trained {run.architecture}, and its weights go into {architecture.name}"))
    return new_model(run, architecture)


def require_usable(network: Network, takes: Takes, check: Callable[[Network], None]) -> None:
    """Raise unless `check` can take a batch through a user's module, and say so if that wants its channels first."""
    name = type(network.model).__name__
    layout = {"points": "(B, N, channels)", "voxels": "(B, G, G, G), with any channels last"}.get(takes, "SparseVoxels")
    with _blaming(f"{name} fails on a batch of {layout}"):
        try:
            check(network)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            if isinstance(error, PcprepError) or not (advice := _advice_on_channels(network, check)):
                raise
            raise InputError(f"{name} wants its channels first, and is given {layout}. {advice}") from None


def _advice_on_channels(network: Network, check: Callable[[Network], None]) -> str | None:
    """Return how to mend a module if it runs on an input whose channels come first, and otherwise None."""
    swapped, mends = copy.copy(network), []

    def channels_first(batch: Batch) -> Tensor:
        inputs = network.encode(batch)
        mends.append("x = x.unsqueeze(1)" if inputs.ndim == 4 else "x = x.movedim(-1, 1)")
        return inputs.unsqueeze(1) if inputs.ndim == 4 else inputs.movedim(-1, 1)

    swapped.encode, more = channels_first, ""
    try:
        check(swapped)
    except InputError as error:  # It ran, and its result is at fault too.
        more = f". Also, {error}"
    except (RuntimeError, ValueError, IndexError, AssertionError, AttributeError):
        return None
    return f"Begin its `forward` with `{mends[0]}`{more}"


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Turn an exception in a user's code into one message, with the innermost line that is in no library."""
    try:
        with advice_on_memory():
            yield
    except PcprepError:
        raise
    except Exception as error:
        libraries = ("<", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
        lines = [one for one in traceback.extract_tb(error.__traceback__) if not one.filename.startswith(libraries)]
        place = f" ({lines[-1].filename}, line {lines[-1].lineno})" if lines else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{place}") from error


def _class_in(source: str) -> type:
    file, _, name = source.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise InputError(f"a model of your own is named as file.py:Class, not as {source}")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"{file}: there is no such file")
    members = vars(module := _imported(path.resolve(), path.read_bytes()))
    classes = [
        key for key, one in members.items() if isinstance(one, type) and issubclass(one, nn.Module | Architecture)
    ]
    if name not in classes:
        own = [key for key in classes if members[key].__module__ == module.__name__]
        raise InputError(f"{file} has no subclass of nn.Module called {name}. It has {some_of(own, 10) or 'none'}")
    return members[name]


@cache
def _imported(path: Path, content: bytes) -> ModuleType:
    """Run a file as a module, once for each content. It can import from its folder and the current one."""
    spec: Any = importlib.util.spec_from_file_location(f"own_model_{path.stem}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    folders = [str(path.parent), str(Path.cwd())]
    sys.path[:0] = folders
    try:
        with _blaming(f"{path.name} cannot be imported"):
            exec(compile(content, path, "exec"), vars(module))
    finally:
        for folder in folders:
            sys.path.remove(folder)
    return module
