"""Run an exported file on each cloud of an .npz, as a service would: onnx_job.py MODEL CLOUDS OUT [CATEGORY...]."""

import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime

assert not find_spec("torch"), f"{sys.executable} has torch. Give the Python of an environment with onnxruntime alone"
model, clouds, out, *categories = sys.argv[1:]
session, feeds = onnxruntime.InferenceSession(model), [{"points": points} for points in np.load(clouds).values()]
for feed, category in zip(feeds, categories, strict=False):
    feed["category"] = np.array(int(category))
np.savez(out, *(session.run(None, feed)[0] for feed in feeds))
