#!/usr/bin/env python3
"""Time nnc's matrix products beside cuBLAS, through PyTorch, and print a table in Markdown."""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from run import describe_machine
from torch_peer import captured, subject_of

PRECISIONS = ("tf32", "bf16")
REPEATS = 32  # in one CUDA graph, as nnc bench has the steps of a small model


@dataclass(frozen=True)
class Product:
    rows: int
    cols: int
    depth: int
    layout: str  # of A and B: N as written, T transposed

    def shapes(self) -> list[list[int]]:
        plain = [[self.rows, self.depth], [self.depth, self.cols]]
        return [shape if letter == "N" else shape[::-1] for shape, letter in zip(plain, self.layout, strict=True)]


# The products of the full-size models and of their gradients.
PRODUCTS = [
    *(Product(8192, cols, depth, "NT") for cols, depth in ((2304, 768), (768, 768), (3072, 768), (768, 3072), (50304, 768))),
    Product(8192, 3072, 768, "NN"),
    *(Product(rows, 768, 8192, "TN") for rows in (768, 3072)),
    Product(4096, 3072, 768, "NT"),
    Product(4096, 768, 2304, "NN"),
    Product(768, 3072, 4096, "TN"),
    Product(128, 3072, 768, "NT"),
    Product(4096, 2048, 2827, "NT"),
    Product(4096, 2048, 2048, "NN"),
    Product(2048, 2048, 4096, "TN"),
    Product(700, 10000, 1500, "NT"),
    Product(700, 1500, 10000, "NN"),
    Product(10000, 1500, 700, "TN"),
    Product(6000, 1500, 700, "TN"),
    Product(8192, 512, 1024, "NT"),
]


def model(product: Product, precision: str) -> dict[str, Any]:
    inputs, nodes = [], []
    for name, shape, letter in zip("ab", product.shapes(), product.layout, strict=True):
        inputs.append({"name": name, "shape": shape, "dtype": "bf16" if precision == "bf16" else "f32"})
        nodes.append({"name": name + letter, "op": "permute", "inputs": [name], "axes": [0, 1] if letter == "N" else [1, 0]})
    nodes.append({"name": "y", "op": "matmul", "inputs": [node["name"] for node in nodes]})
    return {"nnc": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}


def time_nnc(nnc: Path, device: str, precision: str) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch) / f"product{i}.json" for i in range(len(PRODUCTS))]
        for path, product in zip(paths, PRODUCTS, strict=True):
            path.write_text(json.dumps(model(product, precision)))
        flags = ["--device", device, "--precision", precision, "--calls", "1", "--json"]
        rows = subprocess.check_output([nnc.resolve(), "bench", *paths, *flags]).splitlines()
    return [json.loads(row)["us"] for row in rows]


def time_torch(product: Product, device: str, precision: str) -> float:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    stored = (torch.randn(shape, device=device, dtype=torch.bfloat16 if precision == "bf16" else None) for shape in product.shapes())
    a, b = (x if letter == "N" else x.T for x, letter in zip(stored, product.layout, strict=True))
    y = a @ b

    def repeated() -> None:
        for _ in range(REPEATS):
            torch.mm(a, b, out=y)

    return subject_of(captured(repeated) if device == "cuda" else repeated, device).microseconds() / REPEATS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nnc", type=Path, metavar="BINARY", required=True, help="the nnc to time")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    ours = {precision: time_nnc(args.nnc, args.device, precision) for precision in PRECISIONS}
    print(f"{describe_machine(args.device)}, PyTorch {torch.__version__}. Times are µs, nnc's and then PyTorch's.\n")
    print(f"| Rows × columns × depth | Layout | {' | '.join(PRECISIONS)} |\n|---|---|{'---|' * len(PRECISIONS)}")
    theirs = {precision: [time_torch(p, args.device, precision) for p in PRODUCTS] for precision in PRECISIONS}
    for i, p in enumerate(PRODUCTS):
        times = (f"{ours[precision][i]:.1f} / {theirs[precision][i]:.1f}" for precision in PRECISIONS)
        print(f"| {p.rows} × {p.cols} × {p.depth} | {p.layout} | {' | '.join(times)} |")
    for precision in PRECISIONS:
        ratios = [peer / own for own, peer in zip(ours[precision], theirs[precision], strict=True)]
        print(f"\n{precision}: geometric mean of the ratios {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
