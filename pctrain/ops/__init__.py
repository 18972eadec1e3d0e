"""The point models' operations. Importing this registers them with torch, as `torch.ops.pctrain.*`.

So `torch.compile` and `torch.export` can trace a model, and `torch.export.load` can open a saved one.
"""

import pctrain.ops.cpu.sweeps  # noqa: F401  It registers the CPU's kernels.
from pctrain.ops.grouping import grouped_max, plain_grouped_max
from pctrain.ops.neighbors import ball_query, farthest_point_sample

__all__ = ["ball_query", "farthest_point_sample", "grouped_max", "plain_grouped_max"]
