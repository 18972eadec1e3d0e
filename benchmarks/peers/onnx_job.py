"""Run an exported file on each cloud of an .npz, as a service would: onnx_job.py MODEL CLOUDS OUT."""

import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime

assert not find_spec("torch"), f"{sys.executable} has torch. Give the Python of an environment with onnxruntime alone"
model, clouds, out = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
np.savez(out, *(session.run(None, {"points": points})[0] for points in np.load(clouds).values()))
