"""From shards to batches: the order, the arrays in memory, and augmentation."""
