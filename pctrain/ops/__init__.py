"""The point models' operations. Importing this registers them with torch, as `torch.ops.pctrain.*`.

So `torch.compile` and `torch.export` can trace a model, and `torch.export.load` can open a saved one.
"""

import pctrain.ops.cpu.cloud_pool
import pctrain.ops.cpu.edge_pool
import pctrain.ops.cpu.sweeps
import pctrain.ops.cuda.dispatch
import pctrain.ops.interpolate  # noqa: F401  And this the operators of `pctrain.interpolate`.
from pctrain.ops.edge_pool import edge_max
from pctrain.ops.grouping import grouped_max, plain_grouped_max
from pctrain.ops.neighbors import ball_query, farthest_point_sample, knn

__all__ = ["ball_query", "edge_max", "farthest_point_sample", "grouped_max", "knn", "plain_grouped_max"]
