"""Element-wise mathematics of one operand."""

import numpy as np

from runtime.graph import Array
from runtime.registry import FLOATS, builtin


@builtin("ROUND", types=FLOATS)
def round_(x: Array) -> Array:
    """Nearest integer; a tie goes to the even one."""
    return np.rint(x)
