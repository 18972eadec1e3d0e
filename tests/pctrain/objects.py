"""Synthetic clouds whose points have parts, for the tests of segmentation."""

import numpy as np

import pcprep

PARTS = {"ball": [6], "post": [0, 1], "slab": [2, 3, 5]}  # No point has the number 4.
EXTENTS = {"ball": (1, 1, 1), "post": (0.1, 0.1, 1), "slab": (1, 0.7, 0.05)}
SIZES = {"train": 12, "val": 2, "test": 4}


def cloud(category, seed):
    """Of 40 to 200 points, of which some are unlabelled. Every other slab lacks the part 5."""
    random = np.random.default_rng(seed)
    points = random.uniform(-1, 1, (random.integers(40, 200), 3))
    x, _, z = points.T
    by_category = {"ball": 6 + 0 * x, "post": z > 0, "slab": np.where((x > 0.7) & (seed % 2 == 0), 5, 2 + (x > 0))}
    segment = np.where(random.random(len(x)) < 0.1, -1, by_category[category]).astype(np.int32)
    return pcprep.Shape(points * EXTENTS[category] * 3 + 10, attributes={"segment": segment})


def prepare_objects(home, sizes=SIZES):
    """Write `objects/<category>/<split>/<category><number>.ply`, and return their output in `cache`."""
    listed = [(category, split) for category in PARTS for split, size in sizes.items() for _ in range(size)]
    for seed, (category, split) in enumerate(listed):
        (folder := home / "objects" / category / split).mkdir(parents=True, exist_ok=True)
        pcprep.write(folder / f"{category}{seed}.ply", cloud(category, seed))
    return pcprep.import_dataset(home / "objects", cache=home / "cache").fps(64)
