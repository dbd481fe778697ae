"""Whether the rows of a batch can be computed apart from each other.

Callers stack strangers' requests on the strength of this answer, so it is True only with a proof. The proof infers
every shape with the number of rows as a symbol. An operator with no rule, or one that works across the axis which
carries that symbol, ends it. Shapes that the file declares between inputs and outputs are not believed.
"""

from runtime.graph import Node, Tensor
from runtime.plan import Plan
from runtime.resolver import KERNEL_FAULTS
from runtime.rows import layers, layout  # noqa: F401 (They fill RULES.)
from runtime.rows.arithmetic import ARITHMETIC
from runtime.rows.symbols import ROWS, RULES, Entangled, Size, Value, require

#: The inputs that give an output's shape. Nowhere else may the number of rows be used as a number.
_SHAPE_INPUTS = {"RESHAPE": 1, "FILL": 0, "BROADCAST_TO": 1, "TILE": 1, "TRANSPOSE_CONV": 0, "SLICE": 2}


def rows_independent(plan: Plan) -> bool:
    """Whether N stacked rows give the stacked results of N calls with one row each, for a plan without state."""
    if not plan.inputs or not all(tensor.has_rank for tensor in plan.inputs):
        return False
    if all(tensor.shape_signature[:1] == (1,) for tensor in plan.inputs + plan.outputs):
        return True  # Session makes a call of its own for each row.
    if any(tensor.shape_signature[:1] != (-1,) for tensor in plan.inputs):
        return False
    values = {tensor: _input(tensor) for tensor in plan.inputs}
    try:
        for step in plan.steps:
            operands = [values.get(tensor) or Value.constant(tensor) for tensor in step.inputs if tensor]
            values.update(zip(step.outputs, _infer(step.node, operands), strict=True))
    except (Entangled, *KERNEL_FAULTS):
        return False
    return all(tensor in values and values[tensor].shape[:1] == (ROWS,) for tensor in plan.outputs)


def _input(tensor: Tensor) -> Value:
    return Value((ROWS, *(Size(size) if size >= 0 else Size.unknown() for size in tensor.shape_signature[1:])))


def _infer(node: Node, operands: list[Value]) -> list[Value]:
    require(node.kind == "builtin" and None not in node.inputs[: len(operands)])
    for tensor in (*node.inputs, *node.outputs):  # A scale for each index could be a scale for each row.
        require(not tensor or tensor.is_constant or not tensor.quantization or tensor.quantization.per_tensor)
    if node.name == "SHAPE":
        return [Value.holding(operands[0].shape)]
    if node.name in ARITHMETIC and all(operand.items is not None for operand in operands):
        return [Value.holding(ARITHMETIC[node.name](node, *operands))]
    for position, operand in enumerate(operands):
        require(not operand.counts_rows or _SHAPE_INPUTS.get(node.name) == position)
    require(node.name in RULES)
    shapes = RULES[node.name](node, *operands)
    return [Value(shape) for shape in (shapes if isinstance(shapes, list) else [shapes])]
