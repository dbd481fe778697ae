import numpy as np
import pytest

from tests.support.models import Op, T, const
from tests.support.oracle import assert_matches_litert, random_array


@pytest.mark.parametrize("sigma", [None, 0.0, 0.5])
@pytest.mark.parametrize(("count", "most", "overlap"), [(6, 10, 0.5), (600, 20, 0.4), (600, 500, 0.1), (4, 0, 0.5)])
def test_suppression_matches_litert(sigma, count, most, overlap):
    inputs = [T((count, 4)), T((count,)), const(most), const(overlap), const(0.1)]
    indices, found = T((most,), "int32"), T((), "int32")
    if sigma is None:
        op = Op("NON_MAX_SUPPRESSION_V4", inputs, [indices, found])
    else:
        op = Op("NON_MAX_SUPPRESSION_V5", [*inputs, const(sigma)], [indices, T((most,)), found])
    assert_matches_litert(op, inputs=[random_array((count, 4)), np.abs(random_array(count, seed=1))])
