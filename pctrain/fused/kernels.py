"""Everything between the matrix products, as single passes over one tile.

Tiles are (rows, channels), in float32 or bfloat16. `point`, `group` and `repeats` are the tile's part of `Rows`.
The inner loop always runs over the channels, where LLVM vectorizes it.
"""

import numpy as np

from pcprep.kernels.jit import kernel
from pctrain.fused.precision import narrow, widen

Array = np.ndarray


@kernel
def gather(per_point: Array, per_group: Array, point: Array, group: Array, out: Array) -> None:
    """The first layer's rows: `per_point[point] - per_group[group]`."""
    for row in range(len(out)):
        neighbour, centre = point[row], group[row]
        for channel in range(out.shape[1]):
            out[row, channel] = per_point[neighbour, channel] - per_group[centre, channel]


@kernel
def gather_backward(grad: Array, point: Array, group: Array, per_point: Array, per_group: Array) -> None:
    """Add the rows' gradient to those of `per_point` and `per_group`."""
    for row in range(len(grad)):
        neighbour, centre = point[row], group[row]
        for channel in range(grad.shape[1]):
            value = grad[row, channel]
            per_point[neighbour, channel] += value
            per_group[centre, channel] -= value


@kernel
def moments(values: Array, repeats: Array) -> Array:
    """(2, channels): the sum of the rows, and of their squares."""
    sums = np.zeros((2, values.shape[1]), np.float32)
    for row in range(len(values)):
        repeat = repeats[row]
        for channel in range(values.shape[1]):
            value = widen(values[row, channel])
            sums[0, channel] += repeat * value
            sums[1, channel] += repeat * value * value
    return sums


@kernel
def moments_backward(grad_sums: Array, values: Array, repeats: Array, grad: Array | None, out: Array) -> None:
    """The gradient that reaches the rows through `moments`, plus the one that they have from elsewhere."""
    for row in range(len(values)):
        repeat = repeats[row]
        for channel in range(values.shape[1]):
            value = widen(values[row, channel])
            total = repeat * (grad_sums[0, channel] + (value + value) * grad_sums[1, channel])
            if grad is not None:
                total += widen(grad[row, channel])
            out[row, channel] = narrow(total, out)


@kernel
def activate(values: Array, affine: Array, centre: Array, out: Array) -> None:
    """`relu(values * scale + shift) - centre`, where `affine` is the scale above the shift."""
    for row in range(len(values)):
        for channel in range(values.shape[1]):
            normalized = widen(values[row, channel]) * affine[0, channel] + affine[1, channel]
            rectified = np.float32(0) if normalized < 0 else normalized
            out[row, channel] = narrow(rectified - centre[channel], out)


@kernel
def activate_backward(grad: Array, values: Array, affine: Array, out: Array) -> Array:
    """Write the gradient of `values`, and return that of `affine`."""
    grad_affine = np.zeros_like(affine)
    for row in range(len(values)):
        for channel in range(values.shape[1]):
            value, incoming = widen(values[row, channel]), widen(grad[row, channel])
            scale = affine[0, channel]
            passed = incoming if value * scale + affine[1, channel] > 0 else np.float32(0)
            grad_affine[0, channel] += passed * value
            grad_affine[1, channel] += passed
            out[row, channel] = narrow(passed * scale, out)
    return grad_affine


@kernel
def weigh(values: Array, repeats: Array, out: Array) -> Array:
    """Write each row times its repeats, and return their sum."""
    total = np.zeros(values.shape[1], np.float32)
    for row in range(len(values)):
        repeat = repeats[row]
        for channel in range(values.shape[1]):
            weighed = repeat * widen(values[row, channel])
            total[channel] += weighed
            out[row, channel] = narrow(weighed, out)
    return total


@kernel
def pool(values: Array, start: int, groups: Array, direction: Array, best: Array, winner: Array) -> None:
    """Update each group's extreme value, and the first row that has it, with the tile that begins at `start`.

    `groups` covers all rows, since a group may begin in an earlier tile. A channel's `direction` is positive for
    the maximum, negative for the minimum, and zero for the group's first row.
    """
    for row in range(len(values)):
        index = np.int32(start + row)
        group = groups[index]
        if index == 0 or groups[index - 1] != group:
            for channel in range(values.shape[1]):
                best[group, channel] = widen(values[row, channel])
                winner[group, channel] = index
            continue
        for channel in range(values.shape[1]):
            value, held, holder = widen(values[row, channel]), best[group, channel], winner[group, channel]
            wins = (value - held) * direction[channel] > 0
            best[group, channel] = value if wins else held
            winner[group, channel] = index if wins else holder


@kernel
def spread(product: Array, offset: Array, repeats: Array, out: Array) -> None:
    """`repeats * (product + offset)`, in float32."""
    for row in range(len(product)):
        repeat = repeats[row]
        for channel in range(product.shape[1]):
            out[row, channel] = repeat * (widen(product[row, channel]) + offset[channel])


@kernel
def pool_backward(
    grad_best: Array, winner: Array, start: int, inputs: Array, weight: Array, grad_inputs: Array
) -> Array:
    """Backward through the pool and the product before it, in which only the winning rows take part.

    `grad_best` and `winner` cover the groups that reach into the tile. Adds to `grad_inputs`, and returns the
    gradient of `weight`.
    """
    grad_weight = np.zeros_like(weight)
    for group in range(len(winner)):
        for output in range(len(weight)):
            grad, row = grad_best[group, output], winner[group, output] - start
            if grad != 0 and 0 <= row < len(inputs):
                for channel in range(weight.shape[1]):
                    grad_weight[output, channel] += grad * widen(inputs[row, channel])
                    grad_inputs[row, channel] += grad * weight[output, channel]
    return grad_weight
