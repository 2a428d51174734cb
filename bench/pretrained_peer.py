"""The processes that pretrained.py starts. Each prepares, prints READY, waits for a line, and prints rows of JSON.

pretrained_peer.py onnxruntime FOLDER MODEL BATCH...     exports the model, and saves inputs and expected outputs
pretrained_peer.py torch-compile DEVICE MODEL BATCH PRECISION
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from pretrained_models import build
from table import Row
from torch_peer import captured, subject_of
from worker import READY, Subject


def await_turn() -> None:
    print(READY, flush=True)
    sys.stdin.readline()


def onnx_runtime(folder: str, name: str, *batches: str) -> Iterator[Row]:
    import onnxruntime

    net, path = build(name), Path(folder) / f"{name}.onnx"
    example, batch = net.example(2), torch.export.Dim("batch")
    shapes = {key: {0: batch} for key in example}
    torch.onnx.export(net, (), path, kwargs=example, input_names=list(example), output_names=["y"], dynamic_shapes=shapes, verbose=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    inputs = {size: {key: x.numpy() for key, x in net.example(int(size)).items()} for size in batches}
    for size, feed in inputs.items():
        np.savez(Path(folder) / f"{name}-{size}.npz", **feed)
        np.save(Path(folder) / f"{name}-{size}.npy", session.run(None, feed)[0])
    await_turn()
    for size, feed in inputs.items():

        def run(calls: int, feed: Row = feed) -> None:
            for _ in range(calls):
                session.run(None, feed)

        subject = Subject(run)
        slow = subject.seconds(1) > 0.02
        us = 1e6 * statistics.median(subject.seconds(1) for _ in range(3)) if slow else subject.microseconds()
        yield {"batch": int(size), "us": us, "version": f"ONNX Runtime {onnxruntime.__version__}"}


def torch_compile(device: str, name: str, batch: str, precision: str) -> Iterator[Row]:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    net = build(name).to(device)
    inputs = {key: x.to(device) for key, x in net.example(int(batch)).items()}
    compiled = torch.compile(net)

    def call() -> object:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            return compiled(**inputs)

    subject = subject_of(captured(call) if device == "cuda" else call, device)
    subject.run(1)
    await_turn()
    yield {"us": subject.microseconds(), "version": f"PyTorch {torch.__version__}"}


if __name__ == "__main__":
    for row in (onnx_runtime if sys.argv[1] == "onnxruntime" else torch_compile)(*sys.argv[2:]):
        print(json.dumps({"peer": sys.argv[1]} | row), flush=True)
