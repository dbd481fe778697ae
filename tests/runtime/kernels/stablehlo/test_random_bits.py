import numpy as np
import pytest

from tests.support.models import T
from tests.support.oracle import assert_matches_litert
from tests.support.stablehlo import hlo


@pytest.mark.parametrize(("algorithm", "size"), [("DEFAULT", 2), ("PHILOX", 3), ("THREEFRY", 2)])
@pytest.mark.parametrize("type", ["uint32", "int64"])
def test_bits_and_next_state_match_litert(algorithm, size, type):
    op = hlo("RNG_BIT_GENERATOR", [T((size,), "uint64")], [T((size,), "uint64"), T((3, 5), type)], algorithm=algorithm)
    assert_matches_litert(op, inputs=[np.uint64([0xFEDCBA9876543210, 2**64 - 2, 77][:size])])
