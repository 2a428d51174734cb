"""The workloads in JAX: one compiled call for each step, or for 20 steps, of which it keeps the last loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from catalog import Conv, Dropout, LstmSmall, Mlp, Spec, Stack, TwoLayer
from worker import Subject, serve

Tree = Any
Problem = tuple[Callable[[Tree, jax.Array, Tree], Tree], Tree, Tree]  # step(state, key, data) -> state; state; data
ACTIVATIONS = {"relu": jax.nn.relu, "gelu": partial(jax.nn.gelu, approximate=False), "tanh": jnp.tanh}
RNG = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0, dtype: str = "f32") -> jax.Array:
    return jnp.asarray((RNG.standard_normal(shape) * scale).astype(np.float64 if dtype == "f64" else np.float32))


def dense(n: int, m: int) -> tuple[jax.Array, jax.Array]:
    return normal(n, m, scale=n**-0.5), normal(m, scale=0.01)


def labels(classes: int, n: int) -> jax.Array:
    return jnp.asarray(RNG.integers(classes, size=n, dtype=np.int32))


def drop(x: jax.Array, p: float, key: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0) if p else x


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def training(loss: Callable[[Tree, jax.Array, Tree], jax.Array], params: Tree, optimizer: Any, data: Tree) -> Problem:
    def step(state: Tree, key: jax.Array, data: Tree) -> Tree:
        params, moments, _ = state
        value, grads = jax.value_and_grad(loss)(params, key, data)
        updates, moments = optimizer.update(grads, moments)
        return optax.apply_updates(params, updates), moments, value

    return step, (params, optimizer.init(params), jnp.zeros((), jax.tree.leaves(params)[0].dtype)), data


def mlp(spec: Mlp) -> Problem:
    def loss(params: Tree, key: jax.Array, data: Tree) -> jax.Array:
        x, y = data
        for i, ((w, b), p) in enumerate(zip(params, (0.2, 0.5, 0.5), strict=True)):
            x = drop(ACTIVATIONS[spec.activation](x) if i else x, p * spec.dropout, jax.random.fold_in(key, i)) @ w + b
        return cross_entropy(x, y)

    optimizer = optax.adam(1e-3) if spec.adam else optax.sgd(0.01, 0.9, nesterov=True)
    data = normal(spec.batch, spec.widths[0]), labels(spec.widths[-1], spec.batch)
    return training(loss, [dense(*spec.widths[i : i + 2]) for i in range(3)], optimizer, data)


def conv(spec: Conv) -> Problem:
    def loss(params: Tree, key: jax.Array) -> jax.Array:
        kernel, bias, gamma, beta, (w, b) = params
        first, second = jax.random.split(key)
        x = jax.random.uniform(first, (spec.batch, spec.side, spec.side, 3), jnp.float32)
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (spec.stride,) * 2, "VALID", dimension_numbers=layout) + bias
        x = (x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * gamma + beta
        return (drop(ACTIVATIONS[spec.activation](x), 0.5 * spec.dropout, second).max((1, 2)) @ w + b).sum()

    n = spec.channels
    params = normal(spec.kernel, spec.kernel, 3, n, scale=0.2), normal(n), normal(n), normal(n), dense(n, 1000)
    return lambda _, key, params: jax.grad(loss)(params, key), jax.tree.map(jnp.copy, params), params


def two_layer(spec: TwoLayer) -> Problem:
    def loss(params: Tree, _: jax.Array, data: Tree) -> jax.Array:
        return jnp.square(ACTIVATIONS[spec.activation](data[0] @ params[0]) @ params[1] - data[1]).sum()

    first, hidden, last = spec.widths
    shapes = [(spec.batch, first), (spec.batch, last), (first, hidden), (hidden, last)]
    x, y, w1, w2 = (normal(*shape, dtype=spec.dtype) for shape in shapes)
    return training(loss, (w1, w2), optax.adam(spec.lr) if spec.adam else optax.sgd(spec.lr), (x, y))


def cell_params(cell: str, n: int, hidden: int) -> Tree:
    from_x, from_h = {"lstm": (4, 4), "gru": (3, 3), "leaky": (2, 1)}[cell]
    return *dense(n, from_x * hidden), normal(hidden, from_h * hidden, scale=hidden**-0.5)


def recur(cell: str, params: Tree, xs: jax.Array) -> jax.Array:
    """Run one layer over [time, batch, features]."""
    w, b, r = params

    def lstm(state: Tree, x: jax.Array) -> Tree:
        i, f, g, o = jnp.split(x + state[0] @ r, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def gru(h: jax.Array, x: jax.Array) -> Tree:
        (xr, xz, xn), (hr, hz, hn) = jnp.split(x, 3, -1), jnp.split(h @ r, 3, -1)
        new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        h = new + jax.nn.sigmoid(xz + hz) * (h - new)
        return h, h

    def leaky(h: jax.Array, x: jax.Array) -> Tree:
        rate, drive = jnp.split(x, 2, -1)
        h = h + jax.nn.sigmoid(rate) * (jnp.tanh(drive + h @ r) - h)
        return h, h

    zero = jnp.zeros((xs.shape[1], r.shape[0]), xs.dtype)
    body = {"lstm": lstm, "gru": gru, "leaky": leaky}[cell]
    return jax.lax.scan(body, (zero, zero) if cell == "lstm" else zero, xs @ w + b, unroll=5)[1]


def lstm_small() -> Problem:
    def loss(params: Tree, key: jax.Array, data: Tree) -> jax.Array:
        cell, (w, b) = params
        return cross_entropy(recur("lstm", cell, drop(data[0], 0.2, key))[-1] @ w + b, data[1])

    params = cell_params("lstm", 64, 32), dense(32, 20)
    return training(loss, params, optax.adam(1e-3), (normal(5, 32, 64), labels(20, 32)))


def stack(spec: Stack) -> Problem:
    def logits(params: Tree, x: jax.Array, side: jax.Array) -> jax.Array:
        layers, (w1, b1), (w2, b2) = params
        for layer in layers:
            x = recur(spec.cell, layer, x)
        return jnp.tanh(jnp.concatenate([x[-1], side], 1) @ w1 + b1) @ w2 + b2

    widths = [60] if spec.cell == "leaky" else [60, spec.hidden, spec.hidden]
    params = [cell_params(spec.cell, n, spec.hidden) for n in widths], dense(spec.hidden + 1, 128), dense(128, 2)
    inputs = normal(120, spec.batch, 60), normal(spec.batch, 1)
    if not spec.train:
        return lambda _, key, data: jax.nn.softmax(logits(*data)), normal(spec.batch, 2), (params, *inputs)
    data = inputs, labels(2, spec.batch)
    return training(lambda params, _, data: cross_entropy(logits(params, *data[0]), data[1]), params, optax.adam(1e-3), data)


def problem_of(spec: Spec) -> Problem:
    match spec:
        case Dropout():
            return lambda x, key, _: drop(x, 0.5, key), normal(100, 3, 224, 224), None
        case Mlp():
            return mlp(spec)
        case Conv():
            return conv(spec)
        case TwoLayer():
            return two_layer(spec)
        case LstmSmall():
            return lstm_small()
        case Stack():
            return stack(spec)
    raise NotImplementedError(spec)


def prepare(spec: Spec, device: str, precision: str, peer: str) -> Subject:
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", precision == "f64")
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if precision == "tf32" else "highest")
    steps = 20 if peer == "jax-scan" else 1
    step, state, data = problem_of(spec)

    def advance(carry: Tree, data: Tree) -> Tree:
        def once(carry: Tree, _: None) -> Tree:
            key, own = jax.random.split(carry[1])
            return (step(carry[0], own, data), key), None

        return once(carry, None)[0] if steps == 1 else jax.lax.scan(once, carry, length=steps, unroll=True)[0]

    call, carry = jax.jit(advance, donate_argnums=0), (state, jax.random.PRNGKey(0))

    def run(calls: int) -> None:
        nonlocal carry
        for _ in range(calls):
            carry = call(carry, data)
        jax.block_until_ready(carry)

    return Subject(run, steps)


if __name__ == "__main__":
    serve(prepare, f"JAX {jax.__version__}")
