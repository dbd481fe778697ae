"""Pooling of [batch, ..., channels] arrays in any number of dimensions, for every spelling of it."""

from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from runtime.context import Context
from runtime.graph import Array, Shape
from runtime.kernels.windows import Window

T = TypeVar("T")


def pool_max(x: Array, window: Window, context: Context) -> Array:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return _pool(np.maximum, x, window, lowest, x.dtype, context)


def pool_sum(x: Array, window: Window, context: Context) -> Array:
    """Narrow types are summed in 32 bits or more."""
    dtype = np.int64 if x.dtype.kind in "iu" else np.promote_types(x.dtype, np.float32)
    return _pool(np.add, x, window, 0, dtype, context)


def pool_counts(x: Array, window: Window, context: Context) -> Array:
    """How many elements of `x` the window covers at each position, shaped to broadcast against the result."""
    return pool_sum(np.ones((1, *x.shape[1:-1], 1), np.int32), window, context)


def pool_average(x: Array, window: Window, context: Context) -> Array:
    """The padding does not count. Integers are rounded to the nearest, with ties away from zero."""
    sums, counts = pool_sum(x, window, context), pool_counts(x, window, context)
    if x.dtype.kind in "iu":
        rounded: Array = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
        return rounded
    mean: Array = sums / counts.astype(sums.dtype)
    return mean


def _pool(combine: np.ufunc, x: Array, window: Window, neutral: float, dtype: DTypeLike, context: Context) -> Array:
    """A box is separable: one pass along each axis takes the sum of its sizes, not their product."""
    rank = len(window.size)
    for axis in range(rank):
        line = _along(window, axis, x.shape[1:-1])
        x = combine.reduce(line.patches(x, neutral, context), tuple(range(rank + 1, 2 * rank + 1)), dtype)
    return x


def _along(window: Window, axis: int, spatial: Shape) -> Window:
    """The window that slides along one axis only, and leaves the others as they are."""

    def only(values: tuple[T, ...], others: tuple[T, ...]) -> tuple[T, ...]:
        return (*others[:axis], values[axis], *others[axis + 1 :])

    ones, unpadded = (1,) * len(spatial), ((0, 0),) * len(spatial)
    size, strides, dilations = only(window.size, ones), only(window.strides, ones), only(window.dilations, ones)
    return Window(size, strides, dilations, only(window.padding, unpadded), only(window.output, spatial))
