import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import T, const, options
from tests.support.operators import arrays, assert_fails, assert_over_budget, check, check_reference, shapes, strings
from tests.support.oracle import random_array

X = random_array((3, 4))


def coordinates(shape, sizes):
    return np.random.default_rng(0).integers(0, sizes, (*shape, len(sizes))).astype(np.int32)


@settings(max_examples=40)
@given(st.data(), arrays(min_rank=1), shapes(max_rank=2), st.sampled_from(["int16", "int32", "int64"]))
def test_gather(data, x, shape, index_type):
    axis = data.draw(st.integers(0, x.ndim - 1))
    batch_dims = data.draw(st.integers(0, axis))
    indices = coordinates(x.shape[:batch_dims] + shape, [x.shape[axis]])[..., 0].astype(index_type)
    check_reference("GATHER", x, indices, options=options("GatherOptions", axis=axis - x.ndim, batch_dims=batch_dims))


@given(st.data(), arrays(min_rank=1), shapes(min_rank=1, max_rank=2))
def test_gather_nd_and_scatter_nd(data, x, shape):
    depth = data.draw(st.integers(1, x.ndim))
    indices = coordinates(shape, x.shape[:depth])
    check_reference("GATHER_ND", x, indices)
    updates = random_array(shape + x.shape[depth:], x.dtype.name)
    check_reference("SCATTER_ND", indices, updates, const(x.shape), gives=T((), x.dtype.name))


def test_gather_from_a_constant_and_from_strings():
    check("GATHER", const(X), np.int32([[2, 0]]))
    check("GATHER", strings(b"a", b"bc"), np.int32(1), want=np.array(b"bc", object))
    check("GATHER_ND", strings(b"a", b"bc"), np.int32([[1], [0]]))
    check("GATHER", X, np.int32([]), want=X[:0])


@pytest.mark.parametrize(
    ("indices", "shape", "values"),
    [(2, [4], 5), ([0, 3], [4], 5), ([0, 3], [4], [5, 6]), ([[0, 1], [2, 0]], [3, 2], [5, 6])],
)
def test_sparse_to_dense(indices, shape, values):
    table = options("SparseToDenseOptions")
    check("SPARSE_TO_DENSE", np.int32(indices), const(shape), np.float32(values), const(-1.0), gives=T(), options=table)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_an_error(index):
    message, indices = f"index {index} is out of range for a dimension of size 3", np.int32([[0], [index]])
    assert_fails(message, "GATHER", X, indices)
    assert_fails(message, "GATHER", X, np.int32(index))
    assert_fails(message, "GATHER_ND", X, indices)
    assert_fails(message, "SCATTER_ND", indices, X[:2], const([3, 4]), gives=T())
    assert_fails(message, "SPARSE_TO_DENSE", indices, const([3]), const(1.0), const(0.0), gives=T())


def test_many_indices_of_no_coordinates_cost_nothing():
    nothing, indices = np.empty((1 << 30, 0), np.float32), np.empty((1 << 30, 0), np.int32)
    check_reference("GATHER_ND", np.float32([]), indices, want=nothing)
    check_reference("SCATTER_ND", indices, nothing, const([0]), gives=T(), want=np.float32([]))


def test_bad_shapes():
    assert_fails(
        "batch dimensions", "GATHER", X, np.int32([0, 0]), options=options("GatherOptions", axis=1, batch_dims=1)
    )
    assert_fails("do not address", "GATHER_ND", X, np.int32([0, 0, 0]))
    assert_fails("do not suit", "SCATTER_ND", np.int32([[0]]), X, const([3, 4]), gives=T())
    assert_over_budget("GATHER", np.zeros((1, 4096), np.float32), np.zeros(4096, np.int32))
    assert_over_budget("SCATTER_ND", np.int32([[0]]), np.float32([1]), np.int32([1 << 30]), gives=T())
