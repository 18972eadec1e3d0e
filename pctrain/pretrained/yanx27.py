"""Make a run of a checkpoint from github.com/yanx27/Pointnet_Pointnet2_pytorch, or from a copy of those scripts.

Their PointNet++ classifiers are the same functions as ours, but for three things, which the weights can absorb:

- A layer has a bias before its batch norm. `norm(W x + b)` is `norm(W x)` with `b` taken off the running mean.
- Multi-scale grouping puts a member's coordinates after its features, and here they come first.
- Their data has another frame. Each layer that reads coordinates or normals gets the change of frame multiplied in.
"""

import pickle
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcprep import Fps, InputError, Lineage, Resample, Schema, Shape, Up
from pcprep.toolkit import UNREADABLE, printable, some_of
from pctrain.checkpoint import serialize
from pctrain.models import architecture_of
from pctrain.network import new_model
from pctrain.run import WEIGHTS, Data, Feature, PathLike, Run, new_folder
from pctrain.settings import Execution, Training
from pctrain.trained import TrainedRun, load

type State = dict[str, Tensor]

CLASSES = {
    "modelnet10": "bathtub bed chair desk dresser monitor night_stand sofa table toilet",
    "modelnet40": "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio range_hood "
    "sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox",
}
_REFUSED = {  # By a module that tells each from those after it.
    "feat": "pointnet_cls or pointnet_sem_seg, whose backbone has three layers, and ours the paper's five",
    "stn": "pointnet_part_seg, whose backbone is wider than ours",
    "sa4": "pointnet2_sem_seg, which has four levels, and ours three",
    "fp1": "pointnet2_part_seg, whose first layer also takes absolute coordinates, and ours only relative ones",
}
_SWAP_Y_AND_Z = torch.eye(3)[[0, 2, 1]]


def import_weights(
    checkpoint: PathLike,
    classes: PathLike | Sequence[str],
    *,
    out: PathLike | None = None,
    npoint: int = 1024,
    up: Up | None = None,
    meshes: bool = False,
) -> TrainedRun:
    """Return a new run with the weights of `pointnet2_cls_ssg` or `pointnet2_cls_msg`. No code in the file is run.

    Args:
        classes: In the order of the logits: "modelnet40", "modelnet10", a file with a name a line, or a list.
        npoint: The points of a cloud in training, which the file does not record.
        up: The up axis of the training files. By default Y, as in modelnet40_normal_resampled.
        meshes: Make a run for ModelNet's meshes. That dataset has their Y and Z swapped, which is a mirror image.
    """
    if meshes and up:
        raise InputError("--meshes is for weights from modelnet40_normal_resampled, so --up would have no effect")
    names, theirs = _class_names(classes), _read(Path(checkpoint))
    lineage = Lineage({"source": {"up": "z"} if meshes else {"up": up or "y", "formats": {".txt": up or "y"}}}, {})
    # Their files are in the order of a farthest point sample, and the scripts take a prefix.
    lineage = lineage.then(Resample() if meshes else Resample(npoint)).then(Fps(npoint))
    schema, frame = _schema_and_frame(lineage)
    try:
        model, weights = _converted(theirs, _SWAP_Y_AND_Z if meshes else frame)
    except (KeyError, RuntimeError, IndexError) as error:
        cause = f"it has no {error.args[0]}" if isinstance(error, KeyError) else "its layers have other sizes"
        raise _not_theirs(checkpoint, cause) from None
    if len(names) != (logits := len(weights["head.4.weight"])):
        raise InputError(f"{checkpoint} has {logits} classes, and --classes names {len(names)}")
    has_normals = weights["fine.mlps.0.linears.0.weight"].shape[1] == 6
    run = Run(
        folder=Path(),
        architecture=model,
        is_custom=False,
        takes="points",
        task="classify",
        parameters=0,
        classes=names,
        features=[Feature("normals", 3, is_vector=True)] * has_normals,
        training=replace(Training(npoint=npoint, normals=has_normals, val_fraction=0.0), unstated=()),
        execution=Execution(),
        data=Data("", "", schema, lineage.recipe, lineage.versions, "global", 0, 1),
        precision="fp32",
        libraries={library: version(library) for library in ("pcprep", "torch", "numpy")},
    )
    module = new_model(run, architecture_of(model))
    ours = module.state_dict()
    if odd := [key for key in weights if key not in ours or weights[key].shape != ours[key].shape]:
        raise _not_theirs(checkpoint, f"it has another size at our {odd[0]}")
    if unused := [key for key in theirs if not key.endswith("num_batches_tracked")]:
        raise _not_theirs(checkpoint, f"it also has {some_of(unused)}")
    if absent := [key for key in ours if key not in weights and not key.endswith("num_batches_tracked")]:
        raise _not_theirs(checkpoint, f"it has nothing for our {absent[0]}")
    run = replace(run, parameters=sum(one.numel() for one in module.parameters()), folder=new_folder(out, model))
    run.write(WEIGHTS, serialize(ours | weights))
    run.save()
    return load(run)


def _read(path: Path) -> State:
    """Return the model's state in a checkpoint, which may also be the bare state, or that of a `DataParallel`."""
    # The scripts save their accuracies as NumPy's scalars, whose maker has moved between its releases.
    scalar = np.float64().__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8"))]
    with path.open("rb") as file, torch.serialization.safe_globals(allowed):
        try:
            saved = torch.load(file, "cpu", weights_only=True)
        except (pickle.UnpicklingError, struct.error, RuntimeError, EOFError, OSError, AssertionError, *UNREADABLE):
            raise InputError(
                f"{path} is damaged, is no checkpoint of torch, or holds objects that could run code. "
                "Save the model's `state_dict()` alone"
            ) from None
    state = saved.get("model_state_dict", saved) if isinstance(saved, dict) else None
    if not (isinstance(state, dict) and all(isinstance(one, Tensor) for one in state.values())):
        raise _not_theirs(path, "it has no model_state_dict")
    state = {str(key).removeprefix("module."): one.detach().float() for key, one in state.items()}
    modules = {key.partition(".")[0] for key in state}
    if refused := next((name for module, name in _REFUSED.items() if module in modules), None):
        raise InputError(f"{path} is of {refused}. Only pointnet2_cls_ssg and pointnet2_cls_msg can be imported")
    if not all(one.isfinite().all() for one in state.values()):
        raise InputError(f"{path} has a weight that is not finite")
    return state


def _converted(theirs: State, frame: Tensor) -> tuple[str, State]:
    """Return our model's name and weights, and take those that are used out of `theirs`.

    `frame` is the (3, 3) matrix that makes a row of our coordinates from one of theirs.
    """
    is_multi_scale, ours = "sa1.conv_blocks.0.0.weight" in theirs, {}

    def move(product: str, norm: str, our_product: str, our_norm: str) -> None:
        ours[f"{our_product}.weight"] = theirs.pop(f"{product}.weight").flatten(1)
        for name in "weight", "bias", "running_var":
            ours[f"{our_norm}.{name}"] = theirs.pop(f"{norm}.{name}")
        ours[f"{our_norm}.running_mean"] = theirs.pop(f"{norm}.running_mean") - theirs.pop(f"{product}.bias")

    for products, norms, mlp in _mlps(is_multi_scale):
        for layer in range(3):
            move(f"{products}.{layer}", f"{norms}.{layer}", f"{mlp}.linears.{layer}", f"{mlp}.norms.{layer}")
        weight = ours[first := f"{mlp}.linears.0.weight"]
        weight = weight.roll(3, 1) if "conv_blocks" in products else weight
        turned = 6 if mlp.startswith("fine") and weight.shape[1] == 6 else 3  # Normals turn too.
        ours[first] = torch.cat([*(part @ frame for part in weight[:, :turned].split(3, 1)), weight[:, turned:]], 1)
    move("fc1", "bn1", "head.0.0", "head.0.1")
    move("fc2", "bn2", "head.2.0", "head.2.1")
    ours |= {f"head.4.{name}": theirs.pop(f"fc3.{name}") for name in ("weight", "bias")}
    return "pointnet2-msg" if is_multi_scale else "pointnet2", ours


def _mlps(is_multi_scale: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the names of each shared MLP: those of their products and of their norms, and ours."""
    for theirs, ours in ("sa1", "fine"), ("sa2", "coarse"):
        if is_multi_scale:
            for scale in range(3):
                yield f"{theirs}.conv_blocks.{scale}", f"{theirs}.bn_blocks.{scale}", f"{ours}.mlps.{scale}"
        else:
            yield f"{theirs}.mlp_convs", f"{theirs}.mlp_bns", f"{ours}.mlps.0"
    yield "sa3.mlp_convs", "sa3.mlp_bns", "whole"


def _schema_and_frame(lineage: Lineage) -> tuple[Schema, Tensor]:
    """Return the schema that a lineage gives, and how it turns a cloud upright: by what it does to an octahedron."""
    corners = np.concatenate([np.eye(3), -np.eye(3)])
    octahedron = Shape(corners, attributes={"normals": corners})
    items, turned = lineage.prepare_with_original(octahedron, lineage.recipe["source"]["up"])
    return items.schema, torch.from_numpy(turned.points[:3]).round()


def _class_names(classes: PathLike | Sequence[str]) -> list[str]:
    if isinstance(classes, str) and classes.lower() in CLASSES:
        return CLASSES[classes.lower()].split()
    if isinstance(classes, Sequence) and not isinstance(classes, str):
        names = list(map(str, classes))
    elif Path(classes).is_file():
        lines = Path(classes).read_text("utf-8-sig", "replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    else:
        raise InputError(f"--classes must be {', '.join(CLASSES)} or a file of names, not {classes}")
    if repeated := [name for number, name in enumerate(names) if name in names[:number]]:
        raise InputError(printable(f"--classes has the name {repeated[0]} twice"))
    return names


def _not_theirs(checkpoint: PathLike, cause: str) -> InputError:
    return InputError(printable(f"{checkpoint} is not of pointnet2_cls_ssg or pointnet2_cls_msg: {cause}"))
