"""Drives servers with wrk, in turns."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from statistics import median

import httpx
from servers import CLIENT_CORE, HERE, Server


@dataclass
class Contender:
    """One kind of request to one server, and what each turn measured."""

    label: str
    server: Server
    path: str
    body: bytes
    content_type: str = "application/json"
    turns: list = field(default_factory=list)

    def ask(self):
        headers = {"content-type": self.content_type}
        url = self.server.url + self.path
        return (
            httpx.post(url, content=self.body, headers=headers, timeout=120, trust_env=False).raise_for_status().json()
        )

    def turn(self, connections, seconds):
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.body)
            file.flush()
            options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", HERE / "post.lua"]
            command = ["taskset", "-c", str(CLIENT_CORE), "wrk", *options, self.server.url + self.path]
            before = self.server.cpu_seconds()
            said = subprocess.run([*command, "--", file.name, self.content_type], capture_output=True, check=True)
            cpu = self.server.cpu_seconds() - before
        self.ask()  # Answered behind what wrk left in the queue, which must not run into the next turn.
        result = json.loads(said.stdout.splitlines()[-1])
        if result["errors"] or not result["requests"]:
            raise SystemExit(f"{self.label}: {result}; with no requests, raise --seconds")
        return result | {
            "rate": 1e6 * result["requests"] / result["microseconds"],
            "cpu": 1e6 * cpu / result["requests"],
        }

    def figure(self, key):
        return median(turn[key] for turn in self.turns)

    def ratio(self, other, key="rate"):
        return median(ours[key] / theirs[key] for ours, theirs in zip(self.turns, other.turns, strict=True))


def print_table(title, contenders):
    print(f"\n{title}\n{'':28}{'requests/s':>11}{'p50 ms':>10}{'p99 ms':>10}{'CPU µs each':>13}")
    for contender in contenders:
        rate, p50, p99, cpu = map(contender.figure, ("rate", "p50", "p99", "cpu"))
        print(f"{contender.label:28}{rate:11.1f}{p50 / 1000:10.3f}{p99 / 1000:10.3f}{cpu:13.0f}", flush=True)
