"""The one executor of stages, in memory. The commands, `predict` and `show` all go through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from pcprep.items import Items
from pcprep.stage import Chain, Context, Stage


def execute(chains: Iterable[Chain], given: Callable[[Chain], Items], context: Context) -> dict[Chain, Items]:
    """Return the items of the last stage of each chain.

    Args:
        given: The items of a parent that is not among `chains`. Those of the empty chain are the source's shapes,
            which have owners and no arrays.
    """
    siblings: dict[tuple[Chain, type[Stage]], list[Stage]] = defaultdict(list)
    for chain in sorted(dict.fromkeys(chains), key=len):
        siblings[chain[:-1], type(chain[-1])].append(chain[-1])
    known: dict[Chain, Items] = {}
    for (parent, stage), variants in siblings.items():
        if parent not in known:
            known[parent] = given(parent)
        items = _used_by(variants, known[parent])
        seen = _after(parent[0], context) if parent else context
        results = stage.apply_each(variants, items, seen) if len(items) else [Items(items.owners)] * len(variants)
        known |= {(*parent, variant): _with_longest(made) for variant, made in zip(variants, results, strict=True)}
    return known


def _after(first: Stage, context: Context) -> Context:
    return context._replace(shape=lambda owner: first.cleaned(context.shape(owner)))


def _used_by(stages: list[Stage], items: Items) -> Items:
    if not len(items):  # All were rejected, and there are no arrays.
        return items
    names = [name for name in items.schema if any(stage.uses(items.schema[name]) for stage in stages)]
    return Items(items.owners, items.schema.only(names), {name: items.arrays[name] for name in names}, items.notes)


def _with_longest(items: Items) -> Items:
    if not len(items) or items.schema.npoint is None:
        return items
    return replace(items, notes=items.notes | {"most_points": int(items.counts.max())})
