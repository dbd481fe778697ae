import numpy as np
import pytest

from tests.support.models import const
from tests.support.operators import assert_fails, assert_over_budget, check
from tests.support.oracle import random_array

X = random_array((4, 3))


@pytest.mark.parametrize("type", ["float32", "int32"])
def test_segment_sum(type):
    check("SEGMENT_SUM", random_array((4, 3), type), np.int32([0, 0, 1, 2]))


def test_segment_sum_fills_a_gap_with_zeros():
    check("SEGMENT_SUM", np.int32([1, 2, 3]), np.int32([1, 1, 3]), want=np.int32([0, 3, 0, 3]))


@pytest.mark.parametrize("fold", ["SUM", "PROD", "MAX", "MIN"])
@pytest.mark.parametrize("type", ["float32", "int32"])
@pytest.mark.parametrize("ids", [[3, -1, 0, 3], [[0, 1], [1, 1], [4, -2], [0, 0]]])
def test_unsorted_segments_skip_negative_ids_and_may_be_empty(fold, type, ids):
    check(f"UNSORTED_SEGMENT_{fold}", random_array((4, 2, 3), type), np.int32(ids), const(5), rtol=0)


def test_bad_ids():
    assert_fails("sorted", "SEGMENT_SUM", X, np.int32([0, 1, 0, 1]))
    assert_fails("do not match", "SEGMENT_SUM", X, np.int32([0, 1]))
    assert_fails("index 2 is out of range", "UNSORTED_SEGMENT_SUM", X, np.int32([0, 1, 2, 0]), const(2))
    assert_over_budget("SEGMENT_SUM", X, np.int32([0, 0, 0, 1 << 30]))
