import numpy as np
import pytest

from tests.support.models import T
from tests.support.operators import assert_fails, assert_refused, check, check_reference, every_value, fed, strings
from tests.support.oracle import random_array

NAMES = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
BOOL = T((), "bool")


@pytest.mark.parametrize("name", NAMES)
def test_plain_values_match_litert(name):
    floats = np.float32([-np.inf, -1, 0, 2.5, np.nan])
    check(name, floats[:, None], floats, gives=BOOL)
    check_reference(name, np.int64([[2**53], [2**53 + 1]]), np.int64([2**53 + 1, -1]), gives=BOOL)
    check_reference(name, np.int32(3), np.int32(3), gives=BOOL)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("type", ["int8", "uint8"])
@pytest.mark.parametrize("scales", [(0.02, 0.03), (0.001, 0.001), (0.9, 0.45)])
def test_quantized_values_match_litert(name, type, scales):
    x = every_value(type)[::3]
    a, b = fed(x[:, None], scale=scales[0], zero_point=3), fed(x, scale=scales[1], zero_point=9)
    check_reference(name, a, b, gives=BOOL)


def test_scales_of_one_and_more():
    a, b = fed(np.int8([1, 2, 3]), scale=2.0), fed(np.int8([3, 3, 3]), scale=1.0)
    check_reference("LESS", a, b, gives=BOOL, want=[True, False, False])


@pytest.mark.parametrize("name", ["EQUAL", "LESS", "GREATER_EQUAL"])
def test_quantized_int16_matches_litert(name):
    x = np.int16([-32768, -40, 0, 1, 2, 100, 32767])
    check_reference(name, fed(x[:, None], scale=1e-4), fed(x, scale=1e-4), gives=BOOL)


@pytest.mark.parametrize("name", ["EQUAL", "NOT_EQUAL"])
def test_strings_and_booleans(name):
    check(name, strings(b"a", b"", b"ab")[:, None], strings(b"ab", b""), gives=BOOL)
    check(name, [[True], [False]], [True, False], gives=BOOL)


@pytest.mark.parametrize("condition", [(), (3,), (3, 3)])
@pytest.mark.parametrize("name", ["SELECT", "SELECT_V2"])
def test_a_vector_picks_rows_in_select_and_columns_in_v2(name, condition):
    check(name, random_array(condition, "bool"), random_array((3, 3)), random_array((3, 3), seed=1), gives=T())


def test_select_v2_broadcasts_all_three():
    a, b = np.int64([[1], [2]]), np.int64(7)
    check("SELECT_V2", [[[True, False, True]], [[False, True, True]]], a, b, gives=T((), "int64"))


def test_bad_selections():
    x = random_array((3, 2))
    assert_fails("cannot pick", "SELECT", [True, False], x, x, gives=T())
    assert_refused("must be bool", "SELECT_V2", x, x, x)
