import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import const, options
from tests.support.operators import (
    arrays,
    assert_fails,
    assert_over_budget,
    assert_refused,
    check,
    check_reference,
    fed,
    strings,
)
from tests.support.oracle import random_array

IMAGES = random_array((2, 6, 12, 36))


@given(st.data(), arrays(min_rank=1, max_rank=5))
def test_transpose_tile_and_reverse(data, x):
    check_reference("TRANSPOSE", x, np.int32(data.draw(st.permutations(range(x.ndim)))))
    check_reference("TILE", x, np.int32([data.draw(st.integers(1, 2)) for _ in x.shape]))
    check_reference("REVERSE_V2", x, const([data.draw(st.integers(-x.ndim, x.ndim - 1))]))


def test_transpose_on_both_tiers():
    check("TRANSPOSE", IMAGES, const([0, -1, 1, 2]))


def test_tile_of_strings_and_of_nothing():
    check("TILE", strings(b"a", b"bc"), const([2]))
    check("TILE", np.float32([[1]]), np.int64([1 << 30, 0]), want=np.empty((1 << 30, 0), np.float32))


@pytest.mark.parametrize(("seq_dim", "batch_dim"), [(1, 0), (0, 2), (2, 1)])
def test_reverse_sequence(seq_dim, batch_dim):
    table = options("ReverseSequenceOptions", seq_dim=seq_dim, batch_dim=batch_dim)
    check("REVERSE_SEQUENCE", random_array((4, 4, 4)), np.int32([0, 4, 1, 3]), options=table)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_space_and_depth(size):
    check("SPACE_TO_DEPTH", IMAGES, options=options("SpaceToDepthOptions", block_size=size))
    check("DEPTH_TO_SPACE", IMAGES, options=options("DepthToSpaceOptions", block_size=size))


@pytest.mark.parametrize(
    ("space", "block", "widths"),
    [((4, 6), [2, 3], [[0, 0], [0, 0]]), ((5, 3), [3, 2], [[1, 0], [2, 1]]), ((7,), [4], [[0, 1]])],
)
def test_space_and_batch(space, block, widths):
    x = fed(random_array((2, *space, 3), "int8"), scale=0.1, zero_point=-5)
    check("SPACE_TO_BATCH_ND", x, const(block), const(widths))
    check("BATCH_TO_SPACE_ND", random_array((2 * math.prod(block), *space, 3)), const(block), const(widths))


def test_bad_layouts():
    none = const([[0, 0], [0, 0]])
    assert_fails("repeated axis", "TRANSPOSE", IMAGES, np.int32([0, 0, 1, 2]))
    assert_fails("cannot be repeated", "TILE", np.float32([]), np.int32([-1]))
    assert_fails(
        "out of range",
        "REVERSE_SEQUENCE",
        IMAGES,
        np.int32([1, 7]),
        options=options("ReverseSequenceOptions", seq_dim=1),
    )
    assert_fails("blocks", "SPACE_TO_DEPTH", IMAGES, options=options("SpaceToDepthOptions", block_size=4))
    assert_fails("not multiples", "SPACE_TO_BATCH_ND", IMAGES, const([4, 4]), none)
    assert_fails("does not fill", "BATCH_TO_SPACE_ND", IMAGES, const([2, 2]), none)
    assert_fails("exceed", "BATCH_TO_SPACE_ND", IMAGES, const([2, 1]), np.int32([[9, 9], [0, 0]]))
    assert_refused("block size is 0", "DEPTH_TO_SPACE", IMAGES)
    assert_refused("positive", "SPACE_TO_BATCH_ND", IMAGES, const([0, 1]), none)
    assert_over_budget("TILE", np.float32([1]), np.int32([1 << 30]))
