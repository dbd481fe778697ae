"""The threads of a worker that load and run models."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from service.process.board import COMPUTE_THREADS, Activities, Seat

T = TypeVar("T")


class Compute:
    def __init__(self, seat: Seat) -> None:
        self._activities = Activities(seat)
        self._threads = ThreadPoolExecutor(COMPUTE_THREADS, "compute")

    def in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    def attributed(self, digest: bytes, due: float, work: Callable[..., T], *arguments: Any) -> T:
        """Do some work while the supervisor can see whose it is, and by when it should end."""
        activity = self._activities.mine()
        activity.due = due
        activity.digest = digest
        try:
            return work(*arguments)
        finally:
            activity.digest = b""
