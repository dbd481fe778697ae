import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import T, build, const
from tests.support.oracle import assert_gives, random_array
from tests.support.stablehlo import assert_hlo, hlo

MATMUL = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}


@pytest.mark.parametrize("type", ["float32", "int32", "int8", "complex64"])
def test_dot_general_with_inner_batch_axes(type):
    a, b = random_array((3, 2, 4, 5), type), random_array((5, 6, 4, 2), type, seed=1)
    axes = {"lhs_batching_dimensions": [1], "lhs_contracting_dimensions": [2, 3]}
    axes |= {"rhs_batching_dimensions": [3], "rhs_contracting_dimensions": [2, 0]}
    assert_hlo("DOT_GENERAL", [a, b], np.einsum("ibjk,kmjb->bim", a, b), **axes)


def test_dot_general_sums_in_its_results_type():
    a, b = random_array((2, 50), "int16"), random_array((50, 3), "int16")
    assert_hlo("DOT_GENERAL", [a, b], a.astype(np.int64) @ b, **MATMUL)


def test_dot_general_with_quantized_weights():
    x, stored, scales = random_array((2, 4)), random_array((4, 3), "int8"), np.float32([0.1, 0.2, 0.3])
    model = build(hlo("DOT_GENERAL", [T((2, 4)), const(stored, scale=scales, axis=1)], [T((2, 3))], **MATMUL))
    assert_gives(model, [x], [x @ (stored * scales)])


SMALL = st.integers(1, 2)


@given(SMALL, SMALL, SMALL, st.integers(-1, 2), st.booleans(), st.sampled_from([(1, 1), (2, 1), (1, 2), (4, 1)]))
def test_convolution_follows_its_definition(stride, spread, dilation, low, reverse, groups):
    feature_groups, batch_groups = groups
    depth, batch = 4 // feature_groups, 2 // batch_groups
    x, kernel = random_array((2, 4, 6), "int32"), random_array((3, depth, 4), "int32")
    length = len(range(0, low + 5 * spread + 2 - 2 * dilation, stride))
    want = np.zeros((length, 4, batch), np.int32)
    for position, output, row, tap in np.ndindex(*want.shape, 3):
        source, between = divmod(position * stride + tap * dilation - low, spread)
        if not between and 0 <= source < 6:
            first = output * feature_groups // 4 * depth
            features = x[output * batch_groups // 4 * batch + row, first : first + depth, source]
            want[position, output, row] += features @ kernel[2 - tap if reverse else tap, :, output]
    assert_hlo(
        "CONVOLUTION",
        [x, kernel],
        want,
        window_strides=[stride],
        padding=[low, 1],
        lhs_dilation=[spread],
        rhs_dilation=[dilation],
        window_reversal=[reverse],
        input_batch_dimension=0,
        input_feature_dimension=1,
        input_spatial_dimensions=[2],
        kernel_spatial_dimensions=[0],
        kernel_input_feature_dimension=1,
        kernel_output_feature_dimension=2,
        output_spatial_dimensions=[0],
        output_feature_dimension=1,
        output_batch_dimension=2,
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
