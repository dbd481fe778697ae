"""The request path that every protocol shares."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from service.errors import ServiceError, deadline_exceeded, explain, too_large
from service.inference.call import Call, Caller, Message, Reply, Target, Tensors
from service.inference.runner import Job
from service.inference.sequences import OpenSequence, Sequences
from service.models.catalog import Catalog, require_ready
from service.models.index import Version
from service.models.registry import Loaded, Registry, Served
from service.settings import Settings

T = TypeVar("T")

#: Bodies and results up to these sizes take a few milliseconds at most, and are coded on the event loop.
_INLINE_BODY = 2**20
_INLINE_RESULT = 2**17
_INLINE_ITEMS = 64
#: A long batch joins the queue a part at a time, so that other requests get in between.
_WINDOW = 256


class Pipeline:
    def __init__(self, settings: Settings, catalog: Catalog, registry: Registry, sequences: Sequences) -> None:
        self._settings = settings
        self._catalog = catalog
        self._registry = registry
        self._sequences = sequences
        # Few, since each may hold a whole decoded photograph.
        self._codecs = ThreadPoolExecutor(4, "codec")

    def off_loop(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._codecs, work, *arguments)

    async def infer(self, protocol: Callable[[Message], Call], message: Message, caller: Caller) -> Reply:
        began = time.monotonic()
        large = len(message.body) > _INLINE_BODY
        call = await self.off_loop(protocol, message) if large else protocol(message)
        call.costly |= large
        request = _Request(call, caller, began, min(call.timeout or float("inf"), self._settings.request_timeout))
        try:
            reply = await (self._answer(request, None) if call.sequence is None else self._step(request))
        except Exception as error:
            if request.served:
                request.served.counters.failed(explain(error).status, time.monotonic() - began)
            raise
        finally:
            if request.served:
                request.served.leave()
        assert request.served
        total, decode, compute, encode = time.monotonic() - began, request.decode, request.compute, request.encode
        request.served.counters.succeeded(total, (decode, max(0, total - decode - compute - encode), compute, encode))
        return reply

    async def _step(self, request: "_Request") -> Reply:
        call = request.call
        assert call.sequence
        await self._catalog.find(call.model, call.version)  # An unknown model is that, and not an unknown sequence.
        async with self._sequences.step(call.model, call.sequence) as sequence:
            return await self._answer(request, sequence)

    async def _answer(self, request: "_Request", sequence: OpenSequence | None) -> Reply:
        call = request.call
        number = sequence.version if sequence and call.version is None else call.version
        version = await self._catalog.find(call.model, number)
        served = self._accept(request, version)
        if sequence:
            sequence.bind(version)
        loaded = served.loaded or await self._load(served, request.deadline)
        target = loaded.targets[loaded.session.signature(call.signature).key]

        started = time.monotonic()
        items = await self.off_loop(call.decode, target) if call.costly else call.decode(target)
        request.decode += time.monotonic() - started
        self._require_rows(target, items)
        if call.costly:
            request.caller.charge(_nbytes(items))

        results = await self._run(request, loaded, target, items, sequence)

        started = time.monotonic()
        large = len(results) > _INLINE_ITEMS or _nbytes(results) > _INLINE_RESULT
        reply = await self.off_loop(call.encode, target, results) if large else call.encode(target, results)
        request.encode = time.monotonic() - started
        return reply

    def _accept(self, request: "_Request", version: Version) -> Served:
        require_ready(version)
        served = request.served = self._registry.get(version)
        served.enter(request.began)
        if served.active > self._settings.max_queue:
            message = f'the queue of model "{version.name}" is full (TFLSERVE_MAX_QUEUE); try again shortly'
            raise ServiceError(429, "overloaded", message)
        return served

    async def _load(self, served: Served, deadline: float) -> Loaded:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await asyncio.shield(self._registry.load(served))
        except TimeoutError:
            raise deadline_exceeded() from None

    def _require_rows(self, target: Target, items: list[Tensors]) -> None:
        rows = len(items)
        for name, tensor in target.signature.inputs.items():
            wanted = tensor.shape_signature
            if wanted[:1] == (1,) or (target.rows_independent and len(wanted) > 1):
                rows = max(rows, sum(len(item[name]) for item in items))
        if rows > self._settings.max_rows:
            raise too_large(f"the number of rows ({rows})", self._settings.max_rows, "TFLSERVE_MAX_ROWS")

    async def _run(
        self, request: "_Request", loaded: Loaded, target: Target, items: list[Tensors], sequence: OpenSequence | None
    ) -> list[Tensors]:
        state = None
        if sequence:
            state = sequence.state = sequence.state or loaded.session.new_state()
        window = 1 if sequence else _WINDOW
        results: list[Tensors] = []
        held = 0
        for start in range(0, len(items), window):
            jobs = [
                Job(target, x, request.deadline, request.caller.is_gone, state) for x in items[start : start + window]
            ]
            outcomes = [loaded.batcher.submit(job) for job in jobs]
            try:
                for outcome in outcomes:
                    results.append(await outcome)
                    held += sum(array.nbytes for array in results[-1].values())
                    if held > self._settings.request_memory:
                        message = "the results do not fit in the request's memory budget (TFLSERVE_REQUEST_MEMORY)"
                        raise ServiceError(422, "memory_budget", f"{message}; send fewer items")
            finally:
                for outcome in outcomes:
                    outcome.cancel()
            request.compute += max(job.finished for job in jobs) - min(job.started for job in jobs)
        return results


class _Request:
    """A call on its way, and the seconds that its stages have taken."""

    def __init__(self, call: Call, caller: Caller, began: float, timeout: float) -> None:
        self.call = call
        self.caller = caller
        self.began = began
        self.deadline = began + timeout
        self.served: Served | None = None
        self.decode = time.monotonic() - began
        self.compute = self.encode = 0.0


def _nbytes(items: list[Tensors]) -> int:
    return sum(array.nbytes for item in items for array in item.values())
