"""A run as one ONNX or .pt2 file, from raw points to probabilities, which needs neither pcprep nor pctrain."""
