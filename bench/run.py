#!/usr/bin/env python3
"""Time nnc beside PyTorch, JAX and ONNX Runtime, and print a table in Markdown.

The peers run under this Python, so it needs torch, jax and optax, and for the CPU also onnx and
onnxruntime. Several compile at once, but only one process is ever timed, while all the others wait.
"""

import argparse
import contextlib
import functools
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from catalog import GROUPS, WORKLOADS, peers_of
from table import PEER_NAMES, Row, markdown, time_of
from worker import READY


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", default=["main"], help="workloads or groups of them (default: main)")
    add("--nnc", type=Path, metavar="BINARY", help="the nnc to time; without it, only the peers run")
    add("--peers", default=",".join(PEER_NAMES), help="none, or some of %(default)s; torch and jax stand for all of theirs")
    add("--precisions", help="f32, tf32 or both, where there is a choice (default: those that have a target)")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--jobs", type=int, default=3, help="peers that compile at once (default: 3); with 1, their autotuners have the GPU alone")
    add("--cold", action="store_true", help="also time nnc's first step with an empty kernel cache")
    add("--out", type=Path, metavar="FILE", help="append each result to this file as a line of JSON, as it comes")
    add("--table", type=Path, metavar="FILE", nargs="+", help="measure nothing, and print the table of saved results")
    add("--models", type=Path, metavar="DIR", help="measure nothing, and write the workloads' model files")
    args = parser.parse_args()

    args.workloads = list(dict.fromkeys(name for word in args.workloads for name in GROUPS.get(word, [word])))
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}; choose from\n{listing}")
    chosen = set(args.peers.split(",")) - {"none"}
    if strange := chosen - {*PEER_NAMES, "torch", "jax"}:
        parser.error(f"unknown peer {strange.pop()}; choose from {', '.join(PEER_NAMES)}")
    args.peers = [peer for peer in PEER_NAMES if peer in chosen or peer.split("-")[0] in chosen]
    args.peers = [peer for peer in args.peers if peer != ("torch-graph" if args.device == "cpu" else "ort")]
    if args.precisions and not set(args.precisions.split(",")) <= {"f32", "tf32"}:
        parser.error("--precisions takes f32, tf32 or f32,tf32")
    if args.nnc and not os.access(args.nnc, os.X_OK):
        parser.error(f"cannot run {args.nnc}; build it with `go build ./cmd/nnc`")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def describe_machine(device: str) -> str:
    if device == "cpu":
        info = Path("/proc/cpuinfo")
        names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
        return f"{names[0].split(':')[1].strip() if names else platform.machine()}, {os.cpu_count()} cores"
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        name, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    except (OSError, subprocess.CalledProcessError) as err:
        sys.exit(f"no GPU was found ({err}); use --device cpu")
    return f"{name}, driver {driver}"


def write_model(name: str, folder: Path) -> Path:
    path = folder / f"{name}.json"
    path.write_text(json.dumps(WORKLOADS[name].spec.model(), indent=1))
    return path


@functools.cache
def nnc_version(nnc: Path, device: str) -> str:
    doctor = subprocess.run([nnc, "doctor"], capture_output=True, text=True, check=False).stdout
    found = [line.rpartition("version ")[2] for line in doctor.splitlines() if line.startswith("nvrtc") and ", version " in line]
    return f"NVRTC {found[0]}" if found and device == "cuda" else ""


def time_nnc(args: argparse.Namespace, name: str, precision: str) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        command = [args.nnc.resolve(), "bench", write_model(name, Path(scratch)), "--json", "--device", args.device]
        command += ["--mode", "train" if WORKLOADS[name].trains else "infer", "--precision", precision.replace("f64", "f32")]
        env = os.environ | ({"NNC_CACHE": scratch} if args.cold else {})

        def bench(calls: int) -> Row:
            done = subprocess.run([*command, "--calls", str(calls)], env=env, capture_output=True, text=True, check=False)
            return {"error": done.stderr.strip()[-300:]} if done.returncode else json.loads(done.stdout)

        row = {"cold_first_step_s": bench(1).get("first_step_s")} if args.cold else {}
        row |= bench(5000 if name == "lstm_stack_infer" else 20)
    row.pop("model", None)
    return row | {"peer": "nnc", "version": nnc_version(args.nnc.resolve(), args.device)}


@dataclass
class Job:
    """One process: a workload at a precision, in some modes of one framework."""

    name: str
    precision: str
    peers: list[str]

    def start(self, device: str, alone: bool) -> "subprocess.Popen[str]":
        script = Path(__file__).parent / f"{self.peers[0].split('-')[0]}_peer.py"
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | ({} if alone else {"TORCHINDUCTOR_COMPILE_THREADS": "1"})
        command = [sys.executable, str(script), device, self.name, self.precision, *self.peers]
        return subprocess.Popen(command, env=env | os.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def jobs_for(name: str, precision: str, wanted: list[str]) -> list[Job]:
    peers = [peer for peer in peers_of(WORKLOADS[name]) if peer in wanted]
    groups = [[peer for peer in peers if peer.startswith("torch")], *([peer] for peer in peers if not peer.startswith("torch"))]
    return [Job(name, precision, group) for group in groups if group]


def time_peers(jobs: list[Job], device: str) -> Iterator[Row]:
    """Let the jobs compile together, and then time one after another."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(job.start(device, len(jobs) == 1)) for job in jobs]
        for process in processes:
            stack.callback(process.kill)
        for job, process in zip(jobs, processes, strict=True):
            print(job.name, job.precision, *job.peers, "compiling", file=sys.stderr)
            for line in process.stdout or []:
                if line.strip() == READY:
                    break
        for job, process in zip(jobs, processes, strict=True):
            lines = process.communicate("\n")[0].splitlines()
            rows = {row["peer"]: row for row in (json.loads(line) for line in lines if line.startswith('{"peer"'))}
            for peer in job.peers:
                row = rows.get(peer, {"peer": peer, "error": f"its process ended with status {process.returncode}"})
                yield row | {"workload": job.name, "precision": job.precision, "compiled_together": len(jobs)}


def measure(args: argparse.Namespace) -> Iterator[Row]:
    jobs = []
    for name in args.workloads:
        workload = WORKLOADS[name]
        for precision in args.precisions.split(",") if args.precisions and workload.has_f32_products else workload.targets:
            if args.nnc:
                yield time_nnc(args, name, precision) | {"workload": name, "precision": precision}
            jobs += jobs_for(name, precision, args.peers)
    for first in range(0, len(jobs), args.jobs):
        yield from time_peers(jobs[first : first + args.jobs], args.device)


def main() -> int:
    args = parse_arguments()
    if args.models:
        args.models.mkdir(parents=True, exist_ok=True)
        for name in args.workloads:
            write_model(name, args.models)
        return 0
    if args.table:
        print(markdown([json.loads(line) for path in args.table for line in path.read_text().splitlines()]))
        return 0

    machine, rows = describe_machine(args.device), []
    for row in measure(args):
        rows.append(row | {"machine": machine, "device": args.device})
        print(row["workload"], row["precision"], row["peer"], row.get("error") or f"{time_of(row)} µs", file=sys.stderr)
        if args.out:
            with args.out.open("a") as out:
                print(json.dumps(rows[-1]), file=out)
    print(markdown(rows))
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
