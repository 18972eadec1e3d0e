"""Which shapes a dataset has: the catalogue, downloading, layouts and the demo set."""
