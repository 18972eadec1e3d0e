"""The CPU's kernels for the grouped maximum and for sparse convolution, which work on cache-sized tiles of rows."""
