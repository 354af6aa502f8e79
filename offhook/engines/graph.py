"""Writes a model as an onnxruntime graph of 8-bit products, which is what a CPU runs fastest.

A few channels of a transformer's activations are far larger than the rest, and would take the whole
8-bit range. So a product's input may first be turned by a Hadamard matrix, which spreads them over
their neighbours, and its weights are turned to match. Each token has its own scale.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

CONTRIB = "com.microsoft"
_WEIGHT_RANGE = 63  # seven bits: AVX2 adds pairs of products in 16 bits, and eight would overflow


class Graph:
    """Collects nodes. A value is its name; a tensor given as an input becomes a constant."""

    def __init__(self, like: onnx.ModelProto | None = None) -> None:
        """`like` lends its inputs, its outputs and its version of the operators."""
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs = list(like.graph.input) if like else []
        self._outputs = list(like.graph.output) if like else []
        own = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        self._opsets = list(like.opset_import) if like else own

    def input(self, name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str | None = None, kind: int = TensorProto.FLOAT) -> None:
        """Without `value`, a node has given it that name already."""
        if value:
            self.name(value, name)
        self._outputs.append(helper.make_tensor_value_info(name, kind, None))

    def name(self, value: str, name: str) -> None:
        self.add(helper.make_node("Identity", [value], [name]))

    def add(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)

    def constant(self, value: torch.Tensor, name: str = "") -> str:
        name = name or f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value.contiguous().numpy(), name))
        return name

    def op(
        self, kind: str, *inputs: str | torch.Tensor, also: Sequence[str] = (), **attributes: Any
    ) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        result = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result, *also], **attributes))
        return result

    def linear(self, x: str, weight: torch.Tensor, mixed: int = 64) -> str:
        """`x` is [1, tokens, channels]. One Hadamard matrix mixes at most `mixed` channels."""
        size = weight.shape[1]
        if len(turn := _hadamard(math.gcd(size, mixed))) > 1:
            weight = (weight.reshape(-1, len(turn)) @ turn).view(-1, size)
            x = self.op("MatMul", self.op("Reshape", x, torch.tensor([-1, len(turn)])), turn)
            x = self.op("Reshape", x, torch.tensor([1, -1, size]))
        steps = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_RANGE
        whole = (weight / steps[:, None]).round().to(torch.int8).T

        peak = self.op("ReduceMax", self.op("Abs", x), torch.tensor([-1]))
        step, zero = torch.tensor(1 / 127), torch.tensor(128, dtype=torch.uint8)
        x = self.op("QuantizeLinear", self.op("Div", x, peak), step, zero)
        x = self.op("MatMulIntegerToFloat", x, whole, step, steps, zero, domain=CONTRIB)
        return self.op("Mul", x, peak)

    def save(self, file: Path) -> None:
        model = helper.make_model(
            helper.make_graph(self._nodes, file.stem, self._inputs, self._outputs),
            opset_imports=self._opsets,
            ir_version=10,
        )
        for constant in self._constants:  # one by one, as a whole message is limited to 2 GB
            model.graph.initializer.add().CopyFrom(constant)
        onnx.save_model(model, file, save_as_external_data=True, location=f"{file.stem}.weights")


def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
