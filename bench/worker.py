"""The timing method, and both ends of the pipe between run.py and a framework's process.

The process reads lines of `DEVICE WORKLOAD PRECISION PEER`, and answers each with a line of JSON.
"""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from catalog import WORKLOADS, Spec
from table import Row

READY = "ready"  # what a process of pretrained_peer.py prints before it waits for its turn


@dataclass
class Subject:
    run: Callable[[int], None]  # makes that many calls, and waits once
    steps_per_call: int = 1

    def seconds(self, calls: int) -> float:
        start = time.perf_counter()
        self.run(calls)
        return (time.perf_counter() - start) / calls

    def microseconds(self) -> float:
        """Return the median time of a step over 7 rounds of about 50 ms."""
        self.seconds(3)
        calls = max(3, int(0.05 / self.seconds(5)))
        self.seconds(calls)  # the clocks fall while a peer compiles
        return statistics.median(self.seconds(calls) for _ in range(7)) / self.steps_per_call * 1e6


def serve(prepare: Callable[[Spec, str, str, str], Subject], version: str) -> None:
    """Answer each request by measuring what prepare(spec, device, precision, peer) returns."""
    for line in sys.stdin:
        device, name, precision, peer = line.split()
        row: Row = {"peer": peer, "version": version}
        try:
            start = time.perf_counter()
            subject = prepare(WORKLOADS[name].spec, device, precision, peer)
            subject.run(1)
            row["first_step_s"] = round(time.perf_counter() - start, 2)
            row["us"] = round(subject.microseconds(), 2)
        except Exception as err:  # noqa: BLE001
            row["error"] = repr(err)[:300]
        print(json.dumps(row), flush=True)


class Framework:
    """A process that serves one framework's peers. After a failure, which may leave the GPU's context broken, it starts anew."""

    def __init__(self, script: Path, limit_s: float) -> None:
        self.script, self.limit_s = script, limit_s
        self.process: subprocess.Popen[str] | None = None

    def measure(self, device: str, name: str, precision: str, peer: str) -> Row:
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | os.environ
        pipe = subprocess.PIPE
        process = self.process = self.process or subprocess.Popen(
            [sys.executable, self.script], env=env, stdin=pipe, stdout=pipe, text=True
        )
        assert process.stdin and process.stdout
        watchdog = threading.Timer(self.limit_s, process.kill)
        watchdog.start()
        try:
            print(device, name, precision, peer, file=process.stdin, flush=True)
            answer = next((line for line in process.stdout if line.startswith('{"peer"')), None)
        finally:
            watchdog.cancel()
        row: Row = json.loads(answer) if answer else {"peer": peer, "error": f"its process ended, or gave no answer in {self.limit_s:g} s"}
        if "error" in row:
            self.close()
        return row

    def close(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
        self.process = None
