"""A sphere and a torus, whose normals and volumes are known."""

import numpy as np

SPHERE, TORUS = (0.0, 0.9), (0.65, 0.3)  # The radii of the ring and of the tube.


def on_surface(radii, around, across):
    """The points and outward normals at these angles around Z and across the tube."""
    ring, tube = radii
    spoke = np.stack([np.cos(around), np.sin(around), np.zeros_like(around)], -1)
    normals = spoke * np.cos(across)[..., None] + np.sin(across)[..., None] * [0, 0, 1]
    return ring * spoke + tube * normals, normals


def round_cloud(radii, count):
    around, across = np.random.default_rng(0).uniform(-np.pi, np.pi, (2, count))
    return on_surface(radii, around, across if radii[0] else np.arcsin(across / np.pi))


def round_mesh(radii, steps=96):
    limit = np.pi if radii[0] else np.pi / 2
    angles = np.meshgrid(np.linspace(-np.pi, np.pi, steps), np.linspace(-limit, limit, steps))
    number = np.arange(steps * steps).reshape(steps, steps)
    quads = np.stack([number[:-1, :-1], number[:-1, 1:], number[1:, 1:], number[1:, :-1]], -1).reshape(-1, 4)
    return on_surface(radii, *angles)[0].reshape(-1, 3), np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])


def volume_of(radii):
    ring, tube = radii
    return 2 * np.pi**2 * ring * tube**2 if ring else 4 / 3 * np.pi * tube**3


def depth_in(radii, points):
    """The distance to the surface, positive inside."""
    ring, tube = radii
    return tube - np.hypot(np.hypot(points[..., 0], points[..., 1]) - ring, points[..., 2])
