"""Synthetic LAS and LAZ surveys."""

from pathlib import Path

import laspy
import numpy as np

FAR = np.array([770_500.0, 6_277_500.0, 40.0])
DEGREES = 'GEOGCS["NAD83",UNIT["degree",0.0174532925199433]]'
METRES = f'PROJCS["UTM",{DEGREES},UNIT["metre",1,AUTHORITY["EPSG","9001"]]]'
FEET = f'PROJCS["Oregon",{DEGREES},UNIT["foot",0.3048]]'


def survey(count=3000, size=(150, 90, 3), seed=0, point_format=7, version=None):
    """Return distinct points at whole decimetres, so that many lie on the borders of cells."""
    random, shape = np.random.default_rng(seed), [10 * side for side in size]
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets = np.full(3, 0.01), FAR
    made = laspy.LasData(header)
    made.X, made.Y, made.Z = 10 * np.array(np.unravel_index(random.choice(np.prod(shape), count, False), shape))
    made.classification = random.choice([2, 5, 6], count)
    made.intensity, made.return_number = random.integers(0, 4096, count), random.integers(1, 4, count)
    made.synthetic, made.user_data = random.random(count) < 0.5, random.integers(0, 256, count)
    if "red" in made.point_format.dimension_names:
        made.red, made.green, made.blue = random.integers(0, 65536, (3, count))
    return made


def with_wkt(made, text):
    made.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(text))
    return made


def save(made, path):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    made.write(path)
    return path
