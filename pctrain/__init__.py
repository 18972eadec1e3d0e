"""A minimal trainer for point and voxel models, on the shards that pcprep writes."""
