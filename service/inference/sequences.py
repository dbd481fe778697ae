"""The state of sequences, in files of the run directory, so that any worker can take the next step."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import runtime
from service.errors import ServiceError, too_large
from service.inference.call import SequenceStep
from service.models.index import Version
from service.process.locks import Locks
from service.process.workspace import Workspace
from service.settings import Settings


@dataclass
class OpenSequence:
    """A sequence stays with the version that it started on. With no state, it is starting."""

    state: runtime.State | None = None
    version: int | None = None
    digest: str | None = None

    def bind(self, version: Version) -> None:
        if self.state is not None and (version.number, version.digest) != (self.version, self.digest):
            message = f"the sequence began on another model file (version {self.version}); start it again"
            raise ServiceError(409, "sequence_conflict", message)
        self.version, self.digest = version.number, version.digest


class Sequences:
    def __init__(self, settings: Settings, workspace: Workspace, locks: Locks) -> None:
        self._settings = settings
        self._workspace = workspace
        self._locks = locks

    def count(self) -> int:
        return len(os.listdir(self._workspace.sequences))

    @asynccontextmanager
    async def step(self, model: str, step: SequenceStep) -> AsyncIterator[OpenSequence]:
        """Hold a sequence for one request. Its state is saved only if the block succeeds."""
        path = self._workspace.sequences / hashlib.sha256(f"{model}/{step.id}".encode()).hexdigest()
        async with self._locks.hold(path.name):
            sequence = OpenSequence() if step.start else await asyncio.to_thread(self._read, path, step)
            yield sequence
            if step.end:
                path.unlink(missing_ok=True)
            elif path.exists():
                await asyncio.to_thread(self._write, path, sequence)
            else:
                await self._add(path, sequence)

    async def expire(self) -> None:
        for path in await asyncio.to_thread(lambda: list(filter(self._expired, self._workspace.sequences.iterdir()))):
            if self._locks.is_free(path.name):
                async with self._locks.hold(path.name):
                    if self._expired(path):
                        path.unlink(missing_ok=True)

    async def _add(self, path: Path, sequence: OpenSequence) -> None:
        limit = self._settings.max_sequences
        if self.count() >= limit:
            await self.expire()
        async with self._locks.hold("sequences"):
            if self.count() >= limit:
                message = f"{limit} sequences are open (TFLSERVE_MAX_SEQUENCES); end some, or try again later"
                raise ServiceError(429, "too_many_sequences", message)
            await asyncio.to_thread(self._write, path, sequence)

    def _expired(self, path: Path) -> bool:
        try:
            return time.time() - path.stat().st_mtime > self._settings.sequence_timeout
        except FileNotFoundError:
            return True

    def _read(self, path: Path, step: SequenceStep) -> OpenSequence:
        with suppress(FileNotFoundError):
            if not self._expired(path):
                version, digest, saved = path.read_bytes().split(b" ", 2)
                return OpenSequence(runtime.State.from_bytes(saved), int(version), digest.decode())
        cause = f"it was never started, has ended, or was idle for {self._settings.sequence_timeout:g} s"
        raise ServiceError(404, "unknown_sequence", f'there is no sequence "{step.id}": {cause}. Send "start": true')

    def _write(self, path: Path, sequence: OpenSequence) -> None:
        saved = (sequence.state or runtime.State()).to_bytes()
        if len(saved) > self._settings.max_state_bytes:
            raise too_large("the sequence's state in bytes", self._settings.max_state_bytes, "TFLSERVE_MAX_STATE_BYTES")
        self._workspace.write(path, f"{sequence.version} {sequence.digest} ".encode() + saved)
