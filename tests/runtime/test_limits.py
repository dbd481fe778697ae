from itertools import pairwise

import numpy as np
import pytest

import runtime
from tests.support.models import Op, T, build, const

MEGABYTE = runtime.Limits(bytes=2**20)

pytestmark = pytest.mark.parametrize("backend", ["reference", "compiled"])


def session(backend, *ops):
    return runtime.Session(runtime.load(build(*ops)), backend=backend)


def test_a_size_from_the_data_is_checked_before_the_allocation(backend):
    filling = session(backend, Op("FILL", [T((2,), "int32", name="shape"), const(1.0)], [T((-1, -1), name="y")]))
    assert filling.run({"shape": [100, 100]}, limits=MEGABYTE)["y"].shape == (100, 100)
    with pytest.raises(runtime.MemoryBudgetError, match=r"\[1000000, 1000000\].* 1048576 bytes"):
        filling.run({"shape": [10**6, 10**6]}, limits=MEGABYTE)


def test_a_broadcast_is_checked_before_the_allocation(backend):
    outer = session(backend, Op("ADD", [T((-1, 1), name="a"), T((1, -1), name="b")], [T((-1, -1))]))
    column = np.zeros((200_000, 1), np.float32)
    with pytest.raises(runtime.MemoryBudgetError):
        outer.run({"a": column, "b": column.T}, limits=MEGABYTE)


def test_only_what_is_held_at_once_counts(backend):
    x = np.ones(2**16, np.float32)  # A quarter of the budget.
    tensors = [T(x.shape, name=f"t{n}") for n in range(11)]
    chain = [Op("NEG", [source], [result]) for source, result in pairwise(tensors)]
    assert session(backend, *chain).run({"t0": x}, limits=MEGABYTE)["t10"][0] == 1
    with pytest.raises(runtime.MemoryBudgetError):
        session(backend, *chain, Op("CONCATENATION", tensors, [T((11 * x.size,))])).run({"t0": x}, limits=MEGABYTE)


def test_rows_that_run_one_by_one_share_the_budget(backend):
    tiling = session(backend, Op("TILE", [T((1, 1), name="x"), const([1, 2**16])], [T((1, 2**16), name="y")]))
    assert len(tiling.run({"x": np.ones((2, 1))}, limits=MEGABYTE)["y"]) == 2
    with pytest.raises(runtime.MemoryBudgetError):
        tiling.run({"x": np.ones((8, 1))}, limits=MEGABYTE)


def test_a_run_past_its_deadline_stops(backend):
    with pytest.raises(runtime.DeadlineError):
        session(backend, Op("NEG", [T(name="x")], [T()])).run({"x": 1.0}, limits=runtime.Limits(seconds=1e-9))
