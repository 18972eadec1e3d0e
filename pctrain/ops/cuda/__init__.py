"""The operators on CUDA: Triton kernels, and the choice between those and the plain forms."""
