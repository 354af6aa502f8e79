"""Llama as an onnxruntime graph of 8-bit products: what a CPU runs.

A few channels of a Llama's activations are far larger than the rest, and would take the whole
8-bit range. So each product's input is first turned by a Hadamard matrix, which spreads them over
their neighbours, and its weights are turned to match. Each token has its own scale.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from offhook.engines.hub import converted
from offhook.llm.embedded.checkpoint import Checkpoint

_FORMAT = 1  # raise it when the graph changes, so that old conversions are not loaded
_BLOCK = 64  # channels that one Hadamard matrix mixes
_WEIGHT_RANGE = 63  # seven bits: AVX2 adds pairs of products in 16 bits, and eight would overflow
_CONTRIB = "com.microsoft"


class LlamaInt8:
    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        self._cache_shape = checkpoint.cache_shape
        files = [(str(f.resolve()), f.stat().st_mtime_ns) for f in checkpoint.files]
        source = files, checkpoint.cache_shape
        folder = converted(f"llama-{_FORMAT}", source, lambda to: _convert(checkpoint, to))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, ["CPUExecutionProvider"]
        )

    def new_cache(self) -> torch.Tensor:
        return torch.from_numpy(np.zeros(self._cache_shape, np.float32))  # paged in when used

    def forward(self, tokens: Sequence[int], cache: torch.Tensor, start: int) -> torch.Tensor:
        """Put `tokens` in the cache from position `start`, and return the next token's logits."""
        binding = self._session.io_binding()
        inputs = {
            "tokens": np.array([tokens], np.int32),
            "last": np.array([start + len(tokens) - 1], np.int32),
            "length": np.array([start + len(tokens)], np.int32),
        }
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("logits")
        for n, part in enumerate(cache.numpy().reshape(-1, *cache.shape[2:])):
            place = ("cpu", 0, np.float32, part.shape, part.ctypes.data)
            binding.bind_input(f"past{n}", *place)  # one buffer in and out: updated in place
            binding.bind_output(f"present{n}", *place)
        self._session.run_with_iobinding(binding)
        return torch.from_numpy(binding.get_outputs()[0].numpy().flatten())


class _Graph:
    """Collects nodes. A value is its name; a tensor given as an input becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: torch.Tensor) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value.contiguous().numpy(), name))
        return name

    def op(
        self, kind: str, *inputs: str | torch.Tensor, also: Sequence[str] = (), **attributes: Any
    ) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result, *also], **attributes))
        return result

    def linear(self, x: str, weight: torch.Tensor) -> str:
        size = weight.shape[1]
        turn = _hadamard(math.gcd(size, _BLOCK))
        weight = (weight.reshape(-1, len(turn)) @ turn).view(-1, size)
        steps = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_RANGE
        whole = (weight / steps[:, None]).round().to(torch.int8).T

        x = self.op("MatMul", self.op("Reshape", x, torch.tensor([-1, len(turn)])), turn)
        x = self.op("Reshape", x, torch.tensor([1, -1, size]))
        peak = self.op("ReduceMax", self.op("Abs", x), torch.tensor([-1]))
        step, zero = torch.tensor(1 / 127), torch.tensor(128, dtype=torch.uint8)
        x = self.op("QuantizeLinear", self.op("Div", x, peak), step, zero)
        x = self.op("MatMulIntegerToFloat", x, whole, step, steps, zero, domain=_CONTRIB)
        return self.op("Mul", x, peak)


def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    graph = _Graph()
    op, linear = graph.op, graph.linear
    cos, sin = graph.constant(checkpoint.angles().cos()), graph.constant(checkpoint.angles().sin())

    def norm(x: str, weight: torch.Tensor) -> str:
        return op("SimplifiedLayerNormalization", x, weight, epsilon=checkpoint.epsilon)

    x = op("Gather", checkpoint.weight("model.embed_tokens").half(), "tokens")
    x = op("Cast", x, to=TensorProto.FLOAT)
    for n in range(checkpoint.layers):
        layer = checkpoint.layer(n)
        qkv = linear(norm(x, layer["attention_norm"]), layer["qkv"])
        attended = op(
            "GroupQueryAttention",
            *(qkv, "", "", f"past{2 * n}", f"past{2 * n + 1}", "last", "length", cos, sin),
            also=[f"present{2 * n}", f"present{2 * n + 1}"],
            domain=_CONTRIB,
            num_heads=checkpoint.heads,
            kv_num_heads=checkpoint.kv_heads,
            do_rotary=1,
        )
        x = op("Add", x, linear(attended, layer["out"]))
        if n == checkpoint.layers - 1:  # from here on only the last token matters
            x = op("Gather", x, torch.tensor([-1]), axis=1)
        gate_up = linear(norm(x, layer["mlp_norm"]), layer["gate_up"])
        gate = op("Split", gate_up, also=[f"up{n}"], axis=-1, num_outputs=2)
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), f"up{n}")
        x = op("Add", x, linear(gated, layer["down"]))
    x = linear(norm(x, checkpoint.weight("model.norm")), checkpoint.weight(checkpoint.head))
    graph.nodes.append(helper.make_node("Identity", [x], ["logits"]))

    value, parts = helper.make_tensor_value_info, range(2 * checkpoint.layers)
    part_shape: list[int | str] = [1, checkpoint.kv_heads, "positions", checkpoint.head_size]
    inputs = [
        value("tokens", TensorProto.INT32, [1, "count"]),
        value("last", TensorProto.INT32, [1]),
        value("length", TensorProto.INT32, [1]),
        *(value(f"past{n}", TensorProto.FLOAT, part_shape) for n in parts),
    ]
    results = ["logits", *(f"present{n}" for n in parts)]
    outputs = [value(name, TensorProto.FLOAT, None) for name in results]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "llama", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)],
        ir_version=10,
    )
    for constant in graph.constants:  # one by one, as a whole message is limited to 2 GB
        model.graph.initializer.add().CopyFrom(constant)
    onnx.save_model(model, folder / "model.onnx", save_as_external_data=True, location="weights")
