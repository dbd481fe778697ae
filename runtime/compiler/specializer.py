"""Steps compiled anew for each set of input shapes."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.compiler.lowering.graph import TYPES, Graph
from runtime.compiler.partition import Partition, obstacle, partition
from runtime.compiler.program import Options
from runtime.compiler.region import Region
from runtime.context import Context, Runner
from runtime.executor import KernelStep, Routine, Step
from runtime.graph import Array, Model, Shape, Tensor
from runtime.plan import folding_context

#: Shapes kept compiled. Once there are this many, a new one runs on NumPy until it has come `_PATIENCE` times.
MAX_SPECIALIZATIONS, _PATIENCE = 16, 8
#: Regions in one subgraph. What follows the last stays on NumPy.
_MAX_REGIONS = 64

Shapes = tuple[Shape, ...]


@dataclass(frozen=True)
class _Constants:
    outputs: tuple[Tensor, ...]
    values: list[Array]
    inputs: tuple[Tensor, ...] = ()

    def __call__(self, arguments: Sequence[Any], context: Context, /) -> Sequence[Array]:
        return self.values


class Specializer:
    """Thread-safe. A caller that brings a new shape compiles it, and only callers with that shape wait."""

    def __init__(
        self,
        model: Model,
        options: Options,
        routine: Routine,
        steps: Sequence[KernelStep],
        known: Mapping[Tensor, Array] | None = None,
        depth: int = 0,
    ) -> None:
        self.inputs, self.outputs = routine.inputs, routine.outputs
        self._model, self._options, self._reference, self._steps = model, options, routine, steps
        self._known, self._depth = known or {}, depth
        self._ready: dict[Shapes, Routine] = {}
        self._building: dict[Shapes, threading.Lock] = {}
        self._seen: Counter[Shapes] = Counter()
        self._lock = threading.Lock()
        # Only the inputs that compiled code can read matter: a loop's growing list must not count as a new shape.
        read = {tensor for step in steps if not obstacle(step) for tensor in step.inputs}
        self._keyed = [n for n, tensor in enumerate(self.inputs) if tensor in read and tensor.type in TYPES]
        self._keyed_only = set(self._keyed) == set(range(len(self.inputs)))

    def __call__(self, arguments: Sequence[Any], context: Context, /) -> Sequence[Array]:
        if len(arguments) != len(self.inputs):
            return self._reference(arguments, context)
        for position in self._keyed:  # A subgraph's caller may not keep to its declared types.
            if arguments[position].dtype != self.inputs[position].dtype:
                return self._reference(arguments, context)
        return self.routine([x.shape for x in arguments])(arguments, context)

    def routine(self, shapes: Sequence[Shape]) -> Routine:
        key = tuple(shapes if self._keyed_only else [shapes[position] for position in self._keyed])
        if (ready := self._ready.get(key)) is not None:
            return ready
        with self._lock:
            if len(self._ready) >= MAX_SPECIALIZATIONS and key not in self._building and not self._is_frequent(key):
                return self._reference
            building = self._building.setdefault(key, threading.Lock())
        with building:
            routine = self._ready.get(key) or self._build(key)
            with self._lock:
                self._ready[key] = routine
                self._building.pop(key, None)
                if len(self._ready) > MAX_SPECIALIZATIONS:
                    del self._ready[next(iter(self._ready))]
        return routine

    def _is_frequent(self, key: Shapes) -> bool:
        """Among the last few unknown shapes, so that traffic with ever new ones stops costing compilations."""
        if self._seen.total() >= 8 * _PATIENCE:
            self._seen.clear()
        self._seen[key] += 1
        return self._seen[key] >= _PATIENCE

    def _partition(self, key: Shapes) -> Partition:
        shapes = {self.inputs[position]: shape for position, shape in zip(self._keyed, key, strict=True)}
        with np.errstate(all="ignore"):
            part = partition(
                self._steps, Graph(self._options.target, shapes, self._known, folding_context(self._model))
            )
        if not part.worthwhile:
            trivial = dict.fromkeys(part.lowered, "it only moves values") | part.refused
            part.lowered, part.refused = [], {step: trivial[step] for step in self._steps if step in trivial}
        return part

    def _following(self, part: Partition) -> Runner | None:
        """What runs the rest."""
        if not part.rest:
            return None
        made = {tensor for step in part.rest for tensor in step.outputs}
        reads = [t for step in part.rest for t in step.inputs if t and t not in made and not t.state_key]
        inputs = list(dict.fromkeys(tensor for tensor in reads if not tensor.is_constant))
        routine = Routine(part.rest, inputs, [tensor for tensor in self.outputs if tensor in made])
        if self._depth >= _MAX_REGIONS:
            return routine
        return Specializer(self._model, self._options, routine, part.rest, part.graph.known, self._depth + 1)

    def _build(self, key: Shapes) -> Routine:
        part = self._partition(key)
        following = self._following(part)
        later: list[Any] = [*part.refused, *filter(None, [following])]
        wanted = {*self.outputs, *(tensor for step in later for tensor in step.inputs)}
        results = [tensor for step in part.lowered for tensor in step.outputs if tensor in wanted]
        known = {tensor: part.graph.known[tensor] for tensor in results if tensor in part.graph.known}
        steps: list[Step] = [_Constants(tuple(known), list(known.values()))] if known else []
        if part.lowered:
            outputs = [tensor for tensor in results if tensor not in known]
            region = Region(lambda: self._partition(key), part, outputs, self._options)
            shapes = {self.inputs[position]: shape for position, shape in zip(self._keyed, key, strict=True)}
            region.reference = self._reference_for(region, shapes)
            steps.append(region)
        return Routine(steps + later, self.inputs, self.outputs)

    def _reference_for(self, region: Region, shapes: Mapping[Tensor, Shape]) -> Routine:
        """A region does not take the inputs of which it needs only the shape, or whose value it knows."""
        absent = {
            t: self._known.get(t, np.broadcast_to(0, shape)) for t, shape in shapes.items() if t not in region.inputs
        }
        absent |= {t: value for t, value in self._known.items() if t not in region.inputs}
        return Routine([_Constants(tuple(absent), list(absent.values())), *region.steps], region.inputs, region.outputs)

    def whole(self, shapes: Sequence[Shape]) -> Region | None:
        """The one region that gives all outputs, if there is one."""
        match self.routine(shapes).steps:
            case [Region() as region] if set(region.outputs) == set(self.outputs):
                return region
        return None

    def prepare(self) -> None:
        """Compile every region for the declared shapes."""
        steps = self.routine([tensor.shape for tensor in self.inputs]).steps
        if steps and isinstance(steps[-1], Specializer):
            steps[-1].prepare()

    def verdicts(self) -> dict[KernelStep, str | None]:
        """For each step, at the declared shapes: None if it compiles, else why not. It generates no code."""
        part = self._partition(tuple(self.inputs[position].shape for position in self._keyed))
        following = self._following(part)
        rest = (
            following.verdicts() if isinstance(following, Specializer) else dict.fromkeys(part.rest, "too many regions")
        )
        return {**dict.fromkeys(part.lowered), **part.refused, **rest}

    def regions(self) -> Iterator[Region]:
        """All that are compiled now."""
        for routine in list(self._ready.values()):
            for step in routine.steps:
                if isinstance(step, Region):
                    yield step
                elif isinstance(step, Specializer):
                    yield from step.regions()
