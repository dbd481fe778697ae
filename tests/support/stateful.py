"""A small model with state."""

from tests.support.models import Graph, Op, T, const, options


def variable(name, container=""):
    """A handle, and the op that makes it."""
    handle = T((), "resource")
    return handle, Op("VAR_HANDLE", [], [handle], options("VarHandleOptions", container=container, shared_name=name))


def accumulator():
    """Graphs that share a total, which starts at 10: "add" adds x to it and gives it, and "read" only gives it."""
    handle, make = variable("total")
    start = Op("CALL_ONCE", [], [], options("CallOnceOptions", init_subgraph_index=2))
    before, after = T((1,), name="total"), T((1,), name="total")
    read = [start, make, Op("READ_VARIABLE", [handle], [before])]
    add = [*read, Op("ADD", [before, T((1,), name="x")], [after]), Op("ASSIGN_VARIABLE", [handle, after], [])]
    initializer = Graph([make, Op("ASSIGN_VARIABLE", [handle, const([10.0])], [])])
    return Graph(add, outputs=[after], signature="add"), Graph(read, signature="read"), initializer
