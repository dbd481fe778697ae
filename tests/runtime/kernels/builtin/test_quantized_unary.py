"""Each function at every value of its type, bit for bit, under seeded scales and zero points."""

import numpy as np
import pytest

from tests.support.models import T, options
from tests.support.operators import (
    QUANTIZED_TYPES,
    assert_fails,
    assert_refused,
    check_reference,
    every_value,
    fed,
    random_quantization,
)

SEEDS = range(3)
BYTES, SIGNED = ["int8", "uint8"], ["int8", "int16"]
FUNCTIONS = [
    ("ABS", SIGNED, None),
    ("RELU", QUANTIZED_TYPES, None),
    ("RELU6", QUANTIZED_TYPES, None),
    ("RELU_N1_TO_1", BYTES, None),
    ("RELU_0_TO_1", BYTES, None),
    ("LEAKY_RELU", QUANTIZED_TYPES, options("LeakyReluOptions", alpha=0.3)),
    ("LEAKY_RELU", BYTES, options("LeakyReluOptions", alpha=-1.5)),
    ("HARD_SWISH", BYTES, None),
    ("ELU", ["int8"], None),
    ("GELU", QUANTIZED_TYPES, options("GeluOptions", approximate=False)),
    ("GELU", QUANTIZED_TYPES, options("GeluOptions", approximate=True)),
    ("EXP", SIGNED, None),
    ("LOG", SIGNED, None),
    ("SQRT", SIGNED, None),
    ("RSQRT", SIGNED, None),
    ("TANH", BYTES, None),
]


@pytest.mark.parametrize(("name", "type", "table"), [(n, t, table) for n, types, table in FUNCTIONS for t in types])
def test_matches_litert(name, type, table):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        source, x = random_quantization(type, rng, span=12), every_value(type)
        if "SQRT" in name:
            x = x[x >= source["zero_point"]]
        output = T((), type, **random_quantization(type, rng, span=12))
        check_reference(name, fed(x, **source), gives=output, options=table)


@pytest.mark.parametrize("scale", [1e-4, 0.005, 0.02, 0.3, 2.0])
def test_hard_swish_shifts_its_gate_either_way(scale):
    check_reference("HARD_SWISH", fed(every_value("int8"), scale=scale, zero_point=-9))


@pytest.mark.parametrize(("type", "zero_point"), [("int8", -128), ("uint8", 0)])
def test_logistic_of_bytes(type, zero_point):
    source = random_quantization(type, np.random.default_rng(0), span=20)
    check_reference("LOGISTIC", fed(every_value(type), **source), gives=T((), type, 1 / 256, zero_point))


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 2**-14, 3.1e-4, 0.01])
def test_int16_logistic_and_tanh(name, scale):
    check_reference(name, fed(every_value("int16"), scale=scale), gives=T((), "int16", 2**-15))


@pytest.mark.parametrize("name", ["RELU", "EXP", "TANH"])
@pytest.mark.parametrize("x", [np.int16(-1234), np.int16([5, -32768, 32767]), np.int8(-7)])
def test_tensors_too_small_for_a_table(name, x):
    scale = 2.0 ** (1 - 8 * x.itemsize)
    check_reference(name, fed(x, scale=4 * scale), gives=T((), x.dtype.name, scale))


@pytest.mark.parametrize("name", ["SQRT", "RSQRT"])
def test_root_of_a_negative_value_is_an_error(name):
    assert_fails("negative", name, fed(np.int8([4, -3]), scale=0.1, zero_point=-2))


def test_missing_quantization_is_reported():
    assert_refused("scale", "RELU", fed(np.int8([1]), scale=0.1), gives=T((), "int8"))
    assert_refused("scale", "RELU", fed(np.int8([1, 2]), scale=[0.1, 0.2]), gives=T((), "int8", 0.1))
