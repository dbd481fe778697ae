import numpy as np
import pytest

from tests.support.models import Graph, T
from tests.support.oracle import random_array
from tests.support.stablehlo import assert_hlo, compare, hlo


@pytest.mark.parametrize(("direction", "sign"), [("LT", 1), ("GT", -1), ("LE", 1), ("GE", -1)])
@pytest.mark.parametrize("swapped", [False, True])
def test_one_key_sorts_stably(direction, sign, swapped):
    keys, values = random_array((9, 2)).round(), random_array((9, 2), seed=1)
    inputs = [T(), T(), T(), T()]
    comparator = Graph([compare(*(inputs[1::-1] if swapped else inputs[:2]), T((), "bool"), direction)], inputs)
    order = np.argsort(keys * (-sign if swapped else sign), axis=0, kind="stable")
    want = [np.take_along_axis(x, order, 0) for x in (keys, values)]
    assert_hlo("SORT", [keys, values], want, comparator, dimension=-2, comparator_subgraph_index=1)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 13, 64, 100])
def test_a_general_comparator(length):
    a, b, size_a, size_b = T(), T(), T(), T()
    by_size = Graph(
        [hlo("ABS", [a], [size_a]), hlo("ABS", [b], [size_b]), compare(size_a, size_b, T((), "bool"), "LT")]
    )
    x = (3 * random_array((2, length))).round()
    want = np.float32([sorted(row, key=abs) for row in x])
    assert_hlo("SORT", [x], want, by_size, dimension=1, comparator_subgraph_index=1)
