"""Every pair of 8-bit values, and a sample of 16-bit pairs, bit for bit."""

import numpy as np
import pytest

from tests.support.models import T, const, options
from tests.support.operators import (
    QUANTIZED_TYPES,
    check,
    check_reference,
    every_value,
    fed,
    one_op,
    random_quantization,
)
from tests.support.oracle import random_array, run

SEEDS = range(3)


def pairs(name, type, rng, count):
    """A column and a row, which broadcast to all their pairs."""
    a, b = (rng.permutation(every_value(type))[:count] for _ in range(2))
    first, second = random_quantization(type, rng), random_quantization(type, rng)
    if name == "DIV":  # LiteRT refuses a stored zero, and has no answer for a real one.
        b = b[(b != 0) & (b != second["zero_point"])]
    a, b = np.broadcast_arrays(a[:, None], b) if name == "PRELU" or count > 64 else (a[:, None], b)
    return fed(a.copy(), **first), fed(b.copy(), **second)


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("type", QUANTIZED_TYPES)
@pytest.mark.parametrize(("count", "activation"), [(256, "NONE"), (20, "NONE"), (20, "RELU"), (20, "RELU_N1_TO_1")])
def test_matches_litert(name, type, count, activation):
    table = options(f"{name.capitalize()}Options", fused_activation_function=activation)
    for seed in SEEDS:
        rng = np.random.default_rng([seed, count])
        output = T((), type, **random_quantization(type, rng, span=16))
        check_reference(name, *pairs(name, type, rng, count), gives=output, options=table)


@pytest.mark.parametrize("type", QUANTIZED_TYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_division(type, seed):
    """For a quotient under one step LiteRT can shift by 32 bits or more and give noise, so there the truth decides."""
    rng = np.random.default_rng(seed)
    (a, b), output = pairs("DIV", type, rng, 256), T((), type, **random_quantization(type, rng, span=16))
    model, inputs = one_op("DIV", a, b, gives=output, options=options("DivOptions"))
    (ours,), (theirs,) = run(model, inputs), run(model, inputs, "litert")
    dividend, divisor = ((x.value.astype(int) - x.zero_point) * x.scale for x in (a, b))
    steps = dividend / divisor / output.scale
    small = np.abs(steps) < 1
    np.testing.assert_array_equal(ours[~small], theirs[~small])
    np.testing.assert_allclose(ours[small].astype(int) - output.zero_point, steps[small], atol=1)


@pytest.mark.parametrize(("name", "type"), [("SQUARED_DIFFERENCE", "int8"), ("PRELU", "int8"), ("PRELU", "uint8")])
def test_other_functions_of_two_bytes(name, type):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        check_reference(name, *pairs(name, type, rng, 256), gives=T((), type, **random_quantization(type, rng, 16)))


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_with_a_constant_on_both_tiers(name):
    x = fed(random_array((2, 3, 8), "int8"), scale=0.02, zero_point=3)
    bias = const(random_array((8,), "int8", seed=1), scale=0.01, zero_point=-7)
    check(name, x, bias, gives=T((), "int8", 0.03, 5), options=options(f"{name.capitalize()}Options"))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("shifts_only", [True, False])
@pytest.mark.parametrize("exponents", [(-12, -15), (-14, -12), (-12, -12)])
def test_int16_scales_that_are_powers_of_two(name, shifts_only, exponents):
    a, b = (fed(random_array((500,), "int16", seed), scale=2.0**power) for seed, power in enumerate(exponents))
    table = options(f"{name.capitalize()}Options", pot_scale_int16=shifts_only)
    check_reference(name, a, b, gives=T((), "int16", 2**-12), options=table)


@pytest.mark.parametrize(("type", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_product_of_int16_as_a_byte(type, zero_point):
    a, b = (fed(random_array((500,), "int16", seed), scale=2**-15) for seed in range(2))
    check_reference("MUL", a, b, gives=T((), type, 2**-7, zero_point), options=options("MulOptions"))


def test_int16_prelu_has_int8_slopes():
    slopes = const(random_array((50,), "int8"), scale=0.01)
    check_reference("PRELU", fed(random_array((9, 50), "int16"), scale=1e-3), slopes, gives=T((), "int16", 1.3e-3))


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV"])
def test_scalars(name):
    a, b = fed(np.int8(-40), scale=0.1, zero_point=3), fed(np.int8(25), scale=0.05, zero_point=-2)
    check_reference(name, a, b, options=options(f"{name.capitalize()}Options"))


def test_division_by_zero_saturates():
    a, zeros = fed(np.int8([9, -9, 0]), scale=0.1), fed(np.int8([5, 5, 5]), scale=0.1, zero_point=5)
    check_reference("DIV", a, zeros, want=np.int8([127, -128, 0]))


@pytest.mark.parametrize("scale", [1e-6, 1e-20, 1e-45])
def test_a_tiny_output_scale_saturates(scale):
    x, gives, want = fed(np.int8([[-100], [0], [100]]), scale=1.0), T((), "int8", scale), np.int8([[-128], [0], [127]])
    for name in ("ADD", "MUL"):
        check(name, x, const([[name == "MUL"]], "int8", scale=1.0), gives=gives, want=want)
    image, strides = fed(x.value[None, None], scale=1.0), options("Conv2DOptions", stride_w=1, stride_h=1)
    check("CONV_2D", image, const([[[[1]]]], "int8", scale=1.0), gives=gives, options=strides, want=want[None, None])
