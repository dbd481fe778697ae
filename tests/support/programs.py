"""Run outside programs, and servers on loopback, for the length of a test."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "service/example"
PATIENCE_SECONDS = 120


def program(name: str) -> str:
    """The path of a program. Without it the test is skipped, except in CI, which must run everything."""
    path = shutil.which(name)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is not on the PATH")
    return path


def run(*command: object, **options) -> str:
    """The output of a command that must succeed."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check: Callable[[], object]):
    """The first true result of `check`. A server that is not listening yet counts as false."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := check():
                return result
        time.sleep(0.1)
    pytest.fail(f"still false after {PATIENCE_SECONDS} seconds")


@contextmanager
def running(*command: object, ready: Callable[[], object] | str, **options) -> Iterator[subprocess.Popen]:
    """A server, from when `ready` (a check, or a URL that answers 200) holds. It ends with all that it started."""
    process = subprocess.Popen([*map(str, command)], start_new_session=True, **options)

    def is_ready() -> object:
        assert process.poll() is None, f"{command[0]} ended with status {process.returncode}"
        return httpx.get(ready).is_success if isinstance(ready, str) else ready()

    try:
        eventually(is_ready)
        yield process
    finally:
        kill(process)


def kill(process: subprocess.Popen) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def read_sample(url: str, model: str = "digits") -> str:
    """The label that a server gives to the example's picture of a seven."""
    picture = (EXAMPLE / "sample.png").read_bytes()
    answer = httpx.post(f"{url}/models/{model}/invoke?top_k=1", content=picture, timeout=PATIENCE_SECONDS)
    assert answer.is_success, answer.text
    return answer.json()["outputs"]["scores"][0][0]["label"]
