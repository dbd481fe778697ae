import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import T, const, options
from tests.support.operators import arrays, assert_fails, assert_refused, check, check_reference, one_op
from tests.support.oracle import random_array, run

INT32, INT64 = T((), "int32"), T((), "int64")


@given(st.data(), arrays(min_rank=1, types=["float32", "int32", "int8", "uint8"]), st.booleans())
def test_extremes_prefer_the_first_of_equals(data, x, many_ties):
    x = x // 64 if many_ties else x
    axis, k = data.draw(st.integers(-x.ndim, x.ndim - 1)), data.draw(st.integers(1, x.shape[-1]))
    check_reference("ARG_MAX", x, const(axis), gives=INT64, options=options("ArgMaxOptions", output_type="INT64"))
    check_reference("ARG_MIN", x, const([axis]), gives=INT32, options=options("ArgMinOptions", output_type="INT32"))
    check_reference("TOPK_V2", x, const(k), gives=[T((), x.dtype.name), INT32])


@pytest.mark.parametrize("k", [1, 7, 300])
def test_top_k_of_long_rows(k):
    check("TOPK_V2", random_array((3, 3000), "uint8"), const(k), gives=[T((), "uint8"), INT32])


@pytest.mark.parametrize(("k", "want"), [(0, []), (1, [1]), (3, [1, 3, 2])])
def test_top_k_counts_nan_as_the_largest(k, want):
    _, positions = run(*one_op("TOPK_V2", np.float32([1, np.nan, np.inf, np.nan]), const(k), gives=[T(), INT32]))
    assert positions.tolist() == want


@pytest.mark.parametrize("type", ["float32", "int8", "int64"])
def test_unique_keeps_the_order_of_appearance(type):
    x = np.array([5, -1, 5, 0, 9, -1, 0], type)
    check("UNIQUE", x, gives=[T((), type), INT32], options=options("UniqueOptions"))


@pytest.mark.parametrize("x", [random_array((2, 3, 4), "bool"), np.float32([0, -0.0, 2]), np.int32([[0, 3]])])
def test_where(x):
    check("WHERE", x, gives=INT64)
    check("WHERE", np.zeros_like(x), gives=INT64, want=np.zeros((0, x.ndim), np.int64))


@pytest.mark.parametrize("type", ["float32", "float64", "int32", "int64"])
def test_bucketize(type):
    table = options("BucketizeOptions", boundaries=[-1.0, 0.0, 0.0, 2.5, 2.0**25])
    check("BUCKETIZE", np.array([-5, -1, 0, 2, 3, 2**25 - 1], type), gives=INT32, options=table)


def test_bad_searches():
    x = np.float32([1, 2])
    assert_fails("no top 3", "TOPK_V2", x, np.int32(3), gives=[T(), INT32])
    assert_fails("out of bounds", "ARG_MAX", x, np.int32(1), gives=INT32)
    assert_refused("2 outputs", "TOPK_V2", x, const(1))
    assert_refused(
        "not sorted", "BUCKETIZE", x, gives=INT32, options=options("BucketizeOptions", boundaries=[1.0, 0.0])
    )
