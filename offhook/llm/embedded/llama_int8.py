"""Llama as an onnxruntime graph of 8-bit products: what a CPU runs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto

from offhook.engines.graph import CONTRIB, Graph
from offhook.engines.hub import converted
from offhook.engines.onnx_session import onnx_session
from offhook.llm.embedded.checkpoint import Checkpoint

_FORMAT = 1  # raise it when the graph changes, so that old conversions are not loaded


class LlamaInt8:
    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        self._cache_shape = checkpoint.cache_shape
        files = [(str(f.resolve()), f.stat().st_mtime_ns) for f in checkpoint.files]
        source = files, checkpoint.cache_shape
        folder = converted(f"llama-{_FORMAT}", source, lambda to: _convert(checkpoint, to))
        self._session = onnx_session(folder / "model.onnx", threads)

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


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    graph = Graph()
    op, linear = graph.op, graph.linear
    cos, sin = graph.constant(checkpoint.angles().cos()), graph.constant(checkpoint.angles().sin())

    def norm(x: str, weight: torch.Tensor) -> str:
        return op("SimplifiedLayerNormalization", x, weight, epsilon=checkpoint.epsilon)

    for name, shape in {"tokens": (1, "count"), "last": (1,), "length": (1,)}.items():
        graph.input(name, *shape, kind=TensorProto.INT32)
    x = op("Gather", checkpoint.weight("model.embed_tokens").half(), "tokens")
    x = op("Cast", x, to=TensorProto.FLOAT)
    for n in range(checkpoint.layers):
        layer = checkpoint.layer(n)
        qkv = linear(norm(x, layer["attention_norm"]), layer["qkv"])
        attended = op(
            "GroupQueryAttention",
            *(qkv, "", "", f"past{2 * n}", f"past{2 * n + 1}", "last", "length", cos, sin),
            also=[f"present{2 * n}", f"present{2 * n + 1}"],
            domain=CONTRIB,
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
    graph.output("logits", x)
    for n in range(2 * checkpoint.layers):
        graph.input(f"past{n}", 1, checkpoint.kv_heads, "positions", checkpoint.head_size)
        graph.output(f"present{n}")
    graph.save(folder / "model.onnx")
