"""The `pcprep` command: options in, one library call, text out."""
