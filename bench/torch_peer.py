"""The workloads in PyTorch: eager, eager replayed as one CUDA graph, and torch.compile replayed as one."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from catalog import Conv, Dropout, Encoder, LstmSmall, Mlp, Spec, Stack, TwoLayer
from worker import Subject, serve

Step = Callable[[], Any]
Wrap = Callable[[Step], Step]
ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


def training(loss: Step, optimizer: torch.optim.Optimizer, wrap: Wrap) -> Step:
    loss = wrap(loss)

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        value = loss()
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def adam(parameters: Iterable[torch.Tensor], lr: float = 1e-3) -> torch.optim.Optimizer:
    listed = list(parameters)
    return torch.optim.Adam(listed, lr, fused=True, capturable=listed[0].is_cuda)


def dropout(wrap: Wrap) -> Step:
    x = torch.rand(100, 3, 224, 224)
    return wrap(lambda: F.dropout(x, 0.5))


def mlp(spec: Mlp, wrap: Wrap) -> Step:
    net = nn.Sequential()
    for i, p in enumerate((0.2, 0.5, 0.5)):
        if i:
            net.append(ACTIVATIONS[spec.activation]())
        net.extend([nn.Dropout(p * spec.dropout), nn.Linear(spec.widths[i], spec.widths[i + 1])])
    x, y = torch.rand(spec.batch, spec.widths[0]), torch.randint(spec.widths[-1], (spec.batch,))
    if spec.adam:
        optimizer = adam(net.parameters())
    else:
        optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, nesterov=True, fused=True)
    return training(lambda: F.cross_entropy(net(x), y), optimizer, wrap)


def conv(spec: Conv, wrap: Wrap) -> Step:
    body = nn.Sequential(
        nn.Conv2d(3, spec.channels, spec.kernel, spec.stride),
        nn.BatchNorm2d(spec.channels),
        ACTIVATIONS[spec.activation](),
        nn.Dropout(0.5 * spec.dropout),
    )
    head = nn.Linear(spec.channels, 1000)
    shape, device = (spec.batch, 3, spec.side, spec.side), head.weight.device
    loss = wrap(lambda: head(body(torch.rand(shape, device=device)).flatten(2).max(2).values).sum())
    parameters = [*body.parameters(), *head.parameters()]
    return lambda: torch.autograd.grad(loss(), parameters)


def two_layer(spec: TwoLayer, wrap: Wrap) -> Step:
    """The gradient is written by hand, as in the report that the workload comes from."""
    dtype = torch.float64 if spec.dtype == "f64" else torch.float32
    first, hidden, last = spec.widths
    shapes = [(spec.batch, first), (spec.batch, last), (first, hidden), (hidden, last)]
    x, y, w1, w2 = (torch.randn(shape, dtype=dtype) for shape in shapes)
    relu, lr = spec.activation == "relu", spec.lr

    def gradients() -> tuple[torch.Tensor, ...]:
        h = (x @ w1).relu() if relu else (x @ w1).tanh()
        err = h @ w2 - y
        dh = (2 * err) @ w2.T * (h > 0 if relu else 1 - h * h)
        return err.square().sum(), x.T @ dh, h.T @ (2 * err)

    def sgd_step() -> torch.Tensor:
        loss, d1, d2 = gradients()
        w2.sub_(lr * d2)
        w1.sub_(lr * d1)
        return loss

    if not spec.adam:
        return wrap(sgd_step)
    optimizer, compiled = adam([w1, w2], lr), wrap(gradients)

    def adam_step() -> torch.Tensor:
        loss, w1.grad, w2.grad = compiled()
        optimizer.step()
        return loss

    return adam_step


def lstm_small(wrap: Wrap) -> Step:
    lstm, head = nn.LSTM(64, 32, batch_first=True), nn.Linear(32, 20)
    x, y = torch.rand(32, 5, 64), torch.randint(20, (32,))
    optimizer = adam([*lstm.parameters(), *head.parameters()])
    return training(lambda: F.cross_entropy(head(lstm(F.dropout(x, 0.2))[0][:, -1]), y), optimizer, wrap)


def stack(spec: Stack, wrap: Wrap) -> Step:
    rnn = {"lstm": nn.LSTM, "gru": nn.GRU}[spec.cell](60, spec.hidden, 3, batch_first=True)
    dense, head = nn.Linear(spec.hidden + 1, 128), nn.Linear(128, 2)
    x, side, y = torch.randn(spec.batch, 120, 60), torch.randn(spec.batch, 1), torch.randint(2, (spec.batch,))

    def logits() -> torch.Tensor:
        return head(dense(torch.cat([rnn(x)[0][:, -1], side], 1)).tanh())

    if not spec.train:
        infer: Step = torch.no_grad()(wrap(lambda: logits().softmax(1)))
        return infer
    optimizer = adam([*rnn.parameters(), *dense.parameters(), *head.parameters()])
    return training(lambda: F.cross_entropy(logits(), y), optimizer, wrap)


def encoder(wrap: Wrap) -> Step:
    layer = nn.TransformerEncoderLayer(512, 8, 2048, 0.1, "gelu", batch_first=True)
    x, y = torch.randn(32, 128, 512), torch.randn(32, 128, 512)

    def loss() -> torch.Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return F.mse_loss(layer(x).float(), y)

    return training(loss, adam(layer.parameters()), wrap)


def step_of(spec: Spec, wrap: Wrap) -> Step:
    match spec:
        case Dropout():
            return dropout(wrap)
        case Mlp():
            return mlp(spec, wrap)
        case Conv():
            return conv(spec, wrap)
        case TwoLayer():
            return two_layer(spec, wrap)
        case LstmSmall():
            return lstm_small(wrap)
        case Stack():
            return stack(spec, wrap)
        case Encoder():
            return encoder(wrap)


def captured(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return lambda: (graph.replay(), step)  # holding step keeps its tensors alive


def subject_of(step: Step, device: str) -> Subject:
    def run(calls: int) -> None:
        for _ in range(calls):
            step()
        if device == "cuda":
            torch.cuda.synchronize()

    return Subject(run)


def prepare(spec: Spec, device: str, precision: str, peer: str) -> Subject:
    torch.compiler.reset()  # or a function that an earlier workload compiled would get slower code for any shape
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    with torch.device(device):  # only while building, since it slows every eager call
        step = step_of(spec, torch.compile if peer == "torch-compile" else lambda f: f)
    if peer != "torch-eager" and device == "cuda":
        step = captured(step)
    return subject_of(step, device)


if __name__ == "__main__":
    serve(prepare, f"PyTorch {torch.__version__}")
