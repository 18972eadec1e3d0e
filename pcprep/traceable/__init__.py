"""The preparation of a cloud and the searches as tensor code, which `torch.export` traces for any number of points.

This is one more back end of the kernels, for files that must run without pcprep. It has only operations that ONNX has
too, and no branch on a value. Importing it loads torch.
"""

from pcprep.traceable.sampling import Prepared, prepare
from pcprep.traceable.searches import ball_query, farthest_point_sample, knn

__all__ = ["Prepared", "ball_query", "farthest_point_sample", "knn", "prepare"]
