"""The thread-safe way to run a model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from runtime.context import Limits
from runtime.engine import NO_LIMITS, Engine
from runtime.errors import InputError
from runtime.graph import Array, Model, Signature
from runtime.inputs import choose_signature, count_rows, typed_inputs
from runtime.rows import rows_independent
from runtime.state import State


class Session:
    """Runs a model's signatures. `backend="reference"` keeps to the NumPy kernels."""

    def __init__(
        self,
        model: Model,
        threads: int = 1,
        backend: Literal["compiled", "reference"] = "compiled",
        *,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if backend not in ("compiled", "reference") or threads < 1:
            raise InputError('backend is "compiled" or "reference", and threads is at least 1')
        self.model = model
        self._engine = Engine(model, backend == "compiled", threads)

    def signature(self, key: str | None = None) -> Signature:
        """The named signature or, with no name, the only one or serving_default."""
        return choose_signature(self.model, key)

    def new_state(self) -> State:
        return State()

    def is_stateful(self, signature: str | None = None) -> bool:
        """Whether a run reads or changes the state."""
        return self._engine.is_stateful(self.signature(signature).subgraph)

    def rows_independent(self, signature: str | None = None) -> bool:
        """Whether requests may be stacked along the first axis, and their results split along it, with no change."""
        return not self.is_stateful(signature) and rows_independent(
            self._engine.plan(self.signature(signature).subgraph)
        )

    def prepare(self, signature: str | None = None) -> None:
        """Resolve and compile a signature now, for its declared shapes, rather than in its first run."""
        self._engine.reachable(self.signature(signature).subgraph)

    @property
    def nbytes(self) -> int:
        """About how much memory the session holds now: weights, code and arenas."""
        return len(self.model.content)

    def run(
        self,
        inputs: Mapping[str, Any],
        signature: str | None = None,
        *,
        state: State | None = None,
        limits: Limits = NO_LIMITS,
    ) -> dict[str, Array]:
        """Run from the initial state, or from `state`, which a successful run updates.

        N rows sent to a model exported for one row give N rows back, each equal to a single call.
        """
        chosen = self.signature(signature)
        arrays = typed_inputs(chosen, inputs)
        rows = count_rows(chosen, arrays)
        graph = self.model.subgraphs[chosen.subgraph]
        by_tensor = {tensor: arrays[name] for name, tensor in chosen.inputs.items()}
        arguments = [by_tensor[tensor] for tensor in graph.inputs]
        if rows is None:
            context = self._engine.context(chosen.subgraph, state._values if state else {}, limits)
            results = self._engine.run(chosen.subgraph, arguments, context)
            if state:
                state._values = context.state
        elif state:
            raise InputError(f"a run with a state takes one row, not {rows}")
        else:
            results = self._run_rows(chosen.subgraph, arguments, rows, limits)
        by_tensor = dict(zip(graph.outputs, results, strict=True))
        return {name: by_tensor[tensor] for name, tensor in chosen.outputs.items()}

    def _run_rows(self, subgraph: int, arguments: Sequence[Array], rows: int, limits: Limits) -> list[Array]:
        context = self._engine.context(subgraph, {}, limits)
        initial, results = context.state, []
        for row in range(rows):
            context.state = dict(initial)
            results.append(self._engine.run(subgraph, [x[row : row + 1] for x in arguments], context))
            context.free_bytes -= sum(result.nbytes for result in results[-1])
        return [_stack(parts) for parts in zip(*results, strict=True)]


def _stack(parts: Sequence[Array]) -> Array:
    if any(part.shape != parts[0].shape for part in parts):
        raise InputError("the rows give outputs of different shapes; send them one at a time")
    return np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
