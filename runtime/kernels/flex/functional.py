"""Constants, and control flow through function attributes."""

from collections.abc import Sequence

from runtime.context import Context
from runtime.format.nodedef import TensorProto
from runtime.graph import Array, Function, Node
from runtime.registry import flex


@flex("Const")
def const(*, value: TensorProto, node: Node, context: Context) -> Array:
    context.reserve(value.shape, node.output.dtype)
    return value.unpack()


@flex("Identity", "IdentityN", "StopGradient", "PreventGradient", "DeepCopy")
def identity(*inputs: Array) -> Sequence[Array]:
    return inputs


@flex("Case", types={"int32"})
def case(index: Array, *inputs: Array, branches: Sequence[Function], context: Context) -> Sequence[Array]:
    """An index out of range takes the last branch."""
    chosen = index.item()
    return context.call(branches[chosen if 0 <= chosen < len(branches) else -1], inputs)
