"""The models by name. A new one is a file with an `nn.Module`, and an `Architecture` that builds it."""

from typing import TYPE_CHECKING, Any, Literal

from pcprep import InputError
from pcprep.toolkit import divide
from pctrain.models.architecture import Architecture, Inputs, Takes
from pctrain.models.builtin import BUILTIN

if TYPE_CHECKING:
    from torch import nn

__all__ = ["MODELS", "Architecture", "Inputs", "Takes", "architecture_of", "build_model", "register_model"]


MODELS: dict[str, type[Architecture]] = {model.name: model for model in BUILTIN}


def register_model[Declared: type[Architecture]](model: Declared) -> Declared:
    """Make a model known by its name to `fit`, `load`, recipes and the commands. It can be used as a decorator."""
    if not (isinstance(model, type) and issubclass(model, Architecture) and hasattr(model, "name")):
        raise InputError(f"{model!r} must be a subclass of pctrain.Architecture that has a `name`")
    if MODELS.get(model.name) in BUILTIN:
        raise InputError(f"{model.name} is a built-in model. Give yours another name")
    MODELS[model.name] = model
    return model


def architecture_of(name: str) -> type[Architecture]:
    if name not in MODELS:
        raise InputError(
            f"there is no model {name!r}; the models are {', '.join(MODELS)}. "
            "For one of your own, name it as file.py:Class, or import the module that registers it"
        )
    return MODELS[name]


def build_model(
    name: str,
    num_classes: int,
    *,
    task: Literal["classify", "segment"] = "classify",
    categories: int = 0,
    normals: bool = False,
    features: int = 0,
    grid: int = 32,
    **settings: Any,
) -> "nn.Module":
    """Return a model with fresh weights, which gives (B, num_classes) logits or, to segment, (B, N, num_classes).

    Point models take (B, N, 3), and voxel models (B, grid, grid, grid). `normals` adds three channels to points,
    and `features` that many to either. A segmenter also takes (B, categories). `settings` are the model's own.
    """
    model = architecture_of(name)
    normals = normals and model.takes == "points"
    channels = (3 if model.takes == "points" else 1) + 3 * normals + features
    architecture = model(**divide(settings, model)[0])
    build = architecture.build_segmenter if task == "segment" else architecture.build
    return build(num_classes, Inputs(channels, 1 + normals, grid, categories))
