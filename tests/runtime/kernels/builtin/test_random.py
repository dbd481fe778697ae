import numpy as np
import pytest

from tests.support.models import Op, T, build, const, options
from tests.support.oracle import assert_matches_litert, random_array, run

SEEDS = options("RandomOptions", seed=-42, seed2=7)


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
@pytest.mark.parametrize("steps", [1, 3])
def test_seeded_streams_match_litert(name, steps):
    assert_matches_litert(Op(name, [const([3, 7])], [T((3, 7))], SEEDS), steps=steps)


@pytest.mark.parametrize(("type", "steps"), [("int32", 1), ("int64", 2)])
def test_multinomial_matches_litert(type, steps):
    logits = random_array((3, 6))
    logits[0, 0], logits[1, 5] = -np.inf, np.nan
    op = Op("MULTINOMIAL", [T((3, 6)), const(25)], [T((3, 25), type)], SEEDS)
    assert_matches_litert(op, inputs=[logits], steps=steps)


def test_without_a_seed_no_two_runs_agree():
    model = build(Op("RANDOM_UNIFORM", [const([8])], [T((8,))]))
    assert not np.array_equal(run(model, []), run(model, []))
