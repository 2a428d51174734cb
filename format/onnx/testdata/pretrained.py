"""Fetch three pretrained models into a folder, each as NAME.onnx with ONNX Runtime's values in NAME.npz.

usage: pretrained.py FOLDER
Needs torch, transformers, onnx, onnxscript and onnxruntime. Then:
    go test ./format/onnx -run Pretrained -v -pretrained FOLDER -devices cpu
"""

import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

SENTENCES = ["A compiler turns a graph into kernels.", "Dropout should cost nothing at all, on any device."]


class Logits(nn.Module):
    """A language model without its key and value cache."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


class Block(nn.Module):
    """A residual block, with the parameter names of the published weights."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> Any:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    parts.update(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU(), top=nn.MaxPool2d(3, 2, 1))
    for i, width in enumerate([64, 128, 256, 512]):
        parts[f"layer{i + 1}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    parts.update(mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(parts)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def record(path: Path, inputs: dict[str, Any]) -> None:
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    np.savez(path.with_suffix(".npz"), **inputs, **dict(zip(names, session.run(names, inputs), strict=True)))


def export(model: nn.Module, path: Path, inputs: dict[str, Any], axes: dict[int, str]) -> None:
    example = tuple(torch.from_numpy(value) for value in inputs.values())
    torch.onnx.export(model.eval(), example, path, input_names=list(inputs), output_names=["logits"], dynamic_shapes=[axes] * len(inputs))
    record(path, inputs)


def tokens(name: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(SENTENCES, padding=True, return_tensors="np"))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    record(folder / "minilm.onnx", tokens("sentence-transformers/all-MiniLM-L6-v2"))

    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), dtype=np.float32)
    export(resnet18(), folder / "resnet18.onnx", {"x": images}, {0: "batch"})

    name = "distilbert/distilgpt2"
    language_model = Logits(transformers.AutoModelForCausalLM.from_pretrained(name))
    export(language_model, folder / "distilgpt2.onnx", tokens(name), {0: "batch", 1: "time"})


if __name__ == "__main__":
    main()
