"""How a server's CPU time grows with its store or a request: python -m benchmarks.service_scaling [--models 100]

Each ratio is the time at ten times the size over the time at the size, so linear growth reads 10. All the models are
one tiny file: a trial for each would cost the same whatever else is stored, and hide the rest.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from tests.support.served import centre, scale
from tests.support.server import Server, serving

#: The system counts CPU time in hundredths of a second.
ENOUGH_SECONDS = 0.2
IDLE_SECONDS = 5
NEVER = 3600
ROW = [1.0, 2.0, 3.0]


def cpu_seconds(server: Server) -> float:
    """Of the supervisor and its workers, without their trials."""
    times = [psutil.Process(pid).cpu_times() for pid in (server.process.pid, *server.workers())]
    return sum(spent.user + spent.system for spent in times)


def cost(server: Server, action: Callable[[], object]) -> float:
    """The least of three rounds, since a first run compiles and touches fresh memory."""
    return min(round_cost(server, action) for _ in range(3))


def round_cost(server: Server, action: Callable[[], object]) -> float:
    before, repeats = cpu_seconds(server), 0
    while (spent := cpu_seconds(server) - before) < ENOUGH_SECONDS:
        action()
        repeats += 1
    return spent / repeats


def store_costs(count: int) -> dict[str, float]:
    model, names = scale(2), [f"model{number}" for number in range(count)]
    new_names = (f"new{number}" for number in itertools.count())

    def invoke_each(server: Server) -> float:
        before = cpu_seconds(server)
        for name in names:
            server.outputs(name, ROW)
        return cpu_seconds(server) - before

    def upload_and_delete(server: Server) -> None:
        server.upload(name := next(new_names), model)
        server.delete(f"/models/{name}").raise_for_status()

    with tempfile.TemporaryDirectory() as folder:
        with serving(Path(folder), dict.fromkeys(names, model), poll_interval=NEVER) as server:
            costs = {"start-up": cpu_seconds(server), "loading all": invoke_each(server)}
            for path in ("/models", "/metrics"):
                costs[f"GET {path}"] = cost(server, lambda path=path: server.get(path).raise_for_status())
            costs["an upload and a delete"] = cost(server, partial(upload_and_delete, server))
        with serving(Path(folder), poll_interval=0.25) as server:
            before = cpu_seconds(server)
            time.sleep(IDLE_SECONDS)
            costs["a second of polling"] = (cpu_seconds(server) - before) / IDLE_SECONDS
    return costs


def request_costs(server: Server, count: int) -> dict[str, float]:
    def send(body: str) -> None:
        server.post("/invoke", content=body).raise_for_status()

    requests = {
        "rows": {"model": "independent", "inputs": [ROW] * count},
        "batch items, merged": {"model": "independent", "batch": [[ROW]] * count},
        "batch items, run singly": {"model": "dependent", "batch": [[ROW]] * count},
    }
    return {name: cost(server, partial(send, json.dumps(body))) for name, body in requests.items()}


def print_table(what: str, size: int, measure: Callable[[int], dict[str, float]]) -> None:
    small, large = measure(size), measure(10 * size)
    print(f"| {what} | {size:,} | {10 * size:,} | Ratio |\n|---|---|---|---|")
    for name, before in small.items():
        print(f"| {name} | {before * 1000:,.1f} ms | {large[name] * 1000:,.1f} ms | {large[name] / before:.1f} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--rows", type=int, default=5000)
    arguments = parser.parse_args()
    print_table("Stored models", arguments.models, store_costs)
    files = {"independent": scale(2), "dependent": centre(2)}
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), files, poll_interval=NEVER) as server:
        print_table("In one request", arguments.rows, partial(request_costs, server))


if __name__ == "__main__":
    main()
