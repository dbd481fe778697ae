"""Chooses how each kernel is looped, and writes one function for all kernels that come out alike."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from runtime.compiler.codegen.code import Code
from runtime.compiler.codegen.cursor import arguments
from runtime.compiler.codegen.loops import Loops, sums_across_lanes
from runtime.compiler.codegen.products import Product
from runtime.compiler.codegen.ranking import Ranking
from runtime.compiler.ir.kernels import Kernel
from runtime.compiler.ir.views import View
from runtime.compiler.target import Target

Tiling: TypeAlias = Loops | Product | Ranking


def tile(kernel: Kernel, target: Target, threads: int, rows: int, stack: Callable[[View], View]) -> Tiling:
    """Plan a kernel for a block of rows. No choice that affects rounding depends on their number."""
    op = kernel.core and kernel.core.op
    across = op in ("add", "max", "min") and sums_across_lanes(kernel, target)
    if across:
        kernel = kernel.coalesced()
    if rows > 1:
        kernel = kernel.with_views((rows, *kernel.shape), stack)
    if op == "product":
        return Product.plan(kernel, target, threads)
    return Ranking(kernel) if op == "top" else Loops.plan(kernel, target, across)


def fingerprint(tiling: Tiling) -> str:
    """Everything that a tiling's code depends on."""
    kernel = tiling.kernel
    origins = arguments(kernel)
    buffers = {buffer: n for n, buffer in enumerate(origins)}
    numbers = {node: n for n, node in enumerate(kernel.nodes)}
    views = [
        (buffers[v.buffer], v.offset - origins[v.buffer], v.strides, v.dtype.str, v.reach > 0) for v in kernel.views
    ]
    nodes = [(node.op, node.dtype.str, node.value, [numbers[arg] for arg in node.args]) for node in kernel.nodes]
    roots = [numbers[root] for root in kernel.values + (kernel.core.operands if kernel.core else ())]
    return repr((kernel.shape, kernel.extent, kernel.core and kernel.core.op, tiling.choices, views, nodes, roots))


def function_name(number: int) -> str:
    return f"kernel{number}"


def module_text(tilings: Sequence[Tiling], target: Target) -> str:
    """Each function takes its buffers' addresses, and the rounds of its outer loop to run."""
    lines = []
    for number, tiling in enumerate(tilings):
        code = Code(target)
        tiling.emit(code)
        lines.append(f"define void @{function_name(number)}(ptr %arguments, i64 %begin, i64 %end) #0 {{")
        lines += [*code.lines, "ret void", "}"]
    bits = 32 * target.lanes
    lines.append(f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}')
    return "\n".join(lines)
