import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.models import Op, T, build, const, options
from tests.support.oracle import assert_matches_litert, random_array, run


def skip_gram(size, skip, every):
    table = options("SkipGramOptions", ngram_size=size, max_skip_size=skip, include_all_ngrams=every)
    return Op("SKIP_GRAM", [T((1,), "string")], [T((1,), "string")], table)


@given(st.text("ab \n", max_size=12), st.integers(1, 3), st.integers(0, 2), st.booleans())
@example(" lost", 1, 0, False)
@example(" lost b", 1, 0, False)
@example("the quick brown", 3, 1, True)
def test_skip_gram_matches_litert(start, size, skip, every):
    assert_matches_litert(skip_gram(size, skip, every), inputs=[np.array([f"{start} x  y z".encode()])])


def test_too_few_words_give_no_grams():
    assert run(build(skip_gram(3, 0, True)), [np.array([b"two words"])])[0].shape == (0,)


@pytest.mark.parametrize("type", ["SPARSE", "DENSE"])
@pytest.mark.parametrize("rows", [[T((5, 2), "int32")], [T((5,), "int32"), T((5,))], [const(["some", "few", "words"])]])
def test_lsh_projection_matches_litert(type, rows):
    table = options("LSHProjectionOptions", type=type)
    assert_matches_litert(Op("LSH_PROJECTION", [const(random_array((3, 6))), *rows], [T((1,), "int32")], table))
