"""Functions of 8-bit and 16-bit values as tables, which their NumPy kernels fill."""

import numpy as np

from runtime.compiler.ir.builder import gather
from runtime.compiler.ir.expressions import Expr
from runtime.compiler.ir.views import constant
from runtime.compiler.lowering.graph import bias_of, held_type
from runtime.graph import Array, Tensor


def look_up(table: Array, x: Expr) -> Expr:
    """`table` has an entry for every value of `x`, in the order of their bit patterns."""
    if table.size != 1 << 8 * x.dtype.itemsize:
        raise ValueError(f"a table of {table.size} entries does not cover {x.dtype}")
    return gather(constant(table).at(0, 0), x, table.size)


def every_value(tensor: Tensor) -> Array:
    """All the values of a tensor, in the order that `look_up` needs."""
    patterns = np.arange(1 << 8 * tensor.dtype.itemsize).astype(held_type(tensor))
    return np.asarray(patterns ^ bias_of(tensor)).view(tensor.dtype)
