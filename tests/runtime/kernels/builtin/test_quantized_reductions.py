import numpy as np
import pytest

from tests.support.models import T, const, options
from tests.support.operators import QUANTIZED_TYPES, check, check_reference, fed, random_quantization
from tests.support.oracle import random_array


@pytest.mark.parametrize(
    ("name", "type"),
    [
        *((name, type) for name in ("MEAN", "SUM") for type in QUANTIZED_TYPES),
        *(("REDUCE_PROD", t) for t in ("int8", "int16")),
    ],
)
@pytest.mark.parametrize("axes", [[1, 2], [-1], [0, 2], []])
def test_quantized_matches_litert(name, type, axes):
    for seed in range(2):
        rng = np.random.default_rng([seed, len(axes)])
        shape, span = ((2, 2, 2, 3), 2) if name == "REDUCE_PROD" else ((6, 3, 5, 40), 8)
        x = fed(random_array(shape, type, seed), **random_quantization(type, rng, span))
        output = T((), type, **random_quantization(type, rng, span=200 if name == "SUM" else 8))
        check_reference(
            name, x, const(np.int32(axes)), gives=output, options=options("ReducerOptions", keep_dims=bool(seed))
        )


def test_mean_of_an_image_on_both_tiers():
    x = fed(random_array((2, 7, 7, 16), "int8"), scale=0.05, zero_point=-20)
    check("MEAN", x, const([1, 2]), gives=T((), "int8", 0.02, 4), options=options("ReducerOptions"))


@pytest.mark.parametrize(("name", "want"), [("SUM", 3), ("REDUCE_PROD", 13)])
def test_of_nothing(name, want):
    check_reference(name, fed(np.int8([]), scale=0.1, zero_point=3), const([0]), want=np.int8(want))
