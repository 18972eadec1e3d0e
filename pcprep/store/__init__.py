"""The cache on disk: manifests, checksums, and shards in zarr or HDF5."""
