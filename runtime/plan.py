"""A model resolved to kernels, subgraph by subgraph, with its constant expressions folded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from runtime.calls import checked_callees
from runtime.context import Context, Limits, Runner
from runtime.errors import Error, UnsupportedError
from runtime.executor import KernelStep
from runtime.graph import Model, Node, Tensor
from runtime.resolver import resolve

#: Folding may widen the file's constants (int2 to float32, or sparse to dense) by this much, and no more.
_FOLDING_GROWTH, _FOLDING_SLACK = 32, 16 << 20


@dataclass(frozen=True, eq=False)
class Plan:
    steps: tuple[KernelStep, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    callees: frozenset[int]

    @cached_property
    def setup(self) -> tuple[KernelStep, ...]:
        """The CALL_ONCE steps that come first."""
        return tuple(takewhile(lambda step: step.node.code == "CALL_ONCE", self.steps))


def plan(model: Model, index: int) -> Plan:
    """Raises UnsupportedError for the first node that has no kernel."""
    subgraph = model.subgraphs[index]
    folder = _Folder(model)
    steps, callees = [], set()
    for node in subgraph.nodes:
        try:
            for step in folder.resolve(node):
                called = checked_callees(model, step.node)
                callees.update(called)
                if called or not folder.fold(step):
                    steps.append(step)
        except UnsupportedError as error:
            advice = f"; {error.advice}" if error.advice else ""
            raise UnsupportedError(node.blame(f"{error}{advice}"), error.cause, error.advice) from None
    outputs = tuple(folder.folded.get(tensor, tensor) for tensor in subgraph.outputs)
    return Plan(tuple(steps), subgraph.inputs, outputs, frozenset(callees))


def folding_context(model: Model) -> Context:
    """For running kernels on constants."""
    return Context(model, _no_subgraphs, {}, Limits(bytes=_FOLDING_GROWTH * len(model.content) + _FOLDING_SLACK))


class _Folder:
    def __init__(self, model: Model) -> None:
        self.folded: dict[Tensor, Tensor] = {}
        self.context = folding_context(model)

    def resolve(self, node: Node) -> Iterator[KernelStep]:
        for resolved in resolve(self._substituted(node)):
            if (twin := self._substituted(resolved.node)) is resolved.node:
                yield KernelStep(resolved)
            else:  # An earlier part of the same respelled node has just been folded.
                yield from self.resolve(twin)

    def _substituted(self, node: Node) -> Node:
        if not any(tensor in self.folded for tensor in node.inputs):
            return node
        return replace(node, inputs=tuple(tensor and self.folded.get(tensor, tensor) for tensor in node.inputs))

    def fold(self, step: KernelStep) -> bool:
        """Run a step now if its result can never change."""
        if step.stateful or not step.outputs or not all(tensor is None or tensor.is_constant for tensor in step.inputs):
            return False
        try:
            with np.errstate(all="ignore"):
                results = step([tensor and tensor.data for tensor in step.inputs], self.context)
        except Error:
            return False  # The error belongs to a run that reaches this node.
        for tensor, value in zip(step.outputs, results, strict=True):
            self.context.free_bytes -= value.nbytes
            value = value.view()
            value.flags.writeable = False
            self.folded[tensor] = tensor.holding(value)
        return True


def _no_subgraphs(index: int) -> Runner:
    raise UnsupportedError("a constant expression cannot call a subgraph")
