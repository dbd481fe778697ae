"""Named locks that hold across workers, and that a dying worker lets go of."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary


class Locks:
    """A name is one byte of a lock file. The system tells processes apart, and an asyncio lock tells tasks apart."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._local: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[None]:
        async with self._local.setdefault(name, asyncio.Lock()):
            pause = 0.001
            while not self.take(name):
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.02)
            try:
                yield
            finally:
                self._release(name)

    def is_free(self, name: str) -> bool:
        """Whether `hold` would get the lock now."""
        if ((local := self._local.get(name)) and local.locked()) or not self.take(name):
            return False
        self._release(name)
        return True

    def _release(self, name: str) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _offset(name))

    def take(self, name: str) -> bool:
        """Take a lock for this process, unless another has it."""
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset(name))
        except (BlockingIOError, PermissionError):
            return False
        return True


def _offset(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())
