"""Integer arithmetic that stands in for real factors, bit for bit as LiteRT's reference kernels do it."""

import numpy as np
from numpy.typing import ArrayLike

from runtime.graph import Array


def quantize_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Split a factor into a 31-bit fraction and a power of two: real = multiplier * 2 ** (shift - 31)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = (np.sign(fraction) * np.floor(np.abs(fraction) * 2**31 + 0.5)).astype(np.int64)
    carried, vanishes = multiplier == 2**31, shift < -31
    return np.where(vanishes, 0, multiplier >> carried), np.where(vanishes, 0, shift + carried).astype(np.int64)


def doubling_high_multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """The product of two 31-bit fractions, rounded; only -1 times -1 saturates."""
    product: Array = np.minimum((np.multiply(a, b, dtype=np.int64) + (1 << 30)) >> 31, 2**31 - 1)
    return product


def rounding_shift_right(x: Array, count: ArrayLike) -> Array:
    """x / 2 ** count; a tie goes away from zero."""
    half = np.left_shift(1, count, dtype=np.int64) >> 1
    shifted: Array = (x + half - ((x < 0) & (half > 0))) >> np.asarray(count)
    return shifted


def rescale(x: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """x times the factor that `quantize_multiplier` split, as int64. It rounds twice."""
    widened = np.left_shift(x, np.maximum(shift, 0), dtype=np.int64)
    return rounding_shift_right(doubling_high_multiply(widened, multiplier), np.maximum(np.negative(shift), 0))
