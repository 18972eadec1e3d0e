"""From shards to batches: the order, the arrays in memory, and augmentation.

The names in `__init__.pyi` are imported on first use, since `--help` loads `settings` from here.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
