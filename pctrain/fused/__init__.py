"""The CPU kernel of `PooledMLP`: group, shared MLP and max-pool, a cache-sized tile of rows at a time."""
