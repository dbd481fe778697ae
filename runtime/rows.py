"""Whether the rows of a batch can be computed apart from each other."""

from runtime.plan import Plan


def rows_independent(plan: Plan) -> bool:
    """Whether N stacked rows give the stacked results of N calls with one row each, for a plan without state."""
    tensors = plan.inputs + plan.outputs
    return bool(plan.inputs) and all(tensor.shape_signature[:1] == (1,) for tensor in tensors)
