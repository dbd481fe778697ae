"""Integer arithmetic that stands in for real factors, bit for bit as LiteRT's reference kernels do it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from runtime.graph import Array

_ONE = 1 << 31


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


def rescale_wide(x: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """`rescale` for 64-bit sums: the multiplier keeps 15 bits, and there is one rounding, with ties upward."""
    reduced = np.minimum(np.add(multiplier, 1 << 15, dtype=np.int64) >> 16, 0x7FFF)
    count = np.subtract(15, shift, dtype=np.int64)
    scaled: Array = (x * reduced + (1 << count >> 1)) >> count
    return scaled


def saturating_shift_left(x: Array, count: ArrayLike) -> Array:
    shifted: Array = np.left_shift(x, count, dtype=np.int64).clip(-_ONE, _ONE - 1)
    return shifted


def leading_zeros(x: ArrayLike) -> Array:
    """Of a positive number, as 32 bits."""
    count: Array = 32 - np.frexp(np.asarray(x, np.float64))[1].astype(np.int64)
    return count


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """exp(x) as a 31-bit fraction, for x <= 0 with `integer_bits` of its 31 before the point."""
    point = 31 - integer_bits
    quarter = 1 << (point - 2)
    within_quarter = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(saturating_shift_left(within_quarter, integer_bits))
    whole_quarters = within_quarter - x
    for exponent in range(-2, min(integer_bits, 5)):
        scaled = doubling_high_multiply(result, _fraction(math.exp(-(2.0**exponent))))
        result = np.where(whole_quarters & (1 << (point + exponent)), scaled, result)
    if integer_bits > 5:
        result = np.where(x < -(32 << point), 0, result)
    return np.where(x == 0, _ONE - 1, result)


def _exp_near_zero(x: Array) -> Array:
    """On [-1/4, 0): four terms of the Taylor series around -1/8."""
    at_centre = _fraction(math.exp(-1 / 8))
    x = x + _ONE // 8
    square = doubling_high_multiply(x, x)
    cube, fourth = doubling_high_multiply(square, x), doubling_high_multiply(square, square)
    higher = doubling_high_multiply(rounding_shift_right(fourth, 2) + cube, _fraction(1 / 3))
    result: Array = at_centre + doubling_high_multiply(at_centre, x + rounding_shift_right(higher + square, 1))
    return result


def half_reciprocal(half: Array) -> Array:
    """1 / half with two integer bits, for a 31-bit fraction in [1/2, 1]: three steps of Newton's method."""
    one = _ONE // 4
    x = round(48 / 17 * one) + doubling_high_multiply(half, round(-32 / 17 * one))
    for _ in range(3):
        x = x + saturating_shift_left(doubling_high_multiply(x, one - doubling_high_multiply(half, x)), 2)
    return x


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x) for a 31-bit fraction in [0, 1)."""
    return saturating_shift_left(half_reciprocal((x + _ONE) >> 1), 1)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x for x > 0, as a 31-bit fraction and the count of bits to shift it right by."""
    headroom = leading_zeros(x)
    return one_over_one_plus(np.left_shift(x, headroom, dtype=np.int64) - _ONE), integer_bits - headroom


def inverse_sqrt(x: ArrayLike) -> tuple[Array, Array]:
    """1 / sqrt(x) for integers, as a multiplier and a shift for `rescale`. Below 2, the factor is all but 1."""
    values = np.maximum(x, 1, dtype=np.int64)
    pairs = (leading_zeros(values) - 1) // 2 - 1  # Powers of four that bring a value into [2**27, 2**29).
    normal = np.where(pairs < 0, values >> -2 * pairs, values << 2 * pairs)
    half = rounding_shift_right(normal >> 1, 1)
    root = np.full_like(values, 1 << 28)  # Newton's method, with three integer bits.
    for _ in range(5):
        cube = saturating_shift_left(doubling_high_multiply(doubling_high_multiply(root, root), root), 6)
        root = saturating_shift_left(doubling_high_multiply(3 << 27, root) - doubling_high_multiply(half, cube), 3)
    root = doubling_high_multiply(root, _fraction(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(values > 1, root, _ONE - 1), np.where(values > 1, np.minimum(pairs - 11, 0), 0)


def logarithm(x: Array, integer_bits: int, result_bits: int) -> Array:
    """log(x) for x >= 1, each with its own integer bits. It splits x into r * 2 ** power, with r near 2 ** -0.25."""
    multiply, root_half, fourth_root_2 = doubling_high_multiply, _fraction(0.5**0.5), 2**0.25
    point = 30 - result_bits  # The sum has one more integer bit than the result.
    zeros, zeros_scaled = leading_zeros(x), leading_zeros(multiply(x, root_half))
    r = np.minimum(
        saturating_shift_left(multiply(x << (zeros - 1), root_half), 1), saturating_shift_left(x, zeros_scaled - 1)
    )
    power = np.maximum(4 * (integer_bits - zeros) + 1, 4 * (integer_bits - zeros_scaled) + 3) << (point - 2)
    # A rational approximation of the logarithm of r.
    centre = _fraction(1 / fourth_root_2)
    p, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square = multiply(q, q)
    numerator = multiply(q, r) + multiply(multiply(q, square), _fraction(11 / 240 * fourth_root_2))
    inner = _fraction(2 / fourth_root_2 - fourth_root_2) + q + multiply(_fraction(fourth_root_2 / 20), square)
    denominator = multiply(p, inner) + multiply(_fraction(fourth_root_2 / 4), q)
    quotient = multiply(rounding_shift_right(numerator, 31 - point), one_over_one_plus(denominator))
    return saturating_shift_left(multiply(power, _fraction(math.log(2))) + quotient, 1)


def _fraction(real: float) -> int:
    return round(real * _ONE)
