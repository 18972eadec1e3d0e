"""Prepare 3D shapes for training: resample, farthest point sampling, voxels and cached shards."""

from typing import TYPE_CHECKING

from pcprep.lazy import lazy_names

__version__ = "0.2.0"

_MODULE_OF = {
    "InputError": "pcprep.errors",
    "PcprepError": "pcprep.errors",
    "Shape": "pcprep.shape",
    "ball_query": "pcprep.kernels.ball_query",
    "estimate_normals": "pcprep.kernels.plane_fit",
    "farthest_point_sample": "pcprep.kernels.fps",
    "open_shards": "pcprep.store.reader",
    "read": "pcprep.formats",
    "voxelize": "pcprep.kernels.voxels",
}
__all__ = [
    "InputError",
    "PcprepError",
    "Shape",
    "ball_query",
    "estimate_normals",
    "farthest_point_sample",
    "open_shards",
    "read",
    "voxelize",
]

if TYPE_CHECKING:
    from pcprep.errors import InputError, PcprepError
    from pcprep.formats import read
    from pcprep.kernels.ball_query import ball_query
    from pcprep.kernels.fps import farthest_point_sample
    from pcprep.kernels.plane_fit import estimate_normals
    from pcprep.kernels.voxels import voxelize
    from pcprep.shape import Shape
    from pcprep.store.reader import open_shards

__getattr__ = lazy_names(__name__, _MODULE_OF)
