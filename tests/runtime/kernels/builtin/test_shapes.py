import numpy as np
import pytest

from tests.support.models import T, const, options
from tests.support.operators import assert_fails, assert_over_budget, assert_refused, check, check_reference, strings
from tests.support.oracle import random_array

X = random_array((2, 1, 6, 1))


def test_reshape_prefers_its_tensor_to_its_options():
    table = options("ReshapeOptions", new_shape=[4, 3])
    check("RESHAPE", X, const([3, -1]), options=table)
    check("RESHAPE", X, np.int32([-1, 2, 2]), options=table)
    check("RESHAPE", X, options=table)
    check("RESHAPE", X, const([[3, 4]]), options=table)
    check("RESHAPE", X, None, options=table, want=X.reshape(4, 3))


def test_reshape_to_a_scalar():
    check("RESHAPE", np.float32([[3]]), options=options("ReshapeOptions", new_shape=[0]))
    check("RESHAPE", strings(b"a"), np.int32([]), want=np.array(b"a", object))


@pytest.mark.parametrize(("sizes", "want"), [([-1, 3], (0, 3)), ([0, 2, -1], (0, 2, 3))])
def test_reshape_of_an_empty_tensor(sizes, want):
    check_reference("RESHAPE", np.zeros((0, 6), np.float32), const(sizes), want=np.zeros(want, np.float32))


@pytest.mark.parametrize("axes", [[], [1], [-1, 1, 3]])
def test_squeeze(axes):
    check("SQUEEZE", X, options=options("SqueezeOptions", squeeze_dims=axes))


@pytest.mark.parametrize("axis", [0, 2, 4, -1, -5])
def test_expand_dims(axis):
    check_reference("EXPAND_DIMS", X, np.int32(axis))


def test_shape_and_rank():
    check("SHAPE", X, gives=T((), "int64"), options=options("ShapeOptions", out_type="INT64"))
    check("RANK", X, gives=T((), "int32"))
    check("SHAPE", np.float32(1), gives=T((), "int32"), want=np.int32([]))


def test_broadcasting():
    check("BROADCAST_ARGS", np.int32([5, 1, 0]), np.int32([4, 1]))
    check("BROADCAST_TO", X, const([3, 2, 4, 6, 2]), want=np.broadcast_to(X, (3, 2, 4, 6, 2)))


def test_bad_shapes():
    assert_fails("cannot reshape", "RESHAPE", X, np.int32([5, -1]))
    assert_fails("negative size", "RESHAPE", X, np.int32([2, -2]))
    assert_fails("out of range", "EXPAND_DIMS", X, np.int32(5))
    assert_fails("squeeze", "SQUEEZE", X, options=options("SqueezeOptions", squeeze_dims=[0]))
    assert_fails("do not broadcast", "BROADCAST_ARGS", np.int32([2]), np.int32([3]))
    assert_refused("has type float32", "RESHAPE", X, np.float32([12]))
    assert_refused("has type string", "RESHAPE", X, const([12]), gives=T((), "string"))
    assert_over_budget("BROADCAST_TO", np.float32(1), np.int32([1 << 20, 1 << 20]))
