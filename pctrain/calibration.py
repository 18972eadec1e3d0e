"""How far to trust a classifier's answer: a temperature for its logits, and the novelty of a shape.

All that a `Calibration` computes is plain tensor code, so it can be exported with the model.
"""

from typing import Self

import torch
from torch import Tensor, nn

from pcprep import DamagedError
from pctrain.checkpoint import read_tensors, serialize
from pctrain.data.tables import Batch
from pctrain.ops import knn
from pctrain.run import CALIBRATION, Run

NEAREST_REFERENCES = 4
_PATCHES, _PATCH_POINTS = 64, 12
_FAR_AWAY, _TINY = 1e6, 1e-24


class Calibration(nn.Module):
    """What was measured of a classifier after its training. A measure that the model does not allow has no limit.

    Args:
        temperature: It divides the logits before the softmax.
        references: (R, D), the embeddings of some training shapes, scaled to unit length.
        distance_limit: The `distance` to those that few shapes of the known classes exceed.
        bulk_limit: The same for `bulk`.
    """

    temperature: Tensor
    references: Tensor | None
    distance_limit: Tensor | None
    bulk_limit: Tensor | None

    def __init__(
        self,
        temperature: Tensor,
        references: Tensor | None = None,
        distance_limit: Tensor | None = None,
        bulk_limit: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("temperature", temperature)
        self.register_buffer("references", None if references is None else references.float())
        self.register_buffer("distance_limit", distance_limit)
        self.register_buffer("bulk_limit", bulk_limit)

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """Return a run's calibration, if it has one."""
        if not (path := run.folder / CALIBRATION).exists():
            return None
        try:
            return cls(**read_tensors(path)[0])
        except TypeError:
            raise DamagedError(f"{path} is damaged (it holds other tensors than a calibration's)") from None

    def save(self, run: Run) -> None:
        halved = {} if self.references is None else {"references": self.references.half()}
        run.write(CALIBRATION, serialize(self.state_dict() | halved))

    @property
    def knows_novelty(self) -> bool:
        return self.distance_limit is not None or self.bulk_limit is not None

    def novelty(self, embeddings: Tensor | None, batch: Batch) -> Tensor:
        """Return (B,): the larger of a shape's two measures, each over its limit. Above 1, the shape is novel."""
        ratios = []
        if self.references is not None and self.distance_limit is not None and embeddings is not None:
            ratios.append(distance(unit(embeddings) @ self.references.T) / self.distance_limit)
        if self.bulk_limit is not None:
            ratios.append(bulk(batch["points"], batch.get("count")) / self.bulk_limit)
        return torch.stack(ratios).amax(0)


def unit(embeddings: Tensor) -> Tensor:
    return embeddings * embeddings.square().sum(1, keepdim=True).clamp(min=_TINY).rsqrt()


def distance(cosines: Tensor) -> Tensor:
    """(B, R) cosines to the references -> (B,), the mean cosine distance to the nearest few."""
    return (1 - cosines.topk(NEAREST_REFERENCES).values.mean(1)).clamp(min=0)


def bulk(points: Tensor, count: Tensor | None = None) -> Tensor:
    """Return (B,): how far clouds fill a volume, from 0 for a smooth surface to about 0.77 for noise.

    A classifier has seen only surfaces, and takes noise for a plant or a bookshelf, so this is measured on the points.
    It is the mean, over small patches, of `det(C) / (trace(C) / 3) ** 3` for the patch's covariance C: the product of
    its three variances over the cube of their mean, which no scale or rotation changes.

    Args:
        points: (B, N, 3).
        count: (B,), how many of each cloud's points come before its padding.
    """
    clouds, length, device = torch.arange(len(points), device=points.device)[:, None], points.shape[1], points.device
    count = torch.full_like(clouds, length) if count is None else count.long().clamp(max=length).view(-1, 1)
    points = points.float().where((torch.arange(length, device=device) < count)[..., None], _FAR_AWAY)
    centers = points[clouds, torch.arange(_PATCHES, device=device) * count // _PATCHES]  # (B, S, 3)
    patches = points[clouds[..., None], knn(points, centers, min(_PATCH_POINTS, length))]  # (B, S, K, 3)
    patches = patches - patches.mean(2, keepdim=True)
    traces = patches.square().sum((2, 3), keepdim=True).clamp(min=_TINY)
    first, second, third = (patches.mT @ patches / traces).unbind(2)  # The rows of each C / trace(C).
    return 27 * (torch.linalg.cross(first, second) * third).sum(2).mean(1)
