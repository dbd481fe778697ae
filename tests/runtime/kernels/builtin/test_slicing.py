import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import const, options
from tests.support.operators import arrays, assert_fails, assert_refused, check, check_reference, strings
from tests.support.oracle import random_array

X = random_array((3, 4, 5))


def masks(**fields):
    return options("StridedSliceOptions", **fields)


def bits(flags):
    return sum(flag << n for n, flag in enumerate(flags))


@given(st.data(), arrays(min_rank=1, max_rank=5))
def test_slice(data, x):
    begin = [data.draw(st.integers(0, size - 1)) for size in x.shape]
    size = [data.draw(st.integers(-1, extent - start)) for start, extent in zip(begin, x.shape, strict=True)]
    want = x[tuple(slice(start, None if n == -1 else start + n) for start, n in zip(begin, size, strict=True))]
    check_reference("SLICE", x, const(begin), const(size), want=None if want.size else want)


@settings(max_examples=60)
@given(st.data(), arrays(min_rank=1), st.sampled_from([const, np.int32]))
def test_strided_slice_is_numpys(data, x, given_as):
    """LiteRT's Python API cannot return the empty results."""
    bound, step = st.none() | st.integers(-6, 6), st.sampled_from([1, 2, -1, -3])
    sizes = x.shape[: data.draw(st.integers(1, x.ndim))]
    index = [data.draw(st.integers(-size, size - 1) | st.builds(slice, bound, bound, step)) for size in sizes]
    spans = [slice(item, item + 1, 1) if isinstance(item, int) else item for item in index]
    bounds = [given_as([getattr(span, part) or 0 for span in spans]) for part in ("start", "stop", "step")]
    table = masks(
        begin_mask=bits(span.start is None for span in spans),
        end_mask=bits(span.stop is None for span in spans),
        shrink_axis_mask=bits(isinstance(item, int) for item in index),
    )
    want = x[tuple(index)]
    check_reference("STRIDED_SLICE", x, *bounds, options=table, want=want)
    if want.size:
        check_reference("STRIDED_SLICE", x, *bounds, options=table)


def test_lengths_for_ends_and_a_masked_shrunk_axis():
    bounds = const([1, 1, 2]), const([2, 2, 3]), const([1, 1, 1])
    check("STRIDED_SLICE", X, *bounds, options=masks(offset=True))
    check("STRIDED_SLICE", X, *bounds, options=masks(begin_mask=1, shrink_axis_mask=1))
    # Here LiteRT sizes its output by the length and fills it by the mask.
    check("STRIDED_SLICE", X, *bounds, options=masks(offset=True, end_mask=2), want=X[1:3, 1:, 2:5])


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({}, X[1:3, 0:2, 1:4:2]),
        ({"ellipsis_mask": 1}, X[..., 0:2, 1:4:2]),
        ({"ellipsis_mask": 2, "new_axis_mask": 4}, X[1:3, ..., None]),
        ({"ellipsis_mask": 2, "new_axis_mask": 1}, X[None, ..., 1:4:2]),
        ({"new_axis_mask": 2, "shrink_axis_mask": 1}, X[1, None, 1:4:2]),
    ],
)
def test_ellipsis_and_new_axes(fields, want):
    check("STRIDED_SLICE", X, const([1, 0, 1]), const([3, 2, 4]), const([1, 1, 2]), options=masks(**fields), want=want)


def test_shrinking_to_one_string():
    bounds = const([1]), const([2]), const([1])
    check("STRIDED_SLICE", strings(b"a", b"b"), *bounds, options=masks(shrink_axis_mask=1), want=np.array(b"b", object))


@pytest.mark.parametrize("starts", [[0, 1, 2], [-4, 9, 3]])
def test_dynamic_update_slice_clamps_its_starts(starts):
    check("DYNAMIC_UPDATE_SLICE", X, random_array((2, 2, 3), seed=1), np.int32(starts))


def test_boxes_that_do_not_fit():
    one = np.int32([1])
    assert_fails("leave the shape", "SLICE", X, np.int32([-1, 0, 0]), const([1, 1, 1]))
    assert_fails("leave the shape", "SLICE", X, np.int32([2, 0, 0]), const([2, 1, 1]))
    assert_fails("one entry for each", "SLICE", X, one, one)
    assert_fails("zero", "STRIDED_SLICE", X, one, one, np.int32([0]))
    assert_fails("out of bounds", "STRIDED_SLICE", X, np.int32([3]), one, one, options=masks(shrink_axis_mask=1))
    assert_fails("more dimensions", "STRIDED_SLICE", X, *[one.repeat(4)] * 3)
    assert_fails("does not fit", "DYNAMIC_UPDATE_SLICE", X, X.T, np.int32([0, 0, 0]))
    assert_refused("stride of zero", "STRIDED_SLICE", X, one, one, const([0]))
    assert_refused("ellipsis", "STRIDED_SLICE", X, one, one, one, options=masks(ellipsis_mask=3))
