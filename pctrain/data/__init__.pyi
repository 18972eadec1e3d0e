from .loader import batches_of as batches_of
from .pyg import PygDataset as PygDataset
