import numpy as np
import pytest

from tests.support.models import Graph, T
from tests.support.oracle import assert_matches_litert, random_array
from tests.support.stablehlo import assert_hlo, body, hlo

INDICES = np.int64([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 2]]])
ROWS = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "update_computation_subgraph_index": 1}


def test_gather_of_windows_matches_litert():
    fields = {"offset_dims": [2, 3], "collapsed_slice_dims": [0], "start_index_map": [1, 0], "slice_sizes": [1, 2, 2]}
    op = hlo("GATHER", [T((3, 4, 2)), T((2, 3, 2), "int64")], [T((2, 3, 2, 2))], index_vector_dim=2, **fields)
    assert_matches_litert(op, inputs=[random_array((3, 4, 2)), INDICES])


def test_gather_clamps_and_may_put_offsets_first():
    x = random_array((3, 2))
    fields = {"offset_dims": [0], "collapsed_slice_dims": [0], "start_index_map": [0], "slice_sizes": [1, 2]}
    assert_hlo("GATHER", [x, np.int64([-5, 1, 2**63 - 1])], x.T, index_vector_dim=1, **fields)


@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
def test_scatter_of_overlapping_windows_matches_litert(name):
    fields = {**ROWS, "scatter_dims_to_operand_dims": [1, 0], "update_window_dims": [2, 3], "index_vector_dim": 2}
    op = hlo("SCATTER", [T((3, 4, 2)), T((2, 3, 2), "int64"), T((2, 3, 2, 2))], [T((3, 4, 2))], **fields)
    inputs = [random_array((3, 4, 2)), INDICES, random_array((2, 3, 2, 2), seed=1)]
    assert_matches_litert(Graph([op]), body(name), inputs=inputs)


def test_scatter_drops_what_falls_outside_and_applies_the_rest_in_order():
    inputs = [np.float32([1, 2, 3]), np.int32([0, -1, 2, 0, 3, 0]), np.float32([10, 20, 30, 40, 50, 60])]
    old, new = T(), T()
    replace, from_new = Graph([], [old, new], [new]), Graph([hlo("SUBTRACT", [new, old], [T()])], [old, new])
    assert_hlo("SCATTER", inputs, np.float32([60, 2, 30]), replace, index_vector_dim=1, **ROWS)
    assert_hlo("SCATTER", inputs, np.float32([60 - (40 - (10 - 1)), 2, 27]), from_new, index_vector_dim=1, **ROWS)


def test_scatter_of_two_operands_at_one_index():
    scalars, results = [T(), T(), T(), T()], [T(), T()]
    ops = [hlo("ADD", scalars[0::2], results[:1]), hlo("MULTIPLY", scalars[1::2], results[1:])]
    inputs = [np.float32([1, 2]), np.float32([3, 4]), np.int32([1]), np.float32(5), np.float32(6)]
    want = [np.float32([1, 7]), np.float32([3, 24])]
    assert_hlo("SCATTER", inputs, want, Graph(ops, scalars, results), index_vector_dim=0, **ROWS)
