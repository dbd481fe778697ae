import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import T, const, options
from tests.support.operators import arrays, assert_fails, check, check_reference, every_value, fed, strings
from tests.support.oracle import random_array

X = random_array((2, 6))


def outputs(count, type="float32"):
    return [T((), type) for _ in range(count)]


@given(st.data(), arrays(min_rank=1))
def test_along_any_axis(data, x):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    size, type = x.shape[axis], x.dtype.name
    check_reference("CONCATENATION", x, np.flip(x).repeat(2, axis), options=options("ConcatenationOptions", axis=axis))
    check_reference("PACK", x, np.flip(x).copy(), options=options("PackOptions", values_count=2, axis=axis))
    if type != "int64":
        check_reference("UNPACK", x, gives=outputs(size, type), options=options("UnpackOptions", num=size, axis=axis))
    check_reference(
        "SPLIT", const(axis), x, gives=outputs(size, type), options=options("SplitOptions", num_splits=size)
    )


def test_on_both_tiers():
    check("CONCATENATION", X, const(X[:, :2]), options=options("ConcatenationOptions", axis=1))
    check("SPLIT", const(1), X, gives=outputs(3), options=options("SplitOptions", num_splits=3))
    check("PACK", np.int32(1), np.int32(2), options=options("PackOptions", values_count=2))


@pytest.mark.parametrize("sizes", [[1, 2, 3], [2, -1, 1], [-1, 0, 6]])
def test_split_v(sizes):
    check("SPLIT_V", X, const(sizes), const(-1), gives=outputs(3), options=options("SplitVOptions", num_splits=3))


def test_concatenation_rescales_to_its_output():
    a, b = (fed(every_value("uint8"), scale=scale, zero_point=zero) for scale, zero in [(0.1, 3), (0.35, 130)])
    check("CONCATENATION", a, b, gives=T((), "uint8", 0.2, 100), options=options("ConcatenationOptions"))


def test_concatenation_of_scalars_and_strings():
    check("CONCATENATION", np.int32(1), np.int32(2), options=options("ConcatenationOptions"), want=np.int32([1, 2]))
    check("CONCATENATION", strings(b"a"), strings(b"", b"bc"), want=strings(b"a", b"", b"bc"))


def test_parts_that_do_not_fit():
    assert_fails("must match", "CONCATENATION", X, X.T)
    assert_fails("differ", "PACK", X, X.T)
    assert_fails("3 outputs", "UNPACK", X, gives=outputs(3))
    assert_fails("4 equal parts", "SPLIT", const(1), X, gives=outputs(4))
    for sizes in [1, 2], [-1, -1], [7, -1]:
        assert_fails("does not split", "SPLIT_V", X, np.int32(sizes), const(1), gives=outputs(2))
