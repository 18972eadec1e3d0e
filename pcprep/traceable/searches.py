"""FPS, kNN and ball query for one cloud of float32. The kernels of the same names state the rules that they follow."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pcprep.traceable.flow import length, repeat

_CANDIDATES = 32
_SPARE_NEIGHBORS = 4
_FEWEST_QUERIES, _MOST_ROUNDS = 256, 256
_FAR = 1e30
_TIE = 2.0**-52  # Times an index below 2**28, this is less than a step of float32.


def farthest_point_sample(points: Tensor, npoint: int) -> Tensor:
    """(N, 3) -> (npoint,) indices. A cloud of fewer points gives them all, and then the same again.

    Starting an operation takes a runtime longer than a small cloud does, so each round makes many picks: about 20.
    """
    planes = functional.pad(points.T, (0, _CANDIDATES))
    nearest = functional.pad(torch.full_like(points[:, 0], _FAR), (0, _CANDIDATES), value=-1)
    tie_breakers = 1 - torch.arange(nearest.shape[0]).double() * _TIE
    wanted = length(points).clamp(max=npoint)
    state = wanted > 0, nearest, torch.zeros(1 + npoint + _CANDIDATES, dtype=torch.int64), torch.zeros_like(wanted)
    picks = repeat(_pick_some, state, planes, tie_breakers, wanted)[2]
    return picks.index_select(0, 1 + torch.arange(npoint) % wanted)


def _pick_some(
    _: Tensor, nearest: Tensor, picks: Tensor, done: Tensor, planes: Tensor, tie_breakers: Tensor, wanted: Tensor
) -> tuple[Tensor, ...]:
    """Pick those of the farthest points that FPS is sure to pick next, one after another.

    A candidate is clear if no farther one would lower its distance. It is sure if the unclear ones before it fall
    behind it once the clear ones have lowered them. `nearest` is -1 for a picked point. `picks[0]` takes the unsure.
    """
    candidates, slots = _keys(nearest, tie_breakers).topk(_CANDIDATES).indices, torch.arange(_CANDIDATES)
    distances = nearest.index_select(0, candidates)
    to_all = _squared_distances(planes[:, None], planes.index_select(1, candidates)[:, :, None])  # (candidates, N)
    is_farther = slots[:, None] > slots
    to_farther = to_all.index_select(1, candidates).where(is_farther, _FAR)
    is_clear = to_farther.amin(1) >= distances
    lowered = to_farther.where(is_clear, _FAR).amin(1).minimum(distances)
    rivals = lowered.where(is_farther & ~is_clear, -1).amax(1)
    is_sure = (is_clear & (distances > rivals)) | (slots == 0)  # Even among NaN, a round makes a pick.
    sure = slots.where(is_sure, 0)  # The first stands in for the others.
    # onnxruntime reduces a middle axis five times as fast as the first.
    halves = to_all.index_select(0, sure).view(2, _CANDIDATES // 2, -1).amin(1)
    nearest = nearest.minimum(halves[0]).minimum(halves[1]).scatter(0, candidates.index_select(0, sure), -1)
    picks = picks.scatter(0, (done + is_sure.cumsum(0)).where(is_sure, 0), candidates)
    done = done + is_sure.sum()
    return done < wanted, nearest, picks, done


def knn(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """(N, C) and (S, C) -> (S, k) indices. Where S is left open, queries go in rounds, which keeps memory linear."""
    size = queries.shape[0]
    if isinstance(size, int):
        return _knn(points, queries, k)
    steps, last = torch.arange(size // _MOST_ROUNDS + _FEWEST_QUERIES), length(queries) - 1
    state = last >= 0, torch.zeros(size, k, dtype=torch.int64), torch.zeros_like(last)
    return repeat(partial(_knn_of_some, k=k), state, points, queries, steps, last)[1]


def _knn_of_some(
    _: Tensor, found: Tensor, first: Tensor, points: Tensor, queries: Tensor, steps: Tensor, last: Tensor, *, k: int
) -> tuple[Tensor, ...]:
    rows = (first + steps).minimum(last)
    found = found.scatter(0, rows[:, None].expand(-1, k), _knn(points, queries.index_select(0, rows), k))
    first = rows.amax(0) + 1
    return first <= last, found, first


def _knn(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """Return `knn` by one product, `|p|^2 - 2 p.q`. For positions that is a shortlist, which exact distances order."""
    first = points[0]
    local = points - first
    ranks = torch.addmm((local * local).sum(1), queries - first, local.T, alpha=-2)  # (S, N)
    if points.shape[1] != 3:
        return ranks.topk(k, largest=False).indices
    shortlist = ranks.topk(min(k + _SPARE_NEIGHBORS, len(points)), largest=False).indices
    distances = _squared_distances(functional.embedding(shortlist, points).permute(2, 0, 1), queries.T[:, :, None])
    return shortlist.gather(1, _keys(distances, 1 + shortlist.double() * _TIE).topk(k, largest=False).indices)


def ball_query(points: Tensor, centers: Tensor, radius: float, nsample: int) -> Tensor:
    """(N, 3) and (S, 3) -> (S, nsample) indices."""
    size = len(points)
    distances = _squared_distances(points.T[:, None], centers.T[:, :, None])  # (S, N)
    places = torch.arange(size) + size * (distances > radius**2).float()  # Those outside come last.
    inside = functional.pad(places, (0, max(nsample - size, 0)), value=size).topk(nsample, largest=False).values
    padding = distances.clamp(min=radius**2).argmin(1, keepdim=True)  # The first inside, or else the nearest.
    return inside.long().where(inside < size, padding)


def _squared_distances(planes: Tensor, others: Tensor) -> Tensor:
    """Return `(dx*dx + dy*dy) + dz*dz`, for x, y and z along the first axis. The other axes are broadcast."""
    x, y, z = (planes[axis] - others[axis] for axis in range(3))
    return x * x + y * y + z * z


def _keys(distances: Tensor, tie_breakers: Tensor) -> Tensor:
    """Return float64 in the order of float32 distances, with no two equal. Torch's `topk` has no rule for ties."""
    return (distances.double() + 2**-126) * tie_breakers
