"""Write the cases in this folder, and the optimizers' steps, with values that PyTorch computes.

usage: python testdata/pytorch/generate.py   (needs torch and safetensors)

A case has the layout of those in testdata/cases. PyTorch works in float64 on float32 data,
and its results are rounded to float32.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

HERE = Path(__file__).parent
Values = dict[str, Tensor]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).double()


def positive(*shape: int) -> Tensor:
    return (torch.rand(shape) + 0.5).double()


def stored(tensors: Values) -> Values:
    return {name: (t.float() if t.is_floating_point() else t).detach().contiguous().clone() for name, t in tensors.items()}


class Case:
    """A model file and its twin in PyTorch. The loss is the sum of the sines of all float outputs."""

    def __init__(self, rate: float = 0.01) -> None:
        torch.manual_seed(0)
        self.rate = rate
        self.inputs: Values = {}
        self.params: Values = {}
        self.layers: dict[str, nn.Module] = {}
        self.nodes: list[dict[str, Any]] = []
        self.steps: list[Callable[[Values], Values]] = []

    def input(self, name: str, value: Tensor) -> str:
        self.inputs[name] = value
        return name

    def param(self, name: str, value: Tensor) -> str:
        self.params[name] = value.requires_grad_()
        return name

    def op(self, op: str, twin: Callable[..., Tensor], *operands: Tensor | float, **attrs: Any) -> None:
        """Add a node whose operands are its own: parameters if they are floats, and otherwise inputs."""
        name = f"{op}{len(self.nodes)}"
        inputs = [
            (self.param if x.is_floating_point() else self.input)(f"{name}_{i}", x) if isinstance(x, Tensor) else x
            for i, x in enumerate(operands)
        ]
        self.nodes.append({"name": name, "op": op, "inputs": inputs, **attrs})
        self.steps.append(lambda v: {name: twin(*(v[x] if isinstance(x, str) else x for x in inputs))})
        if isinstance(twin, nn.Module):
            self.layer(name, twin)

    def layer(self, name: str, module: nn.Module) -> None:
        with torch.no_grad():
            for weight in module.parameters():
                weight.add_(0.1 * torch.randn_like(weight))
        self.layers[name] = module.double()

    def weights(self) -> Values:
        of_layers = {f"{name}.{key}": t for name, layer in self.layers.items() for key, t in layer.state_dict().items()}
        return stored(self.params | {key: t for key, t in of_layers.items() if t.is_floating_point()})

    def run(self, training: bool) -> Values:
        for layer in self.layers.values():
            layer.train(training)
        return {name: t for step in self.steps for name, t in step(self.inputs | self.params).items()}

    def model(self, outputs: Values) -> str:
        def leaves(tensors: Values) -> list[dict[str, Any]]:
            dtypes = {torch.float64: "f32", torch.int64: "i64", torch.bool: "bool"}
            return [{"name": name, "shape": list(t.shape), "dtype": dtypes[t.dtype]} for name, t in tensors.items()]

        scored = [name for name, t in outputs.items() if t.is_floating_point()]
        flat = {name: name.replace(":", "_") + "_flat" for name in scored}
        loss: list[dict[str, Any]] = [{"name": flat[name], "op": "reshape", "inputs": [name], "shape": [-1]} for name in scored]
        loss += [
            {"name": "all", "op": "concat", "inputs": list(flat.values())},
            {"name": "sines", "op": "sin", "inputs": ["all"]},
            {"name": "loss", "op": "sum", "inputs": ["sines"]},
        ]
        lists = {"inputs": leaves(self.inputs), "params": leaves(self.params), "nodes": self.nodes + loss}
        lines = [
            f'  "{key}": [' + ",".join(f"\n    {json.dumps(item)}" for item in items) + "\n  ]" for key, items in lists.items() if items
        ]
        train = {"loss": "loss", "optimizer": {"kind": "sgd", "lr": self.rate}}
        return ",\n".join(['{\n  "nnc": 1', *lines, f'  "outputs": {json.dumps(list(outputs))}', f'  "train": {json.dumps(train)}\n}}\n'])

    def write(self, name: str) -> None:
        folder = HERE / name
        folder.mkdir(exist_ok=True)
        outputs = self.run(training=False)
        (folder / "model.json").write_text(self.model(outputs))
        save_file(stored(self.inputs), folder / "inputs.safetensors")
        save_file(stored(outputs), folder / "outputs.safetensors")
        save_file(self.weights(), folder / "weights.safetensors")
        optimizer = torch.optim.SGD([*self.params.values(), *nn.ModuleList(self.layers.values()).parameters()], lr=self.rate)
        for _ in range(3):
            optimizer.zero_grad()
            torch.autograd.backward([t.sin().sum() for t in self.run(training=True).values() if t.requires_grad])
            optimizer.step()
        save_file(self.weights(), folder / "trained.safetensors")


def elementwise() -> Case:
    c = Case()
    kinks = torch.tensor([-30.0, -1, -0.5, 0, 0.5, 1, 1.5, 30]).double()
    for name in ["neg", "abs", "sin", "cos", "erf", "tanh", "sigmoid", "relu"]:
        c.op(name, getattr(torch, name), kinks.clone())
    for name in ["exp", "log", "sqrt", "rsqrt"]:
        c.op(name, getattr(torch, name), positive(5))
    for name in ["leaky_relu", "elu", "gelu", "silu", "softplus"]:
        c.op(name, getattr(F, name), kinks.clone())
    c.op("leaky_relu", partial(F.leaky_relu, negative_slope=0.3), kinks.clone(), negative_slope=0.3)
    c.op("elu", partial(F.elu, alpha=0.5), kinks.clone(), alpha=0.5)
    c.op("gelu", partial(F.gelu, approximate="tanh"), kinks.clone(), approximate="tanh")
    c.op("softplus", partial(F.softplus, beta=2, threshold=2.5), kinks.clone(), beta=2, threshold=2.5)
    c.op("clamp", partial(torch.clamp, min=-0.5, max=1), kinks.clone(), min=-0.5, max=1)
    for name in ["add", "sub", "mul", "div", "pow"]:
        c.op(name, getattr(torch, name), positive(2, 1, 3), positive(4, 1))
    c.op("pow", torch.pow, normal(4), 3)
    for name in ["minimum", "maximum", "eq", "ne", "lt", "le", "gt", "ge"]:
        c.op(name, getattr(torch, name), kinks.clone(), kinks.abs())
    c.op("where", torch.where, normal(3, 1) > 0, normal(3, 4), normal(4))
    c.op("div", partial(torch.div, rounding_mode="trunc"), torch.tensor([7, -7, 7, -7]), torch.tensor([2, 2, -2, -2]))
    c.op("cast", Tensor.long, kinks.clone(), dtype="i64")
    c.op("dropout", torch.clone, normal(4), p=0)
    return c


def views_and_reductions() -> Case:
    c = Case()
    c.op("reshape", lambda x: x.reshape(4, -1), normal(2, 3, 4), shape=[4, -1])
    c.op("flatten", lambda x: x.flatten(1), normal(2, 3, 4))
    c.op("permute", lambda x: x.permute(2, 0, 1), normal(2, 3, 4), axes=[2, 0, 1])
    c.op("slice", lambda x: x[:, 1:-1:2], normal(2, 8), axis=1, start=1, stop=-1, step=2)
    c.op("slice", lambda x: x[:, [6, 3]], normal(2, 8), axis=-1, start=-2, stop=0, step=-3)
    c.op("select", lambda x: x[:, -2], normal(2, 3, 4), axis=1, index=-2)
    c.op("concat", lambda *parts: torch.cat(parts, 1), normal(2, 3), normal(2, 1), normal(2, 2), axis=1)
    c.op("pad", lambda x: F.pad(x, (0, 0, 1, 2), value=0.5), normal(2, 3), axis=0, before=1, after=2, value=0.5)
    c.op("gather", lambda x, at: x[:, at], normal(2, 5, 3), torch.tensor([[4, 0], [-1, 2]]), axis=1)
    for name, method in {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}.items():
        twin = getattr(Tensor, method)
        c.op(name, twin, normal(3, 4).round())
        c.op(name, partial(twin, dim=(0, 2), keepdim=True), normal(3, 2, 4).round(), axes=[0, -1], keepdims=True)
    c.op("argmax", partial(torch.argmax, dim=1), normal(4, 6, 2).round(), axis=1)
    c.op("softmax", partial(torch.softmax, dim=0), normal(3, 4), axis=0)
    c.op("log_softmax", partial(torch.log_softmax, dim=-1), normal(3, 4))
    for left, right in [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 4)), ((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (2, 4, 3))]:
        c.op("matmul", torch.matmul, normal(*left), normal(*right))
    return c


def losses() -> Case:
    c = Case(rate=0.1)
    c.op("cross_entropy", F.cross_entropy, normal(5, 4), torch.tensor([3, -100, 0, 1, -100]))
    c.op("cross_entropy", F.cross_entropy, normal(2, 4, 3), torch.tensor([[3, -100, 0], [1, 1, 2]]))
    c.op("cross_entropy", F.cross_entropy, normal(4), torch.tensor(2))
    c.op("cross_entropy", F.cross_entropy, normal(3, 4), torch.randn(3, 4).softmax(1).double())
    c.op("mse_loss", F.mse_loss, normal(3, 4), normal(3, 4))
    c.op(
        "binary_cross_entropy_with_logits",
        F.binary_cross_entropy_with_logits,
        torch.tensor([-4.0, -1, 0, 2, 30]).double(),
        torch.rand(5).double(),
    )
    return c


def convolutions() -> Case:
    c = Case(rate=0.002)
    convs: list[dict[str, Any]] = [
        {"out_channels": 3, "kernel_size": 1, "bias": False},
        {"out_channels": 3, "kernel_size": [3, 2], "stride": [2, 3], "padding": [1, 2]},
        {"out_channels": 6, "kernel_size": 3, "stride": 2, "padding": 2, "dilation": 2, "groups": 2},
        {"out_channels": 4, "kernel_size": 3, "padding": "same", "groups": 4},
    ]
    for attrs in convs:
        c.op("conv2d", nn.Conv2d(4, **attrs), normal(2, 4, 6, 7), **attrs)
    pools: list[dict[str, Any]] = [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": [2, 3], "stride": [3, 1]},
    ]
    for attrs in pools:
        c.op("max_pool2d", nn.MaxPool2d(**attrs), normal(2, 2, 7, 6).round(), **attrs)
        c.op("avg_pool2d", nn.AvgPool2d(**attrs), normal(2, 2, 7, 6), **attrs)
    c.op("avg_pool2d", nn.AvgPool2d(**pools[1], count_include_pad=False), normal(1, 2, 5, 4), **pools[1], count_include_pad=False)
    return c


class SelfAttention(nn.MultiheadAttention):
    causal = False

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override, unused-ignore]
        later = torch.ones(x.shape[1], x.shape[1]).triu(1).bool() if self.causal else None
        return super().forward(x, x, x, attn_mask=later)[0]


def layers() -> Case:
    c = Case()
    c.op("linear", nn.Linear(4, 3), normal(2, 5, 4), out_features=3)
    c.op("linear", nn.Linear(4, 3, bias=False), normal(4), out_features=3, bias=False)
    c.op("batch_norm", nn.BatchNorm1d(3), normal(5, 3))
    c.op("batch_norm", nn.BatchNorm2d(3, eps=0.01, momentum=0.3), normal(2, 3, 4, 2), eps=0.01, momentum=0.3)
    c.op("layer_norm", nn.LayerNorm(5), normal(2, 3, 5))
    c.op("embedding", nn.Embedding(5, 3), torch.tensor([[4, 0, 4], [1, 4, 0]]), num_embeddings=5, embedding_dim=3)
    for causal in [False, True]:
        attention = SelfAttention(6, 2, batch_first=True)
        attention.causal = causal
        c.op("self_attention", attention, normal(2, 4, 6), num_heads=2, causal=causal)
    return c


def recurrence(op: str) -> Case:
    """Two layers in both directions, with a length for each row and first states that are trained."""
    c = Case()
    attrs: dict[str, Any] = {"hidden_size": 4, "num_layers": 2, "bidirectional": True}
    module = (nn.LSTM if op == "lstm" else nn.GRU)(3, batch_first=True, **attrs)
    states = ["h", "c"] if op == "lstm" else ["h"]
    first = {f"{s}0": c.param(f"{s}0", normal(4, 3, 4)) for s in states}
    lengths = c.input("lengths", torch.tensor([2, 5, 1]))
    c.nodes.append({"name": "rnn", "op": op, "inputs": [c.param("x", normal(3, 5, 3))], "lengths": lengths, **first, **attrs})
    c.layer("rnn", module)

    def twin(v: Values) -> Values:
        packed = pack_padded_sequence(v["x"], v["lengths"], batch_first=True, enforce_sorted=False)
        y, last = module(packed, (v["h0"], v["c0"]) if op == "lstm" else v["h0"])
        final = {"rnn:h_n": last[0], "rnn:c_n": last[1]} if op == "lstm" else {"rnn:h_n": last}
        return {"rnn": pad_packed_sequence(y, batch_first=True)[0], **final}

    c.steps.append(twin)
    return c


def own_cell() -> Case:
    """A gated cell with layer_norm, a read-out and a running total, in reverse and with lengths."""
    c = Case()
    modules = {"from_x": nn.Linear(3, 4), "from_h": nn.Linear(4, 4, bias=False), "norm": nn.LayerNorm(4), "read": nn.Linear(4, 2)}
    for name, module in modules.items():
        c.layer(f"rnn.{name}", module)
    c.param("h0", normal(3, 4))
    c.param("gain", normal(4))
    c.nodes.append(
        {
            "name": "rnn",
            "op": "scan",
            "inputs": [c.param("x", normal(3, 5, 3))],
            "steps": ["xt"],
            "reverse": True,
            "lengths": c.input("lengths", torch.tensor([3, 5, 0])),
            "carries": [{"name": "h", "init": "h0", "next": "new"}, {"name": "total", "shape": [3, 2], "next": "more"}],
            "nodes": [
                {"name": "from_x", "op": "linear", "inputs": ["xt"], "out_features": 4},
                {"name": "from_h", "op": "linear", "inputs": ["h"], "out_features": 4, "bias": False},
                {"name": "both", "op": "add", "inputs": ["from_x", "from_h"]},
                {"name": "norm", "op": "layer_norm", "inputs": ["both"]},
                {"name": "act", "op": "gelu", "inputs": ["norm"]},
                {"name": "leak", "op": "sigmoid", "inputs": ["gain"]},
                {"name": "kept", "op": "mul", "inputs": ["h", "leak"]},
                {"name": "new", "op": "add", "inputs": ["kept", "act"]},
                {"name": "read", "op": "linear", "inputs": ["new"], "out_features": 2},
                {"name": "more", "op": "add", "inputs": ["total", "read"]},
            ],
            "outputs": ["new", "read"],
        }
    )

    def twin(v: Values) -> Values:
        h, total = v["h0"], torch.zeros(3, 2).double()
        news: list[Tensor] = []
        reads: list[Tensor] = []
        for t in reversed(range(5)):
            running = (t < v["lengths"])[:, None]
            new = h * v["gain"].sigmoid() + F.gelu(modules["norm"](modules["from_x"](v["x"][:, t]) + modules["from_h"](h)))
            read = modules["read"](new) * running
            h, total, news, reads = new.where(running, h), total + read, [new * running, *news], [read, *reads]
        return {"rnn": torch.stack(news, 1), "rnn:read": torch.stack(reads, 1), "rnn:h": h, "rnn:total": total}

    c.steps.append(twin)
    return c


def optimizer_steps(settings: dict[str, Any]) -> dict[str, Any]:
    """Five steps in float64 on sum(sin(3*u)) + sum(v*v), for a "train" section without its loss."""
    u, v = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([0.5, -1, 2], [0.25, -3]))
    arguments = dict(settings["optimizer"])
    kind = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}[arguments.pop("kind")]
    trained = [u] if "frozen" in settings else [u, v]
    optimizer = getattr(torch.optim, kind)(trained, **arguments)
    for _ in range(5):
        optimizer.zero_grad()
        torch.autograd.backward((3 * u).sin().sum() + (v * v).sum())
        if "clip_grad_value" in settings:
            nn.utils.clip_grad_value_(trained, settings["clip_grad_value"])
        if "clip_grad_norm" in settings:
            nn.utils.clip_grad_norm_(trained, settings["clip_grad_norm"])
        optimizer.step()
    return {"train": {"loss": "loss", **settings}, "want": u.tolist() + v.tolist()}


def write_optimizers() -> None:
    optimizers: list[dict[str, Any]] = [
        *({"kind": kind} for kind in ["sgd", "adam", "adamw", "rmsprop"]),
        {"kind": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.1},
        {"kind": "sgd", "lr": 0.1, "momentum": 0.8, "dampening": 0.3, "maximize": True},
        {"kind": "sgd", "lr": 0.1, "momentum": 0.8, "nesterov": True},
        {"kind": "adam", "lr": 0.2, "betas": [0.7, 0.5], "eps": 0.01, "weight_decay": 0.1, "amsgrad": True},
        {"kind": "adamw", "lr": 0.2, "betas": [0.0, 0.9], "weight_decay": 0.3, "maximize": True},
        {"kind": "rmsprop", "lr": 0.05, "alpha": 0.8, "eps": 0.01, "momentum": 0.5, "centered": True, "weight_decay": 0.1},
    ]
    plain = {"optimizer": {"kind": "sgd", "lr": 0.2, "weight_decay": 0.1}}
    extras: list[dict[str, Any]] = [
        {"clip_grad_value": 1.5},
        {"clip_grad_norm": 4},
        {"clip_grad_value": 2, "clip_grad_norm": 2.5},
        {"frozen": ["v"], "clip_grad_norm": 1},
    ]
    rows = [optimizer_steps(s) for s in [{"optimizer": o} for o in optimizers] + [plain | extra for extra in extras]]
    (HERE / "optimizers.json").write_text("[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]\n")


def main() -> None:
    for make in [elementwise, views_and_reductions, losses, convolutions, layers, own_cell]:
        make().write(make.__name__)
    for op in ["lstm", "gru"]:
        recurrence(op).write(f"{op}_lengths")
    write_optimizers()


if __name__ == "__main__":
    main()
