"""What a stage is: its settings, its version, its parent and its function, as one frozen dataclass.

A stage's file imports NumPy and the kernels inside its function, so that `--help` and a command with nothing to do
load neither.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pcprep.fields import Field
from pcprep.settings import Settings, from_table

if TYPE_CHECKING:
    from pcprep.items import Items
    from pcprep.shape import Shape


class Context(NamedTuple):
    """What a stage may use beside its parent's items."""

    shape: Callable[[int], "Shape"]  # An owner's shape in the source, with Z up. It may raise ShapeError.
    device: str = "cpu"


@dataclass(frozen=True)
class Stage(Settings):
    """The settings of one output, and the function that makes it from its parent's items.

    A registered subclass is also a command, with its docstring as the help, a method of `Dataset`, and a table of a
    recipe. Every setting has a default. The first is the stage's size: a number, which goes into its output's name.
    """

    name: ClassVar[str]
    prefix: ClassVar[str]  # Of its outputs' names.
    parent: ClassVar["type[Stage] | None"] = None  # None for the stage that starts from the source.
    version: ClassVar[int] = 1  # Goes up whenever the same settings would give other arrays.
    mends: ClassVar[int] = 0  # How many of the latest versions changed only results that were wrong.
    example: ClassVar[str] = ""  # Options, for its help.
    takes_device: ClassVar[bool] = False
    suffix_pattern: ClassVar[str] = ""  # Matches every `suffix`, and nothing that a user would add to a copy's name.

    def apply(self, items: "Items", context: Context) -> "Items":
        """Return this stage's items for some of its parent's. They may depend on nothing but those and the settings."""
        raise NotImplementedError

    @classmethod
    def apply_each(cls, variants: Sequence[Self], items: "Items", context: Context) -> list["Items"]:
        """Return `apply` for several settings. A stage that can share work among them overrides this instead."""
        return [variant.apply(items, context) for variant in variants]

    def uses(self, field: Field) -> bool:
        """Whether a field of the parent has to be read."""
        return True

    @property
    def reads_source(self) -> bool:
        """Whether it calls `context.shape`. The shapes are then kept from the first stage, and not parsed again."""
        return False

    def cleaned(self, shape: "Shape") -> "Shape":
        """Return a source's shape as this first stage takes it. Later stages and whole clouds get it in that form."""
        return shape

    def require_enough(self, points: int, whose: str) -> None:
        """Raise if clouds of at most this many points cannot give what is asked. `whose` names them."""

    def advice(self, notes: Mapping[str, int]) -> str:
        """A last line for the error that lists the shapes that this stage rejected."""
        return ""

    def remarks(self, notes: Mapping[str, int]) -> list[str]:
        """What a user would not expect of an output with these notes."""
        return []

    @property
    def suffix(self) -> str:
        """The end of the output's name, which lets outputs of one size stand beside each other."""
        return ""

    @property
    def output(self) -> str:
        """The name of the output's folder."""
        size = self.size_name()
        return f"{self.prefix}{f'-{getattr(self, size)}' if size else ''}{self.suffix}"

    @classmethod
    def output_pattern(cls) -> str:
        """A regular expression for the names of its outputs, whose first group is the size."""
        return cls.prefix + (r"-(\d+(?:\.\d+)?(?:e-\d+)?)" if cls.size_name() else "()") + cls.suffix_pattern

    @classmethod
    def size_name(cls) -> str:
        """The name of the first setting, or nothing if there is none."""
        return next((one.name for one in fields(cls)), "")

    @classmethod
    def ancestors(cls) -> list[type["Stage"]]:
        """The stages above this one, from the first down to its parent."""
        return [*cls.parent.ancestors(), cls.parent] if cls.parent else []

    @property
    def table(self) -> dict[str, Any]:
        """The settings as keys and manifests hold them.

        One that is off, as it is by default, is left out, so that adding such a setting moves no key.
        """
        off = {one.name: one.default for one in fields(self) if one.default is None or one.default is False}
        return {name: value for name, value in vars(self).items() if name not in off or value is not off[name]}

    @property
    def options(self) -> dict[str, Any]:
        """The settings that a command needs to make this output: the size, and whatever is not a default."""
        defaults = vars(type(self)())
        return {
            name: value for name, value in vars(self).items() if name == self.size_name() or value != defaults[name]
        }

    @classmethod
    def variants(cls, table: Mapping[str, Any], where: str = "") -> list[Self]:
        """The outputs that a table asks for: one for each size, where it lists several."""
        sizes = table.get(cls.size_name())
        several = isinstance(sizes, list | tuple) and sizes
        tables = [{**table, cls.size_name(): size} for size in several] if several else [table]
        return [from_table(cls, one, where or cls.name) for one in tables]


type Chain = tuple[Stage, ...]
"""A stage after all those that lead to it, from the first on."""


def steps_of(*chains: Chain) -> list[Chain]:
    """Return the chains and all that lead to them, each once and after its parent."""
    return list(dict.fromkeys(chain[:depth] for chain in chains for depth in range(1, len(chain) + 1)))
