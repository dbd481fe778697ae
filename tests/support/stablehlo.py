"""Builds and runs models of one StableHLO operator."""

import numpy as np

from tests.support.models import Graph, Op, T, build, options
from tests.support.oracle import assert_gives


def like(value):
    value = np.asarray(value)
    return T(value.shape, value.dtype.name)


def hlo(name, inputs, outputs, **fields):
    table = "Stablehlo" + name.title().replace("_", "") + "Options"
    return Op(f"STABLEHLO_{name}", inputs, outputs, options(table, **fields) if fields else None)


def compare(a, b, result, direction, order="NOTYPE"):
    return hlo(
        "COMPARE",
        [a, b],
        [result],
        comparison_direction=f"STABLEHLO_COMPARISON_DIRECTION_{direction}",
        compare_type=f"STABLEHLO_COMPARISON_TYPE_{order}",
    )


def body(name, type="float32"):
    """A subgraph that applies one operator to two scalars."""
    return Graph([hlo(name, [T((), type), T((), type)], [T((), type)])])


def assert_hlo(name, inputs, want, *bodies, rtol=1e-5, **fields):
    """The operator takes these arrays to `want`, an array or a list of them. Its bodies are numbered from 1."""
    want = want if isinstance(want, list) else [want]
    op = hlo(name, [like(x) for x in inputs], [like(y) for y in want], **fields)
    assert_gives(build(Graph([op]), *bodies), [np.asarray(x) for x in inputs], want, rtol=rtol)
