import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import const, options
from tests.support.operators import arrays, assert_fails, assert_over_budget, check, check_reference, fed, strings
from tests.support.oracle import random_array


@given(st.data(), arrays(min_rank=1), st.sampled_from(["REFLECT", "SYMMETRIC"]))
def test_matches_litert(data, x, mode):
    widest = [size - (mode == "REFLECT") for size in x.shape]
    widths = const([[data.draw(st.integers(0, most)) for _ in range(2)] for most in widest])
    check_reference("MIRROR_PAD", x, widths, options=options("MirrorPadOptions", mode=mode))
    check_reference("PAD", x, widths)
    check_reference("PADV2", x, widths, x.dtype.type(7))


@pytest.mark.parametrize("type", ["int8", "uint8"])
def test_quantized_border_is_the_zero_point(type):
    x = fed(random_array((1, 2, 3, 2), type), scale=0.1, zero_point=11)
    check("PAD", x, const([[0, 0], [1, 2], [0, 1], [0, 0]]))


def test_strings_scalars_and_an_absent_value():
    check("PAD", strings(b"a"), const([[1, 0]]), want=strings(b"", b"a"))
    check("PAD", np.float32(2), np.zeros((0, 2), np.int32), want=np.float32(2))
    check("PADV2", np.float32([2]), const([[0, 1]]), None, want=np.float32([2, 0]))


def test_bad_widths():
    x = np.float32([1, 2])
    assert_fails("negative", "PAD", x, np.int32([[-1, 0]]))
    assert_fails("must have shape", "PAD", x, np.int32([1, 1]))
    assert_fails("too small", "MIRROR_PAD", x, np.int32([[2, 0]]))
    assert_over_budget("PAD", x, np.int32([[2**31 - 1, 2**31 - 1]]))
