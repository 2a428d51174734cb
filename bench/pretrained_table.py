"""Turns the results of pretrained.py into Markdown."""

from table import Row, time_of

MODELS = {"minilm": "all-MiniLM-L6-v2", "resnet18": "ResNet-18", "distilgpt2": "DistilGPT-2"}
HEADER = ["Model", "Batch", "Precision", "ONNX Runtime, CPU, f32", "torch.compile", "nnc", "Launches", "Ratio", "Error"]


def markdown(machine: str, rows: list[Row]) -> str:
    """Return a line for each of nnc's rows, beside the peers' rows for the same work."""
    lines = [HEADER, ["---"] * len(HEADER)]
    for ours in (row for row in rows if row["peer"] == "nnc"):
        same = [row for row in rows if all(row.get(key, ours[key]) == ours[key] for key in ("model", "batch", "precision"))]
        runtime, peer = (next((row for row in same if row["peer"] == name), None) for name in ("onnxruntime", "torch-compile"))
        lines.append(
            [
                *(MODELS[ours["model"]], str(ours["batch"]), ours["precision"], time_of(runtime), time_of(peer), time_of(ours)),
                str(ours.get("launches", "")),
                f"**{peer['us'] / ours['us']:.2f}×**" if peer and "us" in peer and "us" in ours else "",
                f"{ours['distance']:.0e}" if "distance" in ours else "",
            ]
        )
    versions = sorted({row["version"] for row in rows if row.get("version")})
    failures = [f"- {row['peer']} failed on {MODELS[row['model']]}: {' '.join(row['error'].split())}" for row in rows if "error" in row]
    parts = [
        f"{', '.join([machine, *versions])}. Times are µs per call, and a ratio is torch.compile's over nnc's.",
        "An error is the norm of nnc's difference from ONNX Runtime's output, over the norm of that output.",
        "\n".join(f"| {' | '.join(line)} |" for line in lines),
        "\n".join(dict.fromkeys(failures)),
    ]
    return "\n\n".join(filter(None, parts))
