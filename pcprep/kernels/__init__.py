"""Pure functions of arrays: sampling, farthest point sampling, ball query and voxels."""
