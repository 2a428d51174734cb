"""The workloads that ONNX Runtime can run on the CPU. Its usual package does not train."""

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

from catalog import Spec, Stack
from worker import Subject, serve

RNG = np.random.default_rng(0)


def stack(spec: Stack) -> ModelProto:
    """Build the model on ONNX's own LSTM or GRU, with time first as they prefer."""
    rows = {"lstm": 4, "gru": 3}[spec.cell] * spec.hidden
    shapes = {"w1": [spec.hidden + 1, 128], "b1": [128], "w2": [128, 2], "b2": [2]}
    nodes = []
    for i, width in enumerate((60, spec.hidden, spec.hidden)):
        shapes |= {f"W{i}": [1, rows, width], f"R{i}": [1, rows, spec.hidden], f"B{i}": [1, 2 * rows]}
        inputs = [f"x{i}", f"W{i}", f"R{i}", f"B{i}"]
        if i < 2:
            nodes.append(helper.make_node(spec.cell.upper(), inputs, [f"y{i}"], hidden_size=spec.hidden))
            nodes.append(helper.make_node("Squeeze", [f"y{i}", "axis1"], [f"x{i + 1}"]))
        else:
            nodes.append(helper.make_node(spec.cell.upper(), inputs, ["", "final"], hidden_size=spec.hidden))
    nodes += [
        helper.make_node("Squeeze", ["final", "axis0"], ["last"]),
        helper.make_node("Concat", ["last", "side"], ["both"], axis=1),
        helper.make_node("Gemm", ["both", "w1", "b1"], ["fc1"]),
        helper.make_node("Tanh", ["fc1"], ["act"]),
        helper.make_node("Gemm", ["act", "w2", "b2"], ["fc2"]),
        helper.make_node("Softmax", ["fc2"], ["probs"]),
    ]
    weights = [numpy_helper.from_array(RNG.uniform(-0.09, 0.09, shape).astype(np.float32), name) for name, shape in shapes.items()]
    weights += [numpy_helper.from_array(np.array([axis], np.int64), f"axis{axis}") for axis in (0, 1)]
    ends = {"x0": [120, spec.batch, 60], "side": [spec.batch, 1], "probs": [spec.batch, 2]}
    x, side, probs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends.items())
    graph = helper.make_graph(nodes, "stack", [x, side], [probs], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def prepare(spec: Spec, device: str, precision: str, peer: str) -> Subject:
    if not isinstance(spec, Stack) or spec.train or device != "cpu":
        raise NotImplementedError(spec, device)
    session = onnxruntime.InferenceSession(stack(spec).SerializeToString(), providers=["CPUExecutionProvider"])
    inputs = {each.name: RNG.standard_normal(each.shape, np.float32) for each in session.get_inputs()}

    def run(calls: int) -> None:
        for _ in range(calls):
            session.run(None, inputs)

    return Subject(run)


if __name__ == "__main__":
    serve(prepare, f"ONNX Runtime {onnxruntime.__version__}")
