"""Checks that the subgraphs which a node calls fit it, so that a mismatch shows at load."""

from runtime.errors import UnsupportedError
from runtime.graph import Model, Node


def checked_callees(model: Model, node: Node) -> list[int]:
    """The subgraphs that a resolved node can call."""
    for index, wanted in _arities(node):
        subgraph = model.subgraphs[model.subgraph_index(index)]
        if (found := (len(subgraph.inputs), len(subgraph.outputs))) != wanted:
            reason = f"subgraph {index} needs {wanted[0]} inputs and {wanted[1]} outputs, not {found[0]} and {found[1]}"
            raise UnsupportedError(reason, "invalid_node")
    return model.callees(node)


def _arities(node: Node) -> list[tuple[int, tuple[int, int]]]:
    """Each subgraph that a builtin calls, with the numbers of inputs and outputs that it must have."""
    options, inputs, outputs = node.options, len(node.inputs), len(node.outputs)
    match node.name.removeprefix("STABLEHLO_") if node.kind == "builtin" else None:
        case "IF":
            return [(options[f"{branch}_subgraph_index"], (inputs - 1, outputs)) for branch in ("then", "else")]
        case "CASE":
            return [(index, (inputs - 1, outputs)) for index in options["branch_subgraph_indices"]]
        case "WHILE":
            return [(options["cond_subgraph_index"], (inputs, 1)), (options["body_subgraph_index"], (outputs, inputs))]
        case "CALL_ONCE":
            return [(options["init_subgraph_index"], (0, 0))]
        case "COMPOSITE":
            return [(options["decomposition_subgraph_index"], (inputs, outputs))]
        case "REDUCE" | "REDUCE_WINDOW" if node.stablehlo_name:
            return [(options["body_subgraph_index"], (inputs, outputs))]
        case "SCATTER":
            return [(options["update_computation_subgraph_index"], (2 * outputs, outputs))]
        case "SORT":
            return [(options["comparator_subgraph_index"], (2 * inputs, 1))]
    return []
