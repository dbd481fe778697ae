import numpy as np
import pytest

from tests.support.models import T, const, options
from tests.support.operators import (
    QUANTIZED_TYPES,
    assert_fails,
    assert_refused,
    check,
    check_reference,
    every_value,
    fed,
    random_quantization,
)
from tests.support.oracle import random_array

CASTABLE = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
]


@pytest.mark.parametrize("source", CASTABLE)
def test_cast_matches_litert(source):
    x = np.array([0, 1, 2.75, 100, -1, -3.5, 300]).astype("int64" if "int" in source else source).astype(source)
    for target in CASTABLE:
        check_reference("CAST", x, gives=T((), target))


@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "uint32", "int64"])
def test_cast_of_a_float_saturates(target):
    check("CAST", np.float32([np.nan, np.inf, -np.inf, 2.0**31, 2.0**63, -1e30, -0.9]), gives=T((), target))


def test_cast_of_narrow_integers():
    check_reference("CAST", const([-8, 7, 3], "int4"), gives=T())
    check_reference("CAST", np.float32([-20, 3.9, 20]), gives=T((), "int4"), want=np.int8([-8, 3, 7]))


@pytest.mark.parametrize(
    ("shape", "source", "target"),
    [((3,), "float32", "int32"), ((), "int64", "uint8"), ((2, 3), "uint32", "int16"), ((3, 4), "uint8", "uint32")],
)
def test_bitcast(shape, source, target):
    check("BITCAST", random_array(shape, source), gives=T((), target))


@pytest.mark.parametrize("type", QUANTIZED_TYPES)
def test_quantize_and_dequantize(type):
    ties = np.arange(-300, 300, dtype=np.float32) / 4
    check("QUANTIZE", ties, gives=T((), type, 0.5, 0 if type == "int16" else 5))
    check("DEQUANTIZE", fed(every_value(type)[::5], **random_quantization(type, np.random.default_rng(0))), gives=T())


@pytest.mark.parametrize("axis", range(3))
def test_per_axis(axis):
    quantization = {"scale": [0.01, 0.02, 0.05], "zero_point": [1, -2, 3], "axis": axis}
    check_reference("QUANTIZE", random_array((3, 3, 3)), gives=T((3, 3, 3), "int8", **quantization))
    check_reference("DEQUANTIZE", fed(random_array((3, 3, 3), "int8"), **quantization), gives=T())


@pytest.mark.parametrize(
    ("source", "target"),
    [*((a, b) for a in ("int8", "uint8") for b in QUANTIZED_TYPES), ("int16", "int8"), ("int16", "int16")],
)
def test_requantize(source, target):
    rng = np.random.default_rng(1)
    x = fed(every_value(source), **random_quantization(source, rng))
    check_reference("QUANTIZE", x, gives=T((), target, **random_quantization(target, rng)))


def test_requantize_to_and_from_int32():
    check_reference("QUANTIZE", fed(every_value("int16")[::99], scale=0.3), gives=T((), "int32", 0.007))
    check_reference("QUANTIZE", fed(np.int32([-(10**7), -333, 0, 4567]), scale=1e-3), gives=T((), "int16", 0.07))


def test_dequantize_of_half_floats_and_packed_constants():
    check("DEQUANTIZE", random_array((5,), "float16"), gives=T())
    check("DEQUANTIZE", const([-8, 7, 1], "int4", scale=0.5, zero_point=1), gives=T())


def test_densify_passes_on_the_constant_that_the_reader_made_dense():
    check("DENSIFY", const([0.0, 2.0]), want=np.float32([0, 2]))


@pytest.mark.parametrize(("low", "high", "bits"), [(-1, 1, 8), (-0.1, 2.3, 4), (0.5, 2, 16), (-3, -1, 2)])
def test_fake_quant(low, high, bits):
    check("FAKE_QUANT", 2 * random_array((99,)), options=options("FakeQuantOptions", min=low, max=high, num_bits=bits))


def test_fake_quant_with_a_narrow_range_has_one_step_fewer():
    table = options("FakeQuantOptions", min=-1, max=1, num_bits=2, narrow_range=True)
    check("FAKE_QUANT", np.float32([-2, -0.4, 0.6]), options=table, want=np.float32([-1, 0, 1]))


def test_bad_conversions():
    x = np.float32([1])
    assert_refused("no quantization", "QUANTIZE", x, gives=T((), "int8"))
    assert_refused("no quantization", "DEQUANTIZE", np.int8([1]), gives=T())
    assert_refused("has type string", "CAST", x, gives=T((), "string"))
    assert_refused("range", "FAKE_QUANT", x, options=options("FakeQuantOptions", min=1, max=1, num_bits=8))
    assert_fails("last axis", "BITCAST", np.uint8([1, 2, 3]), gives=T((), "int32"))
