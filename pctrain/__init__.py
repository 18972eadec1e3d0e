"""A minimal trainer for point and voxel models, on the shards that pcprep writes."""

from typing import TYPE_CHECKING

from pcprep.lazy import lazy_names

_MODULE_OF = {
    "Augmentation": "pctrain.settings",
    "Execution": "pctrain.settings",
    "Hardware": "pctrain.settings",
    "PooledMLP": "pctrain.models.pooled_mlp",
    "PredictionError": "pctrain.classifier",
    "ShardLoader": "pctrain.data.loader",
    "Testing": "pctrain.settings",
    "Training": "pctrain.settings",
    "build_model": "pctrain.models",
    "evaluate": "pctrain.evaluation",
    "fit": "pctrain.fitting",
    "load": "pctrain.classifier",
    "resume": "pctrain.fitting",
}
__all__ = [
    "Augmentation",
    "Execution",
    "Hardware",
    "PooledMLP",
    "PredictionError",
    "ShardLoader",
    "Testing",
    "Training",
    "build_model",
    "evaluate",
    "fit",
    "load",
    "resume",
]

if TYPE_CHECKING:
    from pctrain.classifier import PredictionError, load
    from pctrain.data.loader import ShardLoader
    from pctrain.evaluation import evaluate
    from pctrain.fitting import fit, resume
    from pctrain.models import build_model
    from pctrain.models.pooled_mlp import PooledMLP
    from pctrain.settings import Augmentation, Execution, Hardware, Testing, Training

__getattr__ = lazy_names(__name__, _MODULE_OF)
