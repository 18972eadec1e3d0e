"""The models by name. A new one is a module with an `nn.Module`, and a line below."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from pcprep import InputError

if TYPE_CHECKING:
    from torch import nn

Takes = Literal["points", "voxels", "sparse"]


@dataclass(frozen=True)
class Architecture:
    """A point model is built from `(num_classes, channels)`, and a voxel model from `(num_classes, grid)`.

    Attributes:
        where: The class, as `module:name`, so that listing the models does not load torch.
        settings: The fields of `Training` that the class also takes.
    """

    where: str
    takes: Takes
    settings: tuple[str, ...] = ()


MODELS = {
    "pointnet": Architecture("pointnet:PointNet", "points", settings=("input_transform", "feature_transform")),
    "pointnet2": Architecture("pointnet2:PointNet2", "points"),
    "pointnet2-msg": Architecture("pointnet2:PointNet2MSG", "points"),
    "pointnet2-mrg": Architecture("pointnet2:PointNet2MRG", "points"),
    "voxnet": Architecture("voxnet:VoxNet", "voxels"),
    "sparsevoxnet": Architecture("sparsevoxnet:SparseVoxNet", "sparse"),
}


def architecture(name: str) -> Architecture:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; the models are {', '.join(MODELS)}")
    return MODELS[name]


def build_model(name: str, num_classes: int, *, normals: bool = False, grid: int = 32, **settings: Any) -> "nn.Module":
    """A model with fresh weights, which returns (B, num_classes) logits.

    Point models take (B, N, 3), or with `normals` (B, N, 6). Voxel models take (B, grid, grid, grid).
    """
    chosen = architecture(name)
    size = (6 if normals else 3) if chosen.takes == "points" else grid
    return resolve_name(f"{__name__}.{chosen.where}")(num_classes, size, **settings)
