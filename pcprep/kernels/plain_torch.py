"""FPS and ball query in ordinary torch operations, for MPS and for CUDA without Triton."""

import torch

_PAIRS_AT_ONCE = 2**23  # Of a centre and a point. This bounds ball query's temporaries.


def sample_clouds(clouds: torch.Tensor, counts: torch.Tensor, picks: torch.Tensor, start: int) -> None:
    """Write the first `min(counts[b], npoint)` of `picks[b]`, for clouds (B, N, 3) and picks (B, npoint)."""
    padding = torch.arange(clouds.shape[1], device=clouds.device) >= counts[:, None]
    nearest = torch.full_like(clouds[..., 0], torch.inf).masked_fill(padding, -1)  # (B, N)
    pick = picks.new_full((len(clouds), 1), start)
    for done in range(picks.shape[1]):
        picks[:, done] = pick[:, 0]
        picked = clouds.gather(1, pick[..., None].expand(-1, -1, 3))  # (B, 1, 3)
        nearest = torch.fmin(nearest, _squared_distance(clouds, picked)).scatter_(1, pick, -1)
        pick = nearest.argmax(1, keepdim=True)  # The first of equals, as torch documents.


def query_clouds(clouds: torch.Tensor, centers: torch.Tensor, neighbors: torch.Tensor, limit: float) -> None:
    """Fill neighbors (B, S, nsample) for clouds (B, N, 3), centers (B, S, 3) and a squared radius `limit`."""
    batch, size, _ = clouds.shape
    ordinals = torch.arange(1, neighbors.shape[2] + 1, dtype=torch.int32, device=clouds.device)
    step = max(_PAIRS_AT_ONCE // (batch * size), 1)
    for some_centers, some_neighbors in zip(centers.split(step, 1), neighbors.split(step, 1), strict=True):
        distances = _squared_distance(clouds[:, None], some_centers[:, :, None])  # (B, step, N)
        found = (distances <= limit).cumsum(2, dtype=torch.int32)
        # A ball's k-th point is where its running count reaches k; N if it never does.
        inside = torch.searchsorted(found, ordinals.expand_as(some_neighbors).contiguous())
        padding = distances.clamp(min=limit).argmin(2, keepdim=True)  # The first inside, or else the nearest.
        some_neighbors.copy_(torch.where(inside < size, inside, padding))


def _squared_distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Each operation is a kernel of its own, so none is fused or reordered, and autocast touches none."""
    difference = a - b
    xx, yy, zz = (difference * difference).unbind(-1)
    return (xx + yy) + zz
