"""A per-point field from outside the packages: a second position for each point, such as where it moves to."""

import pcprep

ANCHOR = pcprep.Field("anchor", kind="position", width=3)

pcprep.register_field(ANCHOR)
