import numpy as np
import pytest

from tests.support.models import const, options
from tests.support.operators import check, check_reference
from tests.support.oracle import random_array

VALUES = np.float32([*np.linspace(-8, 8, 65), -1e4, 1e4])


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *[
            (name, None)
            for name in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "TANH", "LOGISTIC", "ELU", "HARD_SWISH"]
        ],
        ("LEAKY_RELU", options("LeakyReluOptions", alpha=0.2)),
        ("LEAKY_RELU", options("LeakyReluOptions", alpha=-1.5)),
        ("GELU", options("GeluOptions", approximate=False)),
        ("GELU", options("GeluOptions", approximate=True)),
    ],
)
def test_matches_litert(name, table):
    check(name, VALUES, options=table, rtol=0, atol=4e-6)
    check_reference(name, np.float32(-0.5), options=table)


@pytest.mark.parametrize("slopes", [(3,), (4, 1, 3), (2, 4, 5, 3)])
def test_prelu_broadcasts_its_slopes(slopes):
    check("PRELU", random_array((2, 4, 5, 3)), const(random_array(slopes, seed=1)))


def test_half_precision_does_not_overflow_on_the_way():
    check_reference("HARD_SWISH", np.float16([60000]), want=np.float16([60000]))
    check_reference("LOGISTIC", np.float16([-12]), want=np.float16([1 / (1 + np.exp(12))]), atol=0)
