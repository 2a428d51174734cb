"""What the peers' processes share: the timing method, and taking turns with run.py.

A peer is started as `NAME_peer.py DEVICE WORKLOAD PRECISION PEER...`. It compiles, prints READY, waits
for a line on standard input, and then prints a line of JSON for each PEER.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from catalog import WORKLOADS, Spec

READY = "ready"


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
        self.seconds(calls)  # the clocks fall while the process waits for its turn
        return statistics.median(self.seconds(calls) for _ in range(7)) / self.steps_per_call * 1e6


def serve(prepare: Callable[[Spec, str, str, str], Subject], version: str) -> None:
    """Measure what prepare(spec, device, precision, peer) returns. One failing peer does not hide the others."""
    device, name, precision, *peers = sys.argv[1:]
    rows: dict[str, dict[str, object]] = {peer: {"peer": peer, "version": version} for peer in peers}
    subjects = {}
    for peer in peers:
        try:
            start = time.perf_counter()
            subject = prepare(WORKLOADS[name].spec, device, precision, peer)
            subject.run(1)
            rows[peer]["first_step_s"] = round(time.perf_counter() - start, 2)
            subjects[peer] = subject
        except Exception as err:  # noqa: BLE001
            rows[peer]["error"] = repr(err)[:300]
    print(READY, flush=True)
    sys.stdin.readline()
    for peer in peers:
        if peer in subjects:
            rows[peer]["us"] = round(subjects[peer].microseconds(), 2)
        print(json.dumps(rows[peer]), flush=True)
    os._exit(0)  # the next peer waits for this one, and frameworks are slow to shut down
