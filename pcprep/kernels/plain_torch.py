"""FPS, ball query and kNN in ordinary torch operations, for MPS and for CUDA where Triton does not work."""

from collections.abc import Iterator
from itertools import pairwise

import torch

_PAIRS_AT_ONCE = 2**23  # Of a point and a pick or a centre. This bounds the temporaries, to about 300 MB.


def sample_clouds(clouds: torch.Tensor, counts: torch.Tensor, picks: torch.Tensor, start: int) -> None:
    """Write the first `min(counts[b], npoint)` of `picks[b]`, for clouds (B, N, 3) and picks (B, npoint)."""
    for part in _parts(len(clouds), clouds.shape[1]):
        planes = _planes(clouds[part])  # (3, b, N)
        padding = _is_padding(counts[part], clouds.shape[1])
        nearest = torch.full_like(planes[0], torch.inf).masked_fill_(padding, -1)  # (b, N)
        picked = picks.new_full((picks.shape[1], len(nearest), 1), start)  # (npoint, b, 1)
        for last, coming in pairwise(picked):
            distances = _squared_distance(planes, planes.gather(2, last.expand(3, -1, -1)))
            torch.fmin(nearest, distances, out=nearest).scatter_(1, last, -1)
            torch.argmax(nearest, 1, keepdim=True, out=coming)  # The first of equals, as torch documents.
        picks[part] = picked[..., 0].T


def query_clouds(
    clouds: torch.Tensor, counts: torch.Tensor, centers: torch.Tensor, neighbors: torch.Tensor, limit: float
) -> None:
    """Fill neighbors (B, S, nsample) for clouds (B, N, 3), counts (B,), centers (B, S, 3) and radius**2 `limit`."""
    (batch, balls, nsample), size = neighbors.shape, clouds.shape[1]
    ordinals = torch.arange(1, nsample + 1, dtype=torch.int32, device=clouds.device)
    for part in _parts(batch, balls * size):
        planes = _planes(clouds[part])[:, :, None]  # (3, b, 1, N)
        is_padding = _is_padding(counts[part], size)[:, None]
        for some in _parts(balls, size):
            distances = _squared_distance(planes, _planes(centers[part, some])[..., None])  # (b, s, N)
            distances.masked_fill_(is_padding, torch.inf)
            found = (distances <= limit).cumsum(2, dtype=torch.int32)
            # A ball's k-th point is where its running count reaches k; N if it never does.
            inside = torch.searchsorted(found, ordinals.expand(*found.shape[:2], -1).contiguous())
            padding = distances.clamp_(min=limit).argmin(2, keepdim=True)  # The first inside, or else the nearest.
            neighbors[part, some] = torch.where(inside < counts[part, None, None], inside, padding)


def find_neighbors(clouds: torch.Tensor, counts: torch.Tensor, queries: torch.Tensor, neighbors: torch.Tensor) -> None:
    """Fill neighbors (B, S, k) for clouds (B, N, C), counts (B,) and queries (B, S, C)."""
    size, k = clouds.shape[1], neighbors.shape[2]
    index = torch.arange(size, device=clouds.device)
    for part, some, distances in distance_tables(clouds, queries):
        is_padding = _is_padding(counts[part], size)[:, None]  # (b, 1, N)
        # Non-negative floats order like their bits. With the index below those, `topk` meets no tie.
        bits = distances.view(torch.int32).masked_fill_(is_padding, 2**31 - 1)
        nearest = bits.long().mul_(2**32).add_(index).topk(k, largest=False).indices
        neighbors[part, some] = torch.where(is_padding[..., :k], nearest[..., :1], nearest)


def distance_tables(clouds: torch.Tensor, queries: torch.Tensor) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Yield some whole clouds or some of one cloud's queries, with their (b, s, N) squared distances."""
    (batch, length, _), size = queries.shape, clouds.shape[1]
    for part in _parts(batch, length * size):
        for some in _parts(length, size):
            yield part, some, _all_distances(clouds[part], queries[part, some])


def _all_distances(clouds: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """(B, N, C) and (B, S, C) -> (B, S, N) squared distances, by products unless C is 3."""
    if clouds.shape[2] == 3:
        return _squared_distance(_planes(clouds)[:, :, None], _planes(queries)[..., None])
    norms = queries.square().sum(2)[:, :, None] + clouds.square().sum(2)[:, None]
    return norms.baddbmm_(queries, clouds.mT, alpha=-2).clamp_(min=0)  # Autocast leaves what is done in place alone.


def _is_padding(counts: torch.Tensor, size: int) -> torch.Tensor:
    """(B,) -> (B, size) booleans."""
    return torch.arange(size, device=counts.device) >= counts[:, None]


def _parts(count: int, pairs_each: int) -> list[slice]:
    step = max(_PAIRS_AT_ONCE // pairs_each, 1)
    return [slice(first, first + step) for first in range(0, count, step)]


def _planes(points: torch.Tensor) -> torch.Tensor:
    """(B, N, 3) -> (3, B, N), so that every later operation reads memory in order."""
    return points.permute(2, 0, 1).contiguous()


def _squared_distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """For x, y and z along the first axis. Each operation is a kernel of its own, so none is fused or reordered, and
    autocast touches none."""
    difference = a - b
    xx, yy, zz = difference.mul_(difference)
    return (xx + yy).add_(zz)
