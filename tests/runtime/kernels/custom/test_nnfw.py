import numpy as np

from tests.support.models import Op, T, build, const
from tests.support.oracle import assert_gives, random_array


def test_max_drops_its_axes():
    x = random_array((2, 3, 4))
    assert_gives(build(Op("TensorFlowMax", [T(x.shape), const([0, -1])], [T((3,))], b"")), [x], [x.max((0, 2))])


def test_rsqrt():
    assert_gives(build(Op("RSQRT", [T((2,))], [T((2,))], b"")), [np.float32([4, 0.25])], [np.float32([0.5, 2])])
