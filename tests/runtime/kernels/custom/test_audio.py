import pytest
from flatbuffers import flexbuffers

from tests.support.models import Op, T, const
from tests.support.oracle import assert_matches_litert, random_array


@pytest.mark.parametrize(("window", "stride", "squared"), [(16, 8, True), (25, 7, False), (10, 30, False)])
def test_spectrogram_matches_litert(window, stride, squared):
    raw = bytes(flexbuffers.Dumps({"window_size": window, "stride": stride, "magnitude_squared": squared}))
    assert_matches_litert(Op("AudioSpectrogram", [T((100, 2))], [T()], raw))


@pytest.mark.parametrize(("low", "high", "bands"), [(20, 4000, 40), (0, 8000, 13), (20.7, 7600.5, 20), (20, 9000, 40)])
def test_mfcc_matches_litert(low, high, bands):
    limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    raw = bytes(flexbuffers.Dumps({**limits, "filterbank_channel_count": bands, "dct_coefficient_count": 13}))
    op = Op("Mfcc", [T((2, 3, 129)), const([16000])], [T()], raw)
    assert_matches_litert(op, inputs=[random_array((2, 3, 129)) ** 2])
