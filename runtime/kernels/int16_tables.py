"""Functions of int16 values as LiteRT evaluates them: 513 samples, joined by straight lines."""

from collections.abc import Callable

import numpy as np

from runtime.graph import Array
from runtime.kernels.quantization import round_away


def sample_function(function: Callable[[Array], Array], low: float, high: float, output_scale: float) -> Array:
    """Samples over [low, high], each moved by half of the error in the middle of its segment."""
    step, gain = (high - low) / 512, 65536 / (65535 * output_scale)
    starts = low + np.arange(513) * step
    exact = function(starts) * gain
    samples = round_away(exact)
    error = round_away((exact[1:] + samples[:-1]) / 2) - round_away(function(starts[:-1] + step / 2) * gain)
    samples[:-1] -= round_away(error / 2)
    return samples.clip(-32768, 32767).astype(np.int64)


def interpolate(samples: Array, x: Array) -> Array:
    segment = 256 + (x >> 7)
    base = samples[segment]
    value: Array = base + (((samples[segment + 1] - base) * (x & 127) + 64) >> 7)
    return value
