"""A minimal trainer for point and voxel models, on the shards that pcprep writes.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that `--help` loads nothing heavy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
