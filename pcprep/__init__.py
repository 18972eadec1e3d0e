"""Prepare 3D shapes for training: resample, farthest point sampling, voxels and cached shards.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that `--help` loads nothing heavy.
"""

import lazy_loader

__version__ = "0.5.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
