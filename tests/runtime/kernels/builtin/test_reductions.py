import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import T, const, options
from tests.support.operators import (
    arrays,
    assert_fails,
    assert_over_budget,
    check,
    check_reference,
    fed,
)
from tests.support.oracle import random_array

NUMERIC = ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]


def keeping(keep_dims=False):
    return options("ReducerOptions", keep_dims=keep_dims)


@pytest.mark.parametrize("name", [*NUMERIC, "REDUCE_ANY", "REDUCE_ALL"])
@given(data=st.data(), keep_dims=st.booleans())
def test_matches_litert(name, data, keep_dims):
    x = data.draw(arrays(types=["float32", "int32", "int64"] if name in NUMERIC else ["bool"]))
    axes = data.draw(st.lists(st.integers(-x.ndim, max(x.ndim - 1, 0)), max_size=4))
    check_reference(name, x, np.int32(axes), options=keeping(keep_dims))


@pytest.mark.parametrize("name", NUMERIC)
def test_over_an_image_on_both_tiers(name):
    check(name, random_array((2, 3, 4, 5)), const([1, 2]), options=keeping(True))


@pytest.mark.parametrize("name", NUMERIC)
@pytest.mark.parametrize("type", ["float32", "int32"])
def test_of_nothing(name, type):
    check_reference(name, T((0, 3), type, data=np.zeros((0, 3))), np.int32([0]), options=keeping(), rtol=0)


@pytest.mark.parametrize("name", ["REDUCE_MAX", "REDUCE_MIN"])
def test_quantized_extremes(name):
    check(name, fed(random_array((4, 5), "int8"), scale=0.1, zero_point=3), const([1]), options=keeping())


@pytest.mark.parametrize("type", ["float16", "bfloat16"])
def test_half_floats_add_up_in_float32(type):
    ones = random_array((5000, 2), type) ** 0
    check_reference("MEAN", ones, const([0]), want=ones[0])


@given(st.data(), arrays(min_rank=1, types=["float32", "int32", "int64"]), st.booleans(), st.booleans())
def test_cumsum(data, x, exclusive, reverse):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    check_reference("CUMSUM", x, const(axis), options=options("CumsumOptions", exclusive=exclusive, reverse=reverse))


def test_bad_reductions():
    assert_fails("axis 2 is out of range", "SUM", random_array((2, 2)), np.int32([2]))
    assert_over_budget("SUM", np.zeros((0, 1 << 28), np.float32), const([0]))
