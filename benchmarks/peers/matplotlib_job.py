"""A mesh, its FPS sample and its voxels in one picture, as it is usually done: MESH GRID OUT."""

import sys

import fpsample
import numpy as np
import trimesh
from matplotlib.figure import Figure

mesh, grid = trimesh.load(sys.argv[1], process=False), int(sys.argv[2])
points = mesh.sample(10_000)
center = points.mean(0)
scale = np.linalg.norm(points - center, axis=1).max()
points, vertices = (points - center) / scale, (mesh.vertices - center) / scale
sample = points[fpsample.bucket_fps_kdline_sampling(points, 1024, h=5)]
occupied = np.histogramdd(points, grid, [(-1, 1)] * 3)[0] > 0

figure = Figure(figsize=(12.6, 5.5), dpi=100)
panels = figure.subplots(1, 3, subplot_kw={"projection": "3d"})
panels[0].plot_trisurf(*vertices.T, triangles=mesh.faces)
panels[1].scatter(*sample.T)
panels[2].voxels(*np.indices((grid + 1,) * 3) * 2 / grid - 1, occupied)
for panel, title in zip(panels, ("source", "FPS", "voxels"), strict=True):
    panel.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1), title=title, aspect="equal")
    panel.set_axis_off()
figure.savefig(sys.argv[3])
