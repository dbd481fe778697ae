import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.support.models import const, options
from tests.support.operators import assert_fails, assert_over_budget, assert_refused, check, check_reference, fed
from tests.support.oracle import random_array

TYPES = {
    "ADD": "float32 float16 int16 int32 int64",
    "SUB": "float32 int32 int64",
    "MUL": "float32 float16 int16 int32 int64 uint32 complex64",
    "DIV": "float32 int32",
    "FLOOR_DIV": "float32 int8 int16 int32",
    "FLOOR_MOD": "float32 int8 int16 int32 int64",
    "MAXIMUM": "float32 int8 uint8 int16 int32 int64",
    "MINIMUM": "float32 int8 uint8 int16 int32 int64",
    "SQUARED_DIFFERENCE": "float32 int32",
    "POW": "float32",
    "LOGICAL_AND": "bool",
    "LOGICAL_OR": "bool",
    "BITWISE_XOR": "int8 uint8 int16 uint16 int32 uint32",
    "RIGHT_SHIFT": "int8 uint8 int16 uint16 int32 uint32",
}
CASES = [(name, type) for name, types in TYPES.items() for type in types.split()]


def table_of(name, **fields):
    return options(f"{name.capitalize()}Options", **fields) if name in ("ADD", "SUB", "MUL", "DIV") else None


def operands(type, first, second):
    b = random_array(second, type, seed=1)
    return random_array(first, type), b if type == "bool" else np.where(b == 0, b.dtype.type(3), b)


@pytest.mark.parametrize(("name", "type"), CASES)
def test_matches_litert(name, type):
    (check if type == "float32" else check_reference)(name, *operands(type, (2, 1, 9), (3, 1)), options=table_of(name))


@given(st.sampled_from(CASES), mutually_broadcastable_shapes(num_shapes=2, max_dims=4))
def test_broadcasting_matches_litert(case, shapes):
    name, type = case
    check_reference(name, *operands(type, *shapes.input_shapes), options=table_of(name))


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=8, max_side=3))
def test_broadcasting_at_any_rank_and_when_empty(shapes):
    a, b = operands("float32", *shapes.input_shapes)
    check_reference("SUB", a, b, options=table_of("SUB", fused_activation_function="RELU"), want=np.maximum(a - b, 0))


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV"])
@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
def test_fused_activation(name, activation):
    table = table_of(name, fused_activation_function=activation)
    a, b = operands("float32", (4, 5), (5,))
    check(name, 5 * a, const(b), options=table)
    check_reference(name, *operands("int32", (4, 5), (5,)), options=table)


def test_atan2_and_add_n():
    a, b = operands("float32", (3, 4), (3, 4))
    check("ATAN2", a, b)
    check("ADD_N", a, b, a * b)


def test_integer_power_and_shift():
    check("POW", np.int32([2, -3, 0, 7]), np.int32([10, 3, 0, 1]))
    check("RIGHT_SHIFT", np.int32([-64, 64, -64, 64]), np.int32([-1, 3, 40, 32]))


def test_large_integers_divide_exactly():
    big = 2**62 + 1
    check("DIV", np.int64([big, -big]), np.int64([3, 3]), want=np.int64([big // 3, -(big // 3)]))


@pytest.mark.parametrize("name", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_integer_division_by_zero_is_an_error(name):
    assert_fails("by zero", name, np.int32([1, 2]), np.int32([1, 0]))


def test_bad_operands():
    assert_fails("broadcast", "ADD", np.float32([1, 2]), np.float32([1, 2, 3]))
    assert_fails("differ", "ADD_N", np.float32([1, 2]), np.float32([1]))
    assert_fails("negative", "POW", np.int32([2]), np.int32([-1]))
    assert_refused("has type int32; it must be float32", "ADD", np.float32([1]), np.int32([1]))
    assert_refused("is missing", "ADD", np.float32([1]), None)
    assert_refused("cannot take 3 inputs", "ADD", *[np.float32([1])] * 3)
    assert_refused("quantized tensor", "ADD", np.int8([1]), fed(np.int8([1]), scale=0.5))
    assert_over_budget("MUL", np.zeros((4096, 1), np.float32), np.zeros(4096, np.float32))
