"""What travels with one run: its state, its deadline and its memory budget."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import length_hint
from typing import Any, SupportsInt, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from runtime.errors import DeadlineError, MemoryBudgetError
from runtime.graph import MAX_RANK, Array, Function, Model, Shape

#: Anything that computes arrays from arrays: a node, a compiled region or a whole subgraph.
Runner: TypeAlias = Callable[[Sequence[Any], "Context"], Sequence[Array]]


@dataclass(frozen=True)
class Limits:
    """Bounds on one run: its wall time, and the bytes of the tensors that it holds at once. None is no bound."""

    seconds: float | None = None
    bytes: int | None = None


def held_bytes(array: Array) -> int:
    """With the text of its strings."""
    return array.nbytes + (sum(map(length_hint, array.ravel())) if array.dtype.hasobject else 0)


class Context:
    def __init__(self, model: Model, runner: Callable[[int], Runner], state: dict[str, Any], limits: Limits) -> None:
        self.model = model
        #: Values by key. Replace a value to change it; never write into one.
        self.state = state
        self.limits = limits
        self.deadline = math.inf if limits.seconds is None else time.monotonic() + limits.seconds
        #: What is left of the budget, as the executor counts it.
        self.free_bytes = math.inf if limits.bytes is None else limits.bytes
        self._runner = runner
        self._kept_bytes = 0

    def call(self, subgraph: int | Function, inputs: Sequence[Array]) -> Sequence[Array]:
        self.check_deadline()
        return self._runner(self.model.subgraph_index(subgraph))(inputs, self)

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise DeadlineError(f"the run took longer than its limit of {self.limits.seconds:g} s")

    def reserve(self, sizes: Iterable[SupportsInt], dtype: DTypeLike) -> Shape:
        """Check that an array whose size comes from data or options fits, before making it. Returns its shape."""
        shape = tuple(int(size) for size in sizes)
        if len(shape) > MAX_RANK:  # Multiplying a million sizes together would outlast any deadline.
            raise ValueError(f"a shape of {len(shape)} dimensions is more than the {MAX_RANK} that a tensor can have")
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape {list(shape)} has a negative size")
        if math.prod(shape) * np.dtype(dtype).itemsize > self.free_bytes:
            raise self.over_budget(f"a tensor of shape {list(shape)}")
        return shape

    def keep(self, arrays: Iterable[Array | None]) -> None:
        """Count, while they live, arrays that may stay in the state or a list, out of the executor's sight."""
        if self.limits.bytes is None:
            return
        for array in arrays:
            owner = array.base if array is not None and isinstance(array.base, np.ndarray) else array
            if owner is not None and owner.flags.writeable and id(owner) not in self._kept:
                self._kept[id(owner)] = owner
                self._kept_bytes += held_bytes(owner)
        if self._kept_bytes > self.limits.bytes:
            self._kept_bytes = sum(map(held_bytes, self._kept.values()))
            if self._kept_bytes > self.limits.bytes:
                raise self.over_budget("what the model keeps in its variables and lists")

    @cached_property
    def _kept(self) -> WeakValueDictionary[int, Array]:
        return WeakValueDictionary()

    def over_budget(self, what: str) -> MemoryBudgetError:
        return MemoryBudgetError(f"{what} does not fit in the run's memory budget of {self.limits.bytes} bytes")
