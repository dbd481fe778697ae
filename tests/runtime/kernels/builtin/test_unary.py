import numpy as np

from tests.support.models import Op, T
from tests.support.oracle import assert_matches_litert


def test_round_takes_ties_to_even():
    assert_matches_litert(Op("ROUND", [T((5,))], [T((5,))]), inputs=[np.float32([0.5, 1.5, 2.5, -0.5, -1.7])])
