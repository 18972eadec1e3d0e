"""The sweeps that have matrix products, in Triton. `pctrain.ops.sweeps` says what each one takes and returns.

A tile of activations `A`, or of the product's gradient `G`, is made in registers each time that a product needs it,
so only a hidden layer's rows and their gradient ever reach memory. Four kernels do all the work:

    multiply         A @ weight.T, stored, and its moments
    multiply_pool    A @ weight.T, pooled
    outer_products   G.T @ A, which is the weight's gradient, or A.T @ A
    pass_back        G @ weight, taken back through the ReLU and the affine map

`list_edges` gives every edge a row on a GPU, so group g has the `k` rows from `g * k` on, and each counts once.
Sizes are arguments, not constants, so that layers share compiled kernels. Programs store their own sums, which are
added in a fixed order. Only the gradients of the first layer's terms are added atomically.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pctrain.ops import sweeps
from pctrain.ops.sweeps import Tensors


class Tile(NamedTuple):
    """How much of a product a program holds at once, and Triton's options for it."""

    rows: int
    outputs: int
    channels: int
    warps: int
    stages: int


TILES = {
    ("multiply", torch.bfloat16): Tile(128, 64, 32, 4, 1),
    ("multiply_pool", torch.bfloat16): Tile(64, 128, 64, 4, 1),
    ("outer_products", torch.bfloat16): Tile(32, 128, 64, 4, 3),
    ("pass_back", torch.bfloat16): Tile(64, 64, 64, 4, 1),
    # IEEE products have no tensor cores, and their operands take more registers.
    ("multiply", torch.float32): Tile(64, 64, 16, 4, 1),
    ("multiply_pool", torch.float32): Tile(64, 64, 16, 4, 1),
    ("outer_products", torch.float32): Tile(16, 64, 64, 4, 1),
    ("pass_back", torch.float32): Tile(64, 16, 64, 4, 1),
}
OUTER_PROGRAMS = 512
"""About four to each multiprocessor of a large GPU. More would only make more partial sums to add."""
_NARROWEST = 64  # Hopper's tensor cores take so many rows of a product at once.
_LONGEST_RUN = 32
_FEWEST_SLOTS = 16
_COUNTS = ["rows", "points", "groups", "k", "span"]


def hidden_layer(
    edges: Tensors, terms: Tensors, affine: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return _Layer(edges, terms, affine, mean, weight, dtype).multiply()


def hidden_layer_backward(grad_rows: Tensor, grad_moments: Tensor, rows: Tensor, *arguments: Any) -> Tensors:
    return _Layer(*arguments).gradients(grad_rows, rows, grad_moments)


def pooled_layer(*arguments: Any) -> tuple[Tensor, ...]:
    *others, sign, groups = arguments
    layer = _Layer(*others).with_groups(groups)
    pooled, winner = layer.multiply_pool(sign)
    return pooled, *layer.total_and_gram(), winner


def pooled_layer_backward(
    grad_pooled: Tensor, grad_total: Tensor, grad_gram: Tensor, winner: Tensor, *arguments: Any
) -> Tensors:
    layer = _Layer(*arguments).with_groups(len(winner))
    symmetric = torch.add(grad_gram, grad_gram.T, out=layer.weight.new_empty(grad_gram.shape))
    return layer.gradients(grad_pooled, winner, grad_total, symmetric)


def frozen_layers(
    per_point: Tensor,
    per_center: Tensor,
    neighbors: Tensor,
    affines: Tensors,
    weights: Tensors,
    sign: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """The forward kernels of training, one after another, with nothing taken off the activations."""
    edges = sweeps.plain_list_edges(neighbors, per_point.shape[1])
    terms, (clouds, centers, _) = [per_point.flatten(0, 1), per_center.flatten(0, 1)], neighbors.shape
    for depth, (affine, weight) in enumerate(zip(affines, weights, strict=True)):
        layer = _Layer(edges, terms, affine, torch.zeros_like(affine[0]), weight, dtype)
        if depth < len(weights) - 1:
            terms = [layer.multiply()[0]]
    return layer.with_groups(clouds * centers).multiply_pool(sign)[0].unflatten(0, (clouds, centers))


class _Layer:
    """The arguments that the sweeps share, and a method to launch each kernel on them."""

    def __init__(
        self, edges: Tensors, terms: Tensors, affine: Tensor, mean: Tensor, weight: Tensor, dtype: torch.dtype
    ) -> None:
        self.point, self.terms, self.affine, self.mean = edges[0], terms, affine, mean
        self.weight, self.rows = weight.to(dtype), len(edges[0])
        self.width, self.channels = weight.shape
        self.groups = len(terms[1]) if len(terms) == 2 else 1  # Stored rows need no groups, unless they are pooled.

    def with_groups(self, groups: int) -> "_Layer":
        self.groups = groups
        return self

    def multiply(self) -> tuple[Tensor, Tensor]:
        tile = self._tile(multiply, self.width)
        tiles = triton.cdiv(self.rows, tile.rows)
        product, sums = self.weight.new_empty(self.rows, self.width), self._floats(tiles, 2, self.width)
        programs = tiles * triton.cdiv(self.width, tile.outputs)
        self._launch(multiply, programs, tile, self._run(tile), self.weight, product, sums, self.width)
        return product, sums.sum(0)

    def multiply_pool(self, sign: Tensor) -> tuple[Tensor, Tensor]:
        tile = self._tile(multiply_pool, self.width)
        slots = min(max(triton.next_power_of_2(self.rows // self.groups), _FEWEST_SLOTS), tile.rows)
        pooled, winner = self._floats(self.groups, self.width), self.point.new_empty(self.groups, self.width)
        programs = triton.cdiv(self.groups, tile.rows // slots) * triton.cdiv(self.width, tile.outputs)
        self._launch(multiply_pool, programs, tile, slots, self.weight, sign, pooled, winner, self.width)
        return pooled, winner

    def total_and_gram(self) -> tuple[Tensor, Tensor]:
        totals, grams = self._outer_products(self.channels, None, None, None)
        return totals.sum(0), grams.sum(0)

    def gradients(self, grad: Tensor, result: Tensor, grad_sums: Tensor, symmetric: Tensor | None = None) -> Tensors:
        """Those of `affine`, `weight` and `terms`. `_grad_of_product` and `pass_back` say what the arguments hold."""
        grad_weight = self._outer_products(self.width, grad, result, grad_sums)[1].sum(0)
        tile = self._tile(pass_back, self.width)
        tiles = triton.cdiv(self.rows, tile.rows)
        sums, is_stored = self._floats(tiles, 2, self.channels), len(self.terms) == 1
        grads = [term.new_empty(term.shape) if is_stored else term.new_zeros(term.shape) for term in self.terms]
        tensors = grad, result, grad_sums, symmetric, self.weight, sums, grads[0], None if is_stored else grads[1]
        programs = tiles * triton.cdiv(self.channels, tile.channels)
        self._launch(pass_back, programs, tile, self._run(tile), *tensors, self.width)
        return [sums.sum(0), grad_weight, *grads]

    def _outer_products(self, width: int, *gradient: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sums over each span of rows: `A`'s, which are set only with no `gradient`, and the outer products'."""
        tile = self._tile(outer_products, width)
        blocks = triton.cdiv(width, tile.outputs) * triton.cdiv(self.channels, tile.channels)
        span = triton.cdiv(self.rows, triton.cdiv(OUTER_PROGRAMS, blocks) * tile.rows)  # In tiles.
        spans = triton.cdiv(self.rows, span * tile.rows)
        totals, sums = self._floats(spans, self.channels), self._floats(spans, width, self.channels)
        tensors = *gradient, self.weight, totals, sums
        self._launch(outer_products, spans * blocks, tile, self._run(tile), *tensors, width, span)
        return totals, sums

    def _tile(self, kernel: Any, width: int) -> Tile:
        """The kernel's tile, cut down for a narrow layer."""
        tile = TILES[kernel.__name__, self.weight.dtype]
        outputs, channels = (max(triton.next_power_of_2(size), _NARROWEST) for size in (width, self.channels))
        return tile._replace(outputs=min(tile.outputs, outputs), channels=min(tile.channels, channels))

    def _run(self, tile: Tile) -> int:
        """A number of consecutive rows that never straddle groups, so what belongs to a group is read once for all."""
        return math.gcd(self.rows // self.groups, tile.rows, _LONGEST_RUN)

    def _floats(self, *shape: int) -> Tensor:
        return self.point.new_empty(shape, dtype=torch.float32)

    def _launch(self, kernel: Any, programs: int, tile: Tile, run: int, *others: Any) -> None:
        """Run the kernel on the layer's GPU. The tensors that it writes must be contiguous."""
        values, anchors = self.terms[0], self.terms[1] if len(self.terms) == 2 else None
        counts = self.rows, len(values), self.groups, self.rows // self.groups, self.channels
        arguments = self.point, values, anchors, self.affine, self.mean, *counts, *others
        contiguous = (one.contiguous() if isinstance(one, Tensor) else one for one in arguments)
        sizes = {"ROWS": tile.rows, "OUTPUTS": tile.outputs, "CHANNELS": tile.channels, "RUN": run}
        with torch.cuda.device_of(values):
            kernel[(programs,)](*contiguous, **sizes, num_warps=tile.warps, num_stages=tile.stages)


@triton.jit
def _block(matrix, row, rows, column, columns):
    """Pointers to these rows and columns of a contiguous matrix, and which of them are inside it."""
    is_inside = ((row >= 0) & (row < rows))[:, None] & (column < columns)[None, :]
    return matrix + row.to(tl.int64)[:, None] * columns + column[None, :], is_inside


@triton.jit
def _load(matrix, row, rows, column, columns):
    """These rows and columns of a matrix, with zeros outside it."""
    pointers, is_inside = _block(matrix, row, rows, column, columns)
    return tl.load(pointers, is_inside, other=0)


@triton.jit
def _store(matrix, row, rows, column, columns, block):
    pointers, is_inside = _block(matrix, row, rows, column, columns)
    tl.store(pointers, block, is_inside)


@triton.jit
def _add_atomically(matrix, row, rows, column, columns, block):
    pointers, is_inside = _block(matrix, row, rows, column, columns)
    tl.atomic_add(pointers, block, is_inside, sem="relaxed")


@triton.jit
def _vector(vector, column, columns):
    """These entries of a vector, as one row."""
    return tl.load(vector + column, column < columns, other=0)[None, :]


@triton.jit
def _split(size, BLOCK: tl.constexpr):
    """This program's tile of rows, and its block of `size` columns. Neighboring programs share rows, in the cache."""
    across = tl.cdiv(size, BLOCK)
    return tl.program_id(0) // across, tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _rows_and_groups(tile, k, ROWS: tl.constexpr, RUN: tl.constexpr):
    """The indices of a tile's rows, and the group of each run of them."""
    return tile * ROWS + tl.arange(0, ROWS), (tile * ROWS + tl.arange(0, ROWS // RUN) * RUN) // k


@triton.jit
def _repeat(block, ROWS: tl.constexpr):
    """One row for each run -> one for each of the run's rows."""
    runs: tl.constexpr = block.shape[0]
    columns: tl.constexpr = block.shape[1]
    return tl.reshape(tl.broadcast_to(block[:, None, :], (runs, ROWS // runs, columns)), (ROWS, columns))


@triton.jit
def _values(layer, anchors, row, group, channel):
    """A tile of the layer's rows before batch norm, in float32. A point that is out of range reads NaN."""
    point, values, _, _, rows, points, groups, channels = layer
    if anchors is None:
        tile = _load(values, row, rows, channel, channels).to(tl.float32)
    else:
        index = tl.load(point + row, row < rows, other=-1)
        tile = _load(values, index, points, channel, channels)
        tile -= _repeat(_load(anchors, group, groups, channel, channels), row.shape[0])
        tile += tl.where((row < rows) & ((index < 0) | (index >= points)), float("nan"), 0.0)[:, None]
    return tile


@triton.jit
def _activations(layer, anchors, row, group, channel, dtype: tl.constexpr):
    """A tile of `A`, with zeros outside it."""
    _, _, affine, mean, rows, _, _, channels = layer
    scale, shift = _vector(affine, channel, channels), _vector(affine + channels, channel, channels)
    normalized = _values(layer, anchors, row, group, channel) * scale + shift
    tile = tl.maximum(normalized, 0.0, propagate_nan=tl.PropagateNan.ALL) - _vector(mean, channel, channels)
    return tl.where((row < rows)[:, None], tile, 0.0).to(dtype)


@triton.jit
def _product(layer, anchors, row, group, weight, output, width, STEP: tl.constexpr):
    """A tile of `weight @ A.T`. Rows lie across it, so tensor cores leave a channel's rows within one warp."""
    channels = layer[7]
    product = tl.zeros((output.shape[0], row.shape[0]), tl.float32)
    for first in range(0, channels, STEP):
        channel = first + tl.arange(0, STEP)
        tile = _activations(layer, anchors, row, group, channel, weight.dtype.element_ty)
        matrix = _load(weight, output, width, channel, channels)
        product = tl.dot(matrix, tl.trans(tile), product, input_precision="ieee")
    return product


@triton.jit
def _grad_of_product(grad, result, grad_sums, row, rows, group, groups, output, width, dtype: tl.constexpr):
    """A tile of `G`, with zeros outside it.

    A pooled layer's `result` is `winner`, and `grad` goes to those rows alone. A hidden layer's is its rows, which
    get `grad`, and what reaches them through their moments, whose gradient is `grad_sums`.
    """
    if result.dtype.element_ty == tl.int32:
        wins = _repeat(_load(result, group, groups, output, width), row.shape[0]) == row[:, None]
        tile = tl.where(wins, _repeat(_load(grad, group, groups, output, width), row.shape[0]), 0.0)
    else:
        intercept, slope = _vector(grad_sums, output, width), 2 * _vector(grad_sums + width, output, width)
        tile = _load(result, row, rows, output, width).to(tl.float32) * slope + intercept
        tile = tl.where((row < rows)[:, None], tile + _load(grad, row, rows, output, width).to(tl.float32), 0.0)
    return tile.to(dtype)


@triton.jit
def _store_sums(sums, tile, column, columns, first, second):
    """Store a tile's two vectors of sums in (tiles, 2, columns)."""
    own = sums + tile.to(tl.int64) * 2 * columns + column
    tl.store(own, first, column < columns)
    tl.store(own + columns, second, column < columns)


# fmt: off
@triton.jit(do_not_specialize=_COUNTS)
def multiply(
    point, values, anchors, affine, mean, rows, points, groups, k, channels,
    weight, product, sums, width,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, CHANNELS: tl.constexpr, RUN: tl.constexpr,
):
    """The moments are those of the rows as they are stored, rounded."""
    layer = point, values, affine, mean, rows, points, groups, channels
    tile, output = _split(width, OUTPUTS)
    row, group = _rows_and_groups(tile, k, ROWS, RUN)
    rounded = _product(layer, anchors, row, group, weight, output, width, CHANNELS).to(product.dtype.element_ty)
    _store(product, row, rows, output, width, tl.trans(rounded))
    value = rounded.to(tl.float32)
    _store_sums(sums, tile, output, width, tl.sum(value, 1), tl.sum(value * value, 1))


@triton.jit(do_not_specialize=_COUNTS)
def multiply_pool(
    point, values, anchors, affine, mean, rows, points, groups, k, channels,
    weight, sign, pooled, winner, width,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, CHANNELS: tl.constexpr, RUN: tl.constexpr,
):
    """A program takes whole groups, RUN slots of each at a time. Slots past a group's end reread its last row.

    Those cannot win. A product that is not finite gets an infinite key, so it wins, and its group is made NaN.
    """
    GROUPS: tl.constexpr = ROWS // RUN
    layer = point, values, affine, mean, rows, points, groups, channels
    tile, output = _split(width, OUTPUTS)
    group, place = tile * GROUPS + tl.arange(0, GROUPS), tl.arange(0, ROWS)
    signs = tl.load(sign + output, output < width, other=0)
    flip, rivals = tl.where(signs < 0, -1.0, 1.0), tl.where(signs == 0, 1, k)

    highest, holder = tl.full((OUTPUTS, GROUPS), -float("inf"), tl.float32), tl.zeros((OUTPUTS, GROUPS), tl.int32)
    for first in range(0, k, RUN):
        row = (tile * GROUPS + place // RUN) * k + tl.minimum(first + place % RUN, k - 1)
        product = _product(layer, anchors, row, group, weight, output, width, CHANNELS)
        key = tl.where((first + place % RUN)[None, :] < rivals[:, None], product * flip[:, None], -float("inf"))
        key = tl.reshape(tl.where(tl.abs(product) < float("inf"), key, float("inf")), (OUTPUTS, GROUPS, RUN))
        top = tl.max(key, 2)
        slot = first + tl.min(tl.where(key == top[:, :, None], tl.arange(0, RUN)[None, None, :], RUN), 2)
        holder, highest = tl.where(highest < top, slot, holder), tl.maximum(highest, top)

    extreme = tl.where(highest < float("inf"), highest * flip[:, None], float("nan"))
    _store(pooled, group, groups, output, width, tl.trans(extreme))
    _store(winner, group, groups, output, width, tl.trans(holder) + group[:, None] * k)


@triton.jit(do_not_specialize=_COUNTS)
def outer_products(
    point, values, anchors, affine, mean, rows, points, groups, k, channels,
    grad, result, grad_sums, weight, totals, sums, width, span,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, CHANNELS: tl.constexpr, RUN: tl.constexpr,
):
    """A program sums one block of `G.T @ A` over `span` tiles. With no `grad`, it sums `A.T @ A`, and `A` too."""
    dtype: tl.constexpr = weight.dtype.element_ty
    layer = point, values, affine, mean, rows, points, groups, channels
    block, channel = _split(channels, CHANNELS)
    part, down = block // tl.cdiv(width, OUTPUTS), block % tl.cdiv(width, OUTPUTS)
    output = down * OUTPUTS + tl.arange(0, OUTPUTS)

    outer, total = tl.zeros((OUTPUTS, CHANNELS), tl.float32), tl.zeros((ROWS, CHANNELS), tl.float32)
    for tile in range(part * span, tl.minimum((part + 1) * span, tl.cdiv(rows, ROWS))):
        row, group = _rows_and_groups(tile, k, ROWS, RUN)
        right = _activations(layer, anchors, row, group, channel, dtype)
        if grad is None:
            left = _activations(layer, anchors, row, group, output, dtype)
            total += right.to(tl.float32)
        else:
            left = _grad_of_product(grad, result, grad_sums, row, rows, group, groups, output, width, dtype)
        outer = tl.dot(tl.trans(left), right, outer, input_precision="ieee")

    _store(sums + part.to(tl.int64) * width * channels, output, width, channel, channels, outer)
    if grad is None:
        tl.store(totals + part * channels + channel, tl.sum(total, 0), channel < tl.where(down == 0, channels, 0))


@triton.jit(do_not_specialize=_COUNTS)
def pass_back(
    point, values, anchors, affine, mean, rows, points, groups, k, channels,
    grad, result, grad_sums, symmetric, weight, sums, grad_values, grad_anchors, width,
    ROWS: tl.constexpr, OUTPUTS: tl.constexpr, CHANNELS: tl.constexpr, RUN: tl.constexpr,
):
    """The gradient of `A` is `G @ weight`. In a pooled layer, its Gram matrix and its sum add their shares.

    Those are `A @ symmetric`, for the Gram matrix's gradient plus its transpose, and `grad_sums`.
    """
    dtype: tl.constexpr = weight.dtype.element_ty
    layer = point, values, affine, mean, rows, points, groups, channels
    tile, channel = _split(channels, CHANNELS)
    row, group = _rows_and_groups(tile, k, ROWS, RUN)

    if symmetric is None:
        transposed = tl.zeros((CHANNELS, ROWS), tl.float32)
    else:
        transposed = _product(layer, anchors, row, group, symmetric, channel, channels, OUTPUTS)
    for first in range(0, width, OUTPUTS):
        output = first + tl.arange(0, OUTPUTS)
        block = _grad_of_product(grad, result, grad_sums, row, rows, group, groups, output, width, dtype)
        matrix = _load(weight, output, width, channel, channels)
        transposed = tl.dot(tl.trans(matrix), tl.trans(block), transposed, input_precision="ieee")
    passed = tl.trans(transposed)
    if symmetric is not None:
        passed += _vector(grad_sums, channel, channels)

    scale, shift = _vector(affine, channel, channels), _vector(affine + channels, channel, channels)
    value = _values(layer, anchors, row, group, channel)
    passed = tl.where((row < rows)[:, None] & (value * scale + shift > 0), passed, 0.0)
    _store_sums(sums, tile, channel, channels, tl.sum(passed * value, 0), tl.sum(passed, 0))
    passed *= scale
    if anchors is None:
        _store(grad_values, row, rows, channel, channels, passed.to(dtype))
    else:
        _add_atomically(grad_values, tl.load(point + row, row < rows, other=-1), points, channel, channels, passed)
        runs = tl.sum(tl.reshape(passed, (ROWS // RUN, RUN, CHANNELS)), 1)
        _add_atomically(grad_anchors, group, groups, channel, channels, -runs)
# fmt: on
