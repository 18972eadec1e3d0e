"""Running stages over a dataset: planning, threads or a cluster, publishing, and looking after the outputs."""
