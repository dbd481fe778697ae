import numpy as np
import pytest

from tests.support.layers import SEEDS, Draw
from tests.support.models import Op, T, build, options
from tests.support.oracle import assert_gives, assert_matches_litert, random_array

UNIT = {"float32": T(), "int8": T((), "int8", 1 / 128), "uint8": T((), "uint8", 1 / 128, 128)}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("type", UNIT)
def test_l2_normalization_matches_litert(type, seed):
    draw = Draw(type, seed)
    x = draw.activation((*draw.sizes(draw.size(0, 3), 1, 6), draw.size(1, 40)), type)
    assert_matches_litert(Op("L2_NORMALIZATION", [x], [UNIT[type]], options("L2NormOptions")))


@pytest.mark.parametrize(("type", "small"), [("float32", 1e-8), ("int8", 1), ("uint8", 1)])
def test_l2_normalization_of_zero_and_tiny_rows_matches_litert(type, small):
    op = Op("L2_NORMALIZATION", [T((3, 2), type, UNIT[type].scale)], [UNIT[type]], options("L2NormOptions"))
    assert_matches_litert(op, inputs=[np.array([[0, 0], [small, 0], [small, small]], type)])


@pytest.mark.parametrize("radius", [0, 2, 2**30])
def test_local_response_normalization_follows_its_definition(radius):
    x = random_array((2, 2, 3, 7))
    near = np.abs(np.subtract.outer(np.arange(7), np.arange(7))) <= radius
    table = options("LocalResponseNormalizationOptions", radius=radius, bias=2.0, alpha=0.5, beta=0.75)
    model = build(Op("LOCAL_RESPONSE_NORMALIZATION", [T(x.shape)], [T()], table))
    assert_gives(model, [x], [x / (2 + 0.5 * x**2 @ near) ** 0.75])
