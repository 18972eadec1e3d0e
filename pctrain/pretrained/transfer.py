"""Put one model's weights into another, which may have other inputs, classes or layers, and freeze them.

Layers are matched by name, and are taken whole or not at all. A module can say two things of itself:

- `head_layers`: the names of its submodules that are not backbone. By default that is `head`, or else the last layer.
- `input_columns(channels)`: for each of its layers that reads the input, a label for each column, given one for each
  channel. Without that, a layer reads the input if it has a column for each channel. Such a module's own buffers
  follow from the channels, and are never taken.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

type State = Mapping[str, Tensor]
type Labels = Sequence[Hashable]


@dataclass(frozen=True)
class Transfer:
    """The keys of a model's `state_dict`, by what became of them.

    Attributes:
        taken: Those with the earlier weights, `adapted` included.
        adapted: Those that read the input, and have lost or gained columns. A new column starts with no effect.
        new: Those that keep their fresh values.
        head: Those outside the backbone, taken or not.
    """

    taken: set[str]
    adapted: set[str]
    new: set[str]
    head: set[str]


def transfer(
    weights: State, model: nn.Module, channels: tuple[Labels, Labels], logits: int, *, with_head: bool
) -> Transfer:
    """Copy into `model` each layer of `weights` that fits. `channels` labels the earlier input's, and the model's."""
    state, head = model.state_dict(), _head_of(model, logits)
    taken, adapted, new = dict[str, Tensor](), set[str](), set[str]()
    columns, constants = _declared_columns(model, channels)
    for layer, keys in _layers(state.keys() - constants).items():
        old = {key: weights[key] for key in keys if key in weights and (with_head or key not in head)}
        before, now = columns.get(layer) or channels
        if len(old) < len(keys):
            new.update(keys)
        elif before != now and (carried := _with_columns(old, state, f"{layer}.weight", before, now)):
            taken |= carried
            adapted.update(keys)
        elif all(old[key].shape == state[key].shape for key in keys):
            taken |= old
        else:
            new.update(keys)
    model.load_state_dict(taken, strict=False)
    return Transfer(set(taken), adapted, new, head)


def outermost(keys: Collection[str], among: Collection[str]) -> list[str]:
    """Return the fewest names of modules or tensors that cover `keys`, and none of the others in `among`."""
    mixed = {prefix for key in among if key not in keys for prefix in _prefixes(key)}
    return list(dict.fromkeys(next(one for one in _prefixes(key) if one not in mixed) for key in among if key in keys))


@contextmanager
def freezing(model: nn.Module, names: Collection[str]) -> Iterator[list[nn.Module]]:
    """Give these modules or tensors no gradients for a while. Yields the modules, to be kept in evaluation mode."""
    frozen = [one for key, one in model.named_parameters() if one.requires_grad and _is_under(key, names)]
    for parameter in frozen:
        parameter.requires_grad_(False)
    try:
        yield [module for name, module in model.named_modules() if name in names]
    finally:
        for parameter in frozen:
            parameter.requires_grad_(True)


def _head_of(model: nn.Module, logits: int) -> set[str]:
    state = model.state_dict()
    last = [key.removesuffix(".weight") for key, one in state.items() if one.ndim > 1 and len(one) == logits][-1:]
    names = getattr(model, "head_layers", ["head"] if any(_is_under(key, ["head"]) for key in state) else last)
    return {key for key in state if _is_under(key, names)}


def _declared_columns(model: nn.Module, channels: tuple[Labels, Labels]) -> tuple[dict[str, list[Labels]], set[str]]:
    """Return the earlier and the present labels of each layer that has some declared, and the keys never to take."""
    columns, constants = defaultdict[str, list[Labels]](list), set[str]()
    for name, module in model.named_modules():
        if declare := getattr(module, "input_columns", None):
            constants |= {key for key, _ in module.named_buffers(name, recurse=False)}
            for layer, labels in (pair for side in channels for pair in declare(side).items()):
                columns[f"{name}.{layer}".lstrip(".")].append(labels)
    return columns, constants


def _with_columns(old: State, fresh: State, weight: str, before: Labels, now: Labels) -> State | None:
    """Return a layer's tensors with each column where its label now is, or None if it has no such columns.

    A product has its columns along the second axis of its weight. A norm has one in each entry of its tensors.
    """
    if weight not in old or not 0 < old[weight].ndim == fresh[weight].ndim:
        return None
    axis, carried = min(old[weight].ndim - 1, 1), dict(old)
    if (old[weight].shape[axis], fresh[weight].shape[axis]) != (len(before), len(now)):
        return None
    sources = torch.tensor([before.index(label) for label in now if label in before])
    targets = torch.tensor([place for place, label in enumerate(now) if label in before])
    for key in (key for key in old if old[key].ndim > axis):
        blank = torch.zeros_like(fresh[key], device="cpu") if axis else fresh[key].cpu()
        columns = old[key].index_select(axis, sources).type_as(blank)
        if columns.shape != blank.index_select(axis, targets).shape:
            return None
        carried[key] = blank.index_copy(axis, targets, columns)
    return carried


def _layers(keys: Collection[str]) -> dict[str, list[str]]:
    """Return the keys by their module. A tensor of the model itself is a layer of its own."""
    layers = defaultdict[str, list[str]](list)
    for key in keys:
        layers[key.rpartition(".")[0] or key].append(key)
    return layers


def _prefixes(key: str) -> list[str]:
    parts = key.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _is_under(key: str, names: Collection[str]) -> bool:
    return any(prefix in names for prefix in _prefixes(key))
