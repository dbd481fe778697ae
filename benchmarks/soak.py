"""Overloads a server while its models change and a worker dies: python -m benchmarks.soak [--seconds 600]

Requests leave on a schedule, whether or not earlier ones were answered, at twice the rate that the server was first
seen to carry, or twice what it carried in the last second if that is more. The status is 1 if a check fails.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import aiohttp
import numpy as np
import psutil
import uvloop

from tests.support.models import Op, T, build, const, options
from tests.support.server import serving

FEATURES, WIDTH, POSITIONS, LAYERS = 8, 256, 384, 10
WORKERS, QUEUE = 2, 32
SECONDS_PER_UPLOAD = 3
CAPACITY_SECONDS = 10
MODELS = ("steady", "changing")


def factor_of(name: str, version: int) -> int:
    """Two files take turns, and two new ones follow every forty versions. So each upload changes the right answer,
    but few need a trial, which yields to inference and so takes long under overload."""
    return -1 if name == "steady" else 2 * (version // 40) + version % 2 + 1


def costly_scale(factor: int) -> bytes:
    """y = factor * x, exactly, by way of enough arithmetic that the server tires long before its client."""
    x, y = T((-1, 1, FEATURES), name="x"), T((-1, FEATURES), name="y")
    widths = [FEATURES, *[WIDTH] * (LAYERS + 1), FEATURES]
    stages = [T((-1, POSITIONS, width)) for width in widths]
    identities = {shape: const(np.eye(*shape, dtype=np.float32)) for shape in pairwise(widths)}
    table = options("FullyConnectedOptions", keep_num_dims=True)
    return build(
        Op("MUL", [x, const(np.full((1, POSITIONS, 1), factor, np.float32))], [stages[0]]),
        *(
            Op("FULLY_CONNECTED", [before, identities[after.shape[2], before.shape[2]], None], [after], table)
            for before, after in pairwise(stages)
        ),
        Op("REDUCE_MAX", [stages[-1], const([1])], [y], options("ReducerOptions")),
    )


class Soak:
    def __init__(self, client: aiohttp.ClientSession, server: psutil.Process) -> None:
        self.client, self.server = client, server
        self.random = random.Random(0)
        self.latest = dict.fromkeys(MODELS, 2)
        self.answers: Counter[str] = Counter()
        self.changes: Counter[str] = Counter()
        self.lost_at: list[float] = []
        self.killed_at = float("inf")
        #: The time and the resident MiB, after each upload: no trial is running then.
        self.memory: list[tuple[float, float]] = []
        self.peak = 0.0

    async def invoke(self) -> None:
        name = self.random.choice(MODELS)
        row, acknowledged = [self.random.randrange(-9999, 9999) for _ in range(FEATURES)], self.latest[name]
        try:
            async with self.client.post("/invoke", json={"model": name, "inputs": [[row]]}) as response:
                answer = await response.json()
        except (aiohttp.ClientError, TimeoutError):
            self.lost_at.append(time.monotonic())
            return
        if response.status != 200:
            self.answers[str(response.status)] += 1
            return
        expected = [[factor_of(name, answer["version"]) * value for value in row]]
        right = answer["outputs"] == {"y": expected} and answer["version"] >= acknowledged
        self.answers["right" if right else "wrong"] += 1

    async def capacity(self, seconds: float) -> float:
        """Right answers a second, for clients that keep the queues busy but each wait for their answer."""

        async def one_client() -> None:
            while time.monotonic() < began + seconds:
                await self.invoke()

        began, before = time.monotonic(), self.answers["right"]
        await asyncio.gather(*(one_client() for _ in range(WORKERS * QUEUE)))
        return (self.answers["right"] - before) / (time.monotonic() - began)

    async def overload(self, capacity: float, until: asyncio.Task[None]) -> None:
        carried = capacity
        async with asyncio.TaskGroup() as requests:
            while not until.done():
                began, before = time.monotonic(), self.answers["right"]
                rate = round(2 * max(capacity, carried))
                for number in range(1, rate + 1):
                    requests.create_task(self.invoke())
                    await asyncio.sleep(began + number / rate - time.monotonic())
                carried = (self.answers["right"] - before) / (time.monotonic() - began)
                self.peak = max(self.peak, self.resident())

    async def change_models(self, uploads: int) -> None:
        began = time.monotonic()
        async with asyncio.TaskGroup() as deletes:
            for number in range(1, uploads + 1):
                await self.upload()
                self.memory.append((time.monotonic(), self.resident()))
                deletion = deletes.create_task(self.delete(self.latest["changing"] - 2))
                if number == uploads // 8 + 1:  # Early, so that the fresh worker has time to show a leak too.
                    await deletion
                    self.kill_worker()
                    await asyncio.sleep(1)
                await asyncio.sleep(began + number * SECONDS_PER_UPLOAD - time.monotonic())
                if number % 10 == 0:
                    print(f"{time.monotonic() - began:4.0f} s {self.memory[-1][1]:.1f} MiB {self.answers}", flush=True)

    async def upload(self) -> None:
        content = costly_scale(factor_of("changing", self.latest["changing"] + 1))
        async with self.client.put("/models/changing", data=content, raise_for_status=True) as response:
            self.latest["changing"] = (await response.json())["version"]
            self.changes["uploads"] += 1

    async def delete(self, version: int) -> None:
        async with self.client.delete("/models/changing", params={"version": version}, raise_for_status=True):
            self.changes["deletes"] += 1

    def kill_worker(self) -> None:
        self.server.children()[0].kill()
        self.killed_at = time.monotonic()
        self.changes["workers killed"] += 1

    def resident(self) -> float:
        total = 0
        for process in (self.server, *self.server.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 2**20

    def resident_near(self, moment: float) -> float:
        """The median of the five nearest samples, since each depends on what is in flight."""
        return median(size for _, size in sorted(self.memory, key=lambda sample: abs(sample[0] - moment))[:5])


async def run(url: str, server: psutil.Process, seconds: int) -> dict[str, bool]:
    """Prints the figures, and gives the outcome of each check."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout(60)) as client:
        soak = Soak(client, server)
        await soak.capacity(2)  # Loads the models.
        capacity = await soak.capacity(CAPACITY_SECONDS)
        print(f"capacity: {capacity:.0f} requests/s", flush=True)
        began, before = time.monotonic(), soak.answers.copy()
        async with asyncio.timeout(2 * seconds), asyncio.TaskGroup() as tasks:
            await soak.overload(capacity, tasks.create_task(soak.change_models(seconds // SECONDS_PER_UPLOAD)))
    ended, answers = time.monotonic(), soak.answers - before
    first, last = soak.resident_near(began + min(60, seconds / 2)), soak.resident_near(ended)
    print(f"{ended - began:.0f} s at {answers.total() / (ended - began):.0f} requests/s: {dict(answers)}")
    print(f"{dict(soak.changes)}, {len(soak.lost_at)} requests lost")
    print(f"resident: {first:.1f} MiB, then {last:.1f} MiB ({last / first - 1:+.1%}); {soak.peak:.0f} MiB at most")
    return {
        "no wrong or stale answer": not soak.answers["wrong"] and answers["right"] > 0,
        "overloaded": answers["429"] + answers["503"] > answers.total() / 3,
        "no other error": soak.answers.keys() <= {"right", "wrong", "429", "503"},
        "requests lost only with the worker": all(0 <= moment - soak.killed_at < 5 for moment in soak.lost_at),
        "the worker was replaced": len(server.children()) == WORKERS,
        "memory within 10%": abs(last / first - 1) <= 0.1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    files = {f"{name}/{n}/model.tflite": costly_scale(factor_of(name, n)) for name in MODELS for n in (1, 2)}
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder), files, workers=WORKERS, max_queue=QUEUE, poll_interval=2) as server,
    ):
        for name in MODELS:  # Their trials must not run into the measurement of capacity.
            server.get(f"/models/{name}", params={"version": 1}).raise_for_status()
        checks = uvloop.run(run(server.url, psutil.Process(server.process.pid), seconds))
    for name, passed in checks.items():
        print(f"{'ok    ' if passed else 'FAILED'} {name}")
    raise SystemExit(not all(checks.values()))


if __name__ == "__main__":
    main()
