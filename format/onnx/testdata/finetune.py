"""Write finetune/: an exported network, and PyTorch's weights after three steps with a new head on its features."""

from pathlib import Path

import numpy as np
import torch
from torch import nn


def main() -> None:
    folder = Path(__file__).parent / "finetune"
    torch.manual_seed(0)
    body = [nn.Conv1d(2, 3, 3), nn.GELU(), nn.MaxPool1d(2), nn.ConvTranspose1d(3, 2, 2, stride=2), nn.Flatten(), nn.LayerNorm(12)]
    network, head = nn.Sequential(*body, nn.Linear(12, 7)), nn.Linear(12, 3)
    x, label = torch.randn(4, 2, 8), torch.tensor([0, 2, 1, 2])
    torch.onnx.export(network.eval(), (x,), folder / "body.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    first = {f"head.{name}": value.numpy().copy() for name, value in head.state_dict().items()}
    np.savez(folder / "start.npz", x=x.numpy(), label=label.numpy(), **first)

    whole = nn.ModuleDict({"body": network[:-1], "head": head})
    network[3].requires_grad_(False)
    optimizer = torch.optim.SGD(whole.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(whole["body"](x)), label).backward()
        optimizer.step()
    np.savez(folder / "trained.npz", **{name: value.numpy() for name, value in whole.state_dict().items()})


if __name__ == "__main__":
    main()
