"""The memory of one run of a program. Concurrent runs have a frame each, and share only constants."""

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial

import numpy as np

from runtime.compiler.driver import driver, helpers
from runtime.compiler.program import Program, allocate
from runtime.graph import Array

_BOARD_BYTES_PER_PART = 128
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Frame:
    def __init__(self, program: Program, arena: Array | None = None) -> None:
        self.program = program
        self._arena = allocate(program.arena_bytes) if arena is None else arena
        self._table = program.table + program.in_arena * self._arena.ctypes.data
        self._address = ctypes.c_void_p(self._table.ctypes.data)
        #: The program's inputs, outputs and variables.
        self.ports = [port.within(self._arena) for port in program.ports]
        #: Its first element is set by a run that met an index out of range.
        self.fault = program.fault.within(self._arena).data
        self.run: Callable[[], None] = partial(driver().run, self._address)
        if program.threads > 1:
            self.run = _Team(program, self._arena, self._table).run

    def run_in_slices(self, check: Callable[[], None]) -> None:
        """A run as many short calls, with a check before each that may raise. Native code cannot be interrupted."""
        for step in self.program.steps:
            address, rounds, parts = self._table[step.position : step.position + 3].tolist()
            work = partial(_KERNEL(address), self._table[step.position + 4 :].ctypes.data)
            count = min(step.calls * parts, rounds)
            slices = [(rounds * n // count, rounds * (n + 1) // count) for n in range(count)]
            for first in range(0, count, parts):
                check()
                own, *others = slices[first : first + parts]
                helping = [helpers().submit(work, *other) for other in others]
                try:
                    work(*own)
                finally:  # The helpers write to this frame's memory, which must outlive them.
                    wait(helping)

    def run_rows(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """One native call for any number of rows, from and to contiguous arrays whose first axis counts them."""
        block, count = self.program.rows, len(inputs[0])
        words = [
            [
                array.ctypes.data,
                self._arena.ctypes.data + port.offset,
                array.nbytes // count,
                port.strides[0] * (block > 1),
            ]
            for array, port in zip([*inputs, *outputs], self.program.ports, strict=True)
        ]
        end = [[0] * 4]
        lists = np.array(words[: len(inputs)] + end + words[len(inputs) :] + end, np.int64)
        start = lists.ctypes.data
        driver().run_rows(self._address, start, start + lists.strides[0] * (len(inputs) + 1), count, block)

    def time_steps(self, repeats: int) -> list[float]:
        """The least seconds that each step takes on one thread, with the caches as the steps before it leave them."""
        bounds = [step.position for step in self.program.steps] + [len(self._table) - 1]
        tables = [np.append(self._table[start:end], 0) for start, end in itertools.pairwise(bounds)]
        tables.append(np.zeros(1, np.int64))  # An empty table measures the call itself.
        calls = [partial(driver().run, ctypes.c_void_p(table.ctypes.data)) for table in tables]
        least = [float("inf")] * len(calls)
        for _, (number, call) in itertools.product(range(repeats), enumerate(calls)):
            start = time.perf_counter()
            call()
            least[number] = min(least[number], time.perf_counter() - start)
        return [max(seconds - least[-1], 0.0) for seconds in least[:-1]]


class _Team:
    """Runs a frame on several threads. A helper that starts late keeps this object, and so the memory, alive."""

    def __init__(self, program: Program, arena: Array, table: Array) -> None:
        board = allocate(_BOARD_BYTES_PER_PART * program.parts)
        self._memory = program, arena, table, board
        self._join = partial(driver().run_together, table.ctypes.data, board.ctypes.data)
        self._threads = program.threads
        self._epoch = 0

    def run(self) -> None:
        self._epoch += 1
        for thread in range(1, self._threads):
            helpers().submit(self._help, self._epoch, thread)
        self._join(self._epoch, 0)

    def _help(self, epoch: int, thread: int) -> None:
        self._join(epoch, thread)
