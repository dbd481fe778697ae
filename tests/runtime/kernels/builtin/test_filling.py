import numpy as np
import pytest

from tests.support.models import T, const, options
from tests.support.operators import assert_fails, assert_over_budget, check, check_reference
from tests.support.oracle import random_array


@pytest.mark.parametrize("value", [np.float32(1.5), np.int64(2**40), np.True_])
def test_fill(value):
    check("FILL", np.int32([2, 3]), value, gives=T((), value.dtype.name))


def test_fill_with_a_string_keeps_its_trailing_zeros():
    text = np.array(b"a\0", object)
    check("FILL", np.int32([2]), text, gives=T((), "string"), want=text.repeat(2))


def test_zeros_like():
    check("ZEROS_LIKE", np.float32([[np.nan, 1]]))


@pytest.mark.parametrize(
    "bounds",
    [
        np.int32([2, 11, 3]),
        np.int32([5, -4, -2]),
        np.int64([2**60, 2**60 + 3, 1]),
        np.float32([0, 0.3, 0.1]),
        np.float32([9, -50, -0.7]),
    ],
)
def test_range(bounds):
    check("RANGE", *bounds, rtol=0, atol=0)


def test_empty_range():
    check("RANGE", *np.int32([3, 3, 1]), want=np.int32([]))


@pytest.mark.parametrize(
    ("indices", "axis"), [(1, -1), (7, 0), *(([[0, 2, -1], [3, 1, 1]], axis) for axis in (-1, 0, 1))]
)
def test_one_hot(indices, axis):
    table = options("OneHotOptions", axis=axis)
    check_reference("ONE_HOT", np.int32(indices), const(3), const(5.0), const(-1.0), gives=T(), options=table)


def test_diagonals():
    check("MATRIX_DIAG", random_array((2, 3)))
    check("MATRIX_SET_DIAG", random_array((2, 4, 3)), random_array((2, 3), seed=1))


def test_bad_sizes():
    assert_fails("negative size", "FILL", np.int32([-1]), const(0.0), gives=T())
    assert_fails("more than the 32", "FILL", np.full(1000, 2**31 - 1, np.int32), const(0.0), gives=T())
    assert_fails("never lead", "RANGE", *np.int32([0, 5, 0]))
    assert_fails("never lead", "RANGE", *np.float32([0, np.nan, 1]))
    assert_fails("single value", "RANGE", np.int32([0, 1]), const(5), const(1))
    assert_fails("does not suit", "MATRIX_SET_DIAG", random_array((3, 3)), np.float32([1]))
    assert_over_budget("FILL", np.int32([1 << 20, 1 << 20]), const(0.0), gives=T())
    assert_over_budget("RANGE", *np.float32([0, 1, 1e-12]))
    assert_over_budget("ONE_HOT", np.int32([0]), np.int32(1 << 30), const(1.0), const(0.0), gives=T())
    assert_over_budget("MATRIX_DIAG", np.zeros(4096, np.float32))
