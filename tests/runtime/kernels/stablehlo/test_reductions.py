import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import Graph, Op, T, const, options
from tests.support.oracle import assert_matches_litert, random_array
from tests.support.stablehlo import assert_hlo, body, compare, hlo


@pytest.mark.parametrize(
    ("name", "type", "initial", "reference"),
    [
        ("ADD", "float32", 0, np.sum),
        ("MULTIPLY", "float32", 1, np.prod),
        ("MAXIMUM", "int32", -1000, np.max),
        ("OR", "bool", False, np.any),
    ],
)
def test_simple_bodies(name, type, initial, reference):
    x = random_array((2, 3, 4), type)
    inputs = [x, np.array(initial, x.dtype)]
    assert_hlo("REDUCE", inputs, reference(x, (0, 2)), body(name, type), dimensions=[2, 0], body_subgraph_index=1)


def test_a_body_may_be_wider_than_its_operand():
    inputs = [np.full(4, 100, np.int8), np.int8(0)]
    assert_hlo("REDUCE", inputs, np.int32(400), body("ADD", "int32"), dimensions=[0], body_subgraph_index=1)


@pytest.mark.parametrize("length", [1, 7, 1001])
def test_argmax_takes_the_first_of_equals(length):
    best, best_at, value, value_at, keep = T(), T((), "int32"), T(), T((), "int32"), T((), "bool")
    results = [T(), T((), "int32")]
    ops = [
        compare(best, value, keep, "GE"),
        hlo("SELECT", [keep, best, value], results[:1]),
        hlo("SELECT", [keep, best_at, value_at], results[1:]),
    ]
    argmax = Graph(ops, [best, best_at, value, value_at], results)
    x = random_array((3, length)).round()
    inputs = [x, np.indices(x.shape, np.int32)[1], np.float32(-np.inf), np.int32(-1)]
    want = [x.max(1), x.argmax(1).astype(np.int32)]
    assert_hlo("REDUCE", inputs, want, argmax, dimensions=[1], body_subgraph_index=1)


def test_a_body_may_hold_constants():
    total, x, raw = T(), T(), T()
    saturating = Graph([hlo("ADD", [total, x], [raw]), hlo("MINIMUM", [raw, const(5.0)], [T()])])
    inputs = [np.float32([[1, 2], [3, 4]]), np.float32(0)]
    assert_hlo("REDUCE", inputs, np.float32([3, 5]), saturating, dimensions=[1], body_subgraph_index=1)


def test_a_body_may_call_a_subgraph():
    call = options("StableHLOCompositeOptions", decomposition_subgraph_index=2)
    calling = Graph([Op("STABLEHLO_COMPOSITE", [T(), T()], [T()], call)])
    inputs = [np.float32([[1, 2], [3, 4]]), np.float32(0)]
    assert_hlo("REDUCE", inputs, np.float32([4, 6]), calling, body("ADD"), dimensions=[0], body_subgraph_index=1)


PAIRS = st.lists(st.integers(1, 2), min_size=2, max_size=2)


@given(
    st.sampled_from(["ADD", "MAXIMUM"]), PAIRS, PAIRS, PAIRS, PAIRS, st.lists(st.integers(0, 2), min_size=4, max_size=4)
)
def test_reduce_window_matches_litert(name, sizes, strides, base_dilations, dilations, padding):
    op = hlo(
        "REDUCE_WINDOW",
        [T((4, 5)), const(0.0)],
        [T((-1, -1))],
        window_dimensions=sizes,
        window_strides=strides,
        base_dilations=base_dilations,
        window_dilations=dilations,
        padding=padding,
        body_subgraph_index=1,
    )
    assert_matches_litert(Graph([op]), body(name))


def test_reduce_window_with_a_general_body():
    fields = {"window_dimensions": [2], "padding": [-1, 0], "body_subgraph_index": 1}
    assert_hlo(
        "REDUCE_WINDOW", [np.float32([1, 2, 3, 4]), np.float32(0)], np.float32([-5, -7]), body("SUBTRACT"), **fields
    )


@pytest.mark.parametrize(
    ("function", "initial"),
    [("ADD", 0.5), ("MUL", 1.0), ("MINIMUM", 0.0), ("MAXIMUM", 0.0), ("ALL", True), ("ANY", False)],
)
def test_the_builtin_reduce_window_matches_litert(function, initial):
    initial, window = const(initial), [const(np.int64(pair)) for pair in ([2, 2], [1, 2], [2, 1])]
    table = options("ReduceWindowOptions")
    table.reduceFunction = ["ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"].index(function) + 1
    x, y = T((5, 6), initial.type), T((3, 3), initial.type)
    assert_matches_litert(Op("REDUCE_WINDOW", [x, initial, *window], [y], table))
