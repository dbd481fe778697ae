"""One model made ready to run: its plans, their runners and its initial state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.context import Context, Limits, Runner
from runtime.executor import Routine
from runtime.graph import Array, Model
from runtime.plan import Plan, plan

NO_LIMITS = Limits()


class Engine:
    """Safe to share between threads. Subgraphs are prepared on first use, so one that cannot run harms no other."""

    def __init__(self, model: Model, compiled: bool, threads: int) -> None:
        self.model = model
        self._plans: dict[int, Plan] = {}
        self._runners: dict[int, Runner] = {}
        self._initial: dict[int, dict[str, Any]] = {}

    def plan(self, subgraph: int) -> Plan:
        if subgraph not in self._plans:
            self._plans.setdefault(subgraph, plan(self.model, subgraph))
        return self._plans[subgraph]

    def reachable(self, subgraph: int) -> list[Plan]:
        """The plans of a subgraph and of all that it can call. Raises UnsupportedError if one cannot run."""
        indices = [subgraph]
        for index in indices:
            indices += self.plan(index).callees.difference(indices)
        return [self.plan(index) for index in indices]

    def is_stateful(self, subgraph: int) -> bool:
        return any(step.stateful for plan in self.reachable(subgraph) for step in plan.steps)

    def runner(self, subgraph: int) -> Runner:
        if subgraph not in self._runners:
            planned = self.plan(subgraph)
            self._runners.setdefault(subgraph, Routine(planned.steps, planned.inputs, planned.outputs))
        return self._runners[subgraph]

    def context(self, subgraph: int, state: dict[str, Any], limits: Limits) -> Context:
        """A context on a copy of `state`. An empty state stands for the initial one."""
        return Context(self.model, self.runner, dict(state or self.initial_state(subgraph, limits)), limits)

    def initial_state(self, subgraph: int, limits: Limits) -> dict[str, Any]:
        """What the subgraph's CALL_ONCE nodes set up, computed once for all runs."""
        if subgraph not in self._initial:
            context = Context(self.model, self.runner, {}, limits)
            with np.errstate(all="ignore"):
                for step in self.reachable(subgraph)[0].steps:
                    if step.node.code == "CALL_ONCE":
                        step((), context)
            self._initial[subgraph] = context.state
        return self._initial[subgraph]

    def run(self, subgraph: int, inputs: Sequence[Array], context: Context) -> list[Array]:
        """The results are the caller's own: they share memory with no input, constant or state."""
        with np.errstate(all="ignore"):
            return [np.array(result, order="C") for result in self.runner(subgraph)(inputs, context)]
