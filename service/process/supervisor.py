"""Starts the workers on one socket, replaces those that die or hang, and quarantines the models that kill them."""

import ctypes
import multiprocessing
import re
import resource
import signal
import socket
import time
from collections import defaultdict
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from service import logs
from service.plugins import load_plugins
from service.process import worker
from service.process.board import Board
from service.process.workspace import Workspace
from service.settings import Settings
from service.store import open_store

#: Deaths further apart than this do not add up to a quarantine.
_STRIKE_WINDOW = 600
#: How long a run may overstay its deadline: a single operator cannot be interrupted.
_OVERSTAY = 10
_SILENCE = 60


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    logs.configure()
    with suppress(ValueError, OSError):  # Each connection and each loaded model holds a descriptor.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    load_plugins(settings.plugins)
    worker.check_tls(settings)
    open_store(settings.models)  # A store that cannot be opened is one message here, not a traceback from each worker.
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.create_server((settings.host, settings.port), family=family, backlog=2048) as listener:
        workspace = Workspace(settings.cache_dir)
        try:
            Supervisor(settings, workspace, listener).run()
        finally:
            workspace.clear()


class Supervisor:
    def __init__(self, settings: Settings, workspace: Workspace, listener: socket.socket) -> None:
        self._settings = settings
        self._workspace = workspace
        self._listener = listener
        self._board = Board(settings.workers)
        self._workers: dict[int, BaseProcess] = {}
        self._strikes: defaultdict[str, list[float]] = defaultdict(list)
        self._stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._request_stop)
        try:
            for seat in range(self._settings.workers):
                self._start(seat)
            logs.info("serving", url=self._url(), models=self._settings.models, workers=self._settings.workers)
            while not self._stopping:
                wait([process.sentinel for process in self._workers.values()], timeout=0.2)
                for seat in self._workers:
                    self._check(seat)
        finally:
            self._stop()

    def _url(self) -> str:
        host, port = self._listener.getsockname()[:2]
        scheme = "https" if self._settings.ssl_certfile else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    def _request_stop(self, *_: object) -> None:
        self._stopping = True

    def _start(self, seat: int) -> None:
        place = self._board.seats[seat]
        ctypes.memset(place.activities, 0, ctypes.sizeof(place.activities))
        place.pid, place.heartbeat = 0, time.monotonic()
        # The supervisor has no threads, so forking is safe; workers share its imports and start at once.
        arguments = (self._settings, self._workspace, self._board, seat, self._listener)
        self._workers[seat] = multiprocessing.get_context("fork").Process(target=worker.run, args=arguments)
        self._workers[seat].start()

    def _check(self, seat: int) -> None:
        process, place, now = self._workers[seat], self._board.seats[seat], time.monotonic()
        if process.is_alive():
            suspects = {a.digest.decode() for a in place.activities if a.digest and now > a.due + _OVERSTAY}
            if not suspects and now < place.heartbeat + _SILENCE:
                return
            process.kill()
            process.join()
            cause, trace = "hung", ""
        elif self._stopping:
            return
        elif not place.pid and (process.exitcode or 0) > 0:
            raise ChildProcessError("a worker failed to start; the log above says why")
        else:
            code = process.exitcode or 0
            cause = f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
            trace = self._workspace.crash_log(seat).read_text(errors="replace") if place.pid else ""
            suspects = self._running_at_death(seat, trace)
        logs.error(f"a worker {cause}; replacing it", worker=process.pid, running=sorted(suspects), traceback=trace)
        for digest in suspects:
            self._strike(digest, cause)
        self._workspace.remove_scratch_of(place.pid)
        self._board.header.restarts += 1
        process.close()
        self._start(seat)

    def _running_at_death(self, seat: int, trace: str) -> set[str]:
        """The model of the thread that faulted or, where none did, every model that was running."""
        running = {a.thread: a.digest.decode() for a in self._board.seats[seat].activities if a.digest}
        faulted = re.search(r"Current thread (0x[0-9a-f]+)", trace)
        culprit = running.get(int(faulted[1], 16)) if faulted else None
        return {culprit} if culprit else set(running.values())

    def _strike(self, digest: str, cause: str) -> None:
        now = time.monotonic()
        strikes = self._strikes[digest] = [*(t for t in self._strikes[digest] if now - t < _STRIKE_WINDOW), now]
        if len(strikes) >= self._settings.quarantine_after:
            reason = f"workers were lost while running it ({len(strikes)} in all); the last one {cause}"
            self._workspace.write(self._workspace.quarantine / digest, reason.encode())
            self._board.announce_change()
            del self._strikes[digest]
            logs.error("a model is quarantined", sha256=digest, reason=reason)

    def _stop(self) -> None:
        self._listener.close()
        for process in self._workers.values():
            process.terminate()
        deadline = time.monotonic() + worker.shutdown_seconds(self._settings) + 1
        for process in self._workers.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
        logs.info("stopped")
