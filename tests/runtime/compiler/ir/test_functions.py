"""The compiled forms of transcendental functions, against float64."""

import numpy as np
import pytest
from scipy import special

from tests.support.flex import flex_op
from tests.support.models import T, options
from tests.support.operators import one_op
from tests.support.oracle import run
from tests.support.tiers import numpy_calls

#: Finite floats of every magnitude and both signs, subnormal ones too; and many where the functions bend.
_POSITIVE = np.arange(0, 0x7F800000, 100_003, dtype=np.int32).view(np.float32)
SAMPLES = np.concatenate([_POSITIVE, -_POSITIVE, np.linspace(-110, 110, 40_001, dtype=np.float32)])
SAMPLES = np.concatenate([SAMPLES, np.linspace(-3, 3, 40_001, dtype=np.float32)])


def compiled(name, x, **node):
    with numpy_calls() as called:
        (result,) = run(*one_op(name, x, **node), "compiled")
    assert not called
    return result


@pytest.mark.parametrize(
    ("name", "exact", "units", "floor"),
    [
        ("EXP", np.exp, 4, 2**-149),
        ("LOG", np.log, 4, 0),
        ("TANH", np.tanh, 4, 2**-149),
        ("LOGISTIC", special.expit, 4, 2**-126),  # It flushes subnormal results to zero.
    ],
)
def test_error_in_units_of_the_last_place(level, name, exact, units, floor):
    with np.errstate(all="ignore"):
        want = exact(SAMPLES.astype(np.float64))
        want[want > np.finfo(np.float32).max] = np.inf
    np.testing.assert_allclose(compiled(name, SAMPLES), want, rtol=units * 2**-23, atol=floor)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu(level, approximate):
    x = SAMPLES.astype(np.float64)
    share = special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)) if approximate else special.ndtr(x)
    got = compiled("GELU", SAMPLES, options=options("GeluOptions", approximate=approximate))
    np.testing.assert_allclose(got, x * share, rtol=5e-7, atol=5e-7)


def test_erf(level):
    got = compiled("FlexErf", SAMPLES, options=flex_op("Erf", [], []).options)
    np.testing.assert_allclose(got, special.erf(SAMPLES.astype(np.float64)), rtol=2e-6, atol=2**-126)


def test_ties_round_away_from_zero_and_their_neighbours_do_not(level):
    ties = np.arange(-1000, 1000, dtype=np.float32) + 0.5
    x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    want = np.sign(x) * np.floor(np.abs(x.astype(np.float64)) + 0.5)
    np.testing.assert_array_equal(compiled("QUANTIZE", x, gives=T((), "int16", 1.0)), want)
