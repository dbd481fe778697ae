import numpy as np
import pytest

from tests.support.models import T, const
from tests.support.operators import assert_fails, assert_over_budget, check
from tests.support.oracle import random_array

SPECTRUM = T((), "complex64")


@pytest.mark.parametrize("name", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("type", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_parts(name, type, part):
    check(name, random_array((2, 3), type), gives=T((), part))


@pytest.mark.parametrize("lengths", [[4, 8], [2, 4], [8, 16], [1, 8]])
def test_rfft2d_crops_or_pads(lengths):
    check("RFFT2D", random_array((2, 4, 8)), const(lengths), gives=SPECTRUM)


def test_bad_lengths():
    x = random_array((4, 4))
    assert_fails("no two-dimensional transform", "RFFT2D", x, np.int32([4, 0]), gives=SPECTRUM)
    assert_over_budget("RFFT2D", x, np.int32([1 << 15, 1 << 15]), gives=SPECTRUM)
