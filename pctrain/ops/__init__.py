"""The point models' operations. Importing this registers them with torch, as `torch.ops.pctrain.*`.

So `torch.compile` and `torch.export` can trace a model, and `torch.export.load` can open a saved one.
"""

import pctrain.ops.cpu.batch_norm
import pctrain.ops.cpu.cloud_pool
import pctrain.ops.cpu.dropout
import pctrain.ops.cpu.edge_pool
import pctrain.ops.cpu.interpolate
import pctrain.ops.cpu.products
import pctrain.ops.cpu.sweeps
import pctrain.ops.cuda.dispatch  # noqa: F401
from pctrain.ops.edge_pool import edge_max
from pctrain.ops.grouping import grouped_max, plain_grouped_max
from pctrain.ops.neighbors import ball_query, farthest_point_sample, knn

__all__ = ["ball_query", "edge_max", "farthest_point_sample", "grouped_max", "knn", "plain_grouped_max"]
