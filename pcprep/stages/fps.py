"""Resampled points -> their farthest point sample, stored in the order picked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from pcprep.errors import InputError
from pcprep.fields import POINTS
from pcprep.parameters import MAX_SAMPLE_POINTS
from pcprep.progress import counted
from pcprep.settings import setting
from pcprep.stage import Context, Stage
from pcprep.stages.resample import Resample

if TYPE_CHECKING:
    import numpy as np

    from pcprep.items import Items


@dataclass(frozen=True)
class Fps(Stage):
    """Pick points by exact farthest point sampling."""

    name = "fps"
    prefix = "fps"
    parent = Resample
    example = "--npoint 1024 --device cuda"
    takes_device = True

    npoint: int = setting(1024, "Points to pick from each shape.", minimum=1, maximum=MAX_SAMPLE_POINTS)

    @classmethod
    def apply_each(cls, variants: Sequence[Self], items: "Items", context: Context) -> list["Items"]:
        """Pick once for all sizes, since a smaller sample is a prefix of a larger one."""
        from pcprep.kernels.fps import farthest_point_sample
        from pcprep.kernels.streams import pick_on_device

        points = items.stacked(POINTS.name)
        npoint = min(points.shape[1], max(one.npoint for one in variants))
        if context.device == "cpu":
            picks = farthest_point_sample(points, npoint, counts=items.counts, jobs=1, check_finite=False)
        else:
            picks = pick_on_device(points, items.counts, npoint, context.device)
        return [variant._prefixes(items, picks) for variant in variants]

    def _prefixes(self, items: "Items", picks: "np.ndarray") -> "Items":
        counts = items.counts.clip(max=self.npoint).tolist()
        taken = items.take([row[:count] for row, count in zip(picks, counts, strict=True)], npoint=self.npoint)
        return replace(taken, notes={"short": sum(count < self.npoint for count in counts)})

    def require_enough(self, points: int, whose: str) -> None:
        if self.npoint > points:
            raise InputError(
                f"{self.npoint:,} points cannot be picked: {whose} has {points:,}. "
                "Lower --npoint or, if the source has more to give, raise --points"
            )

    def remarks(self, notes: Mapping[str, int]) -> list[str]:
        short = notes.get("short", 0)
        return [f"{counted(short, 'short cloud')} of under {self.npoint:,} points"] if short else []
