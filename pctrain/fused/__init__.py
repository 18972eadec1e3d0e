"""The CPU kernels of `PooledMLP` and of sparse convolution, which work a cache-sized tile of rows at a time."""
