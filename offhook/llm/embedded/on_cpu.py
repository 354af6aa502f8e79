"""A chat model on a CPU. onnxruntime-genai knows the architectures, and writes each as a graph.

Its own 8-bit products read a prompt at under half the speed of `Graph.linear`, and its runtime
cannot copy the instructions from one call's cache to another's. So the graph is given our products
and run on onnxruntime itself.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from offhook.core.errors import Failure
from offhook.core.validation import read_json
from offhook.engines.graph import Graph
from offhook.engines.hub import converted
from offhook.engines.onnx_session import onnx_session
from offhook.llm.embedded.checkpoint import Checkpoint

_FORMAT = 1  # raise it when the graph changes, so that old conversions are not loaded
_PER_STEP = ("input_ids", "attention_mask", "position_ids")
_OPTIONS = ["hf_token=false", "prune_lm_head=true", "shared_embeddings=false"]


class CpuNetwork:
    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        source = [(str(file.resolve()), file.stat().st_mtime_ns) for file in checkpoint.files]
        folder = converted(f"chat-{_FORMAT}", source, partial(_convert, checkpoint))
        self._session = onnx_session(folder / "model.onnx", threads)
        self._inputs = {each.name for each in self._session.get_inputs()}
        shape = read_json((folder / "genai_config.json").read_bytes())["model"]["decoder"]
        layers, heads = shape["num_hidden_layers"], shape["num_key_value_heads"]
        self._cache_shape = (layers, 2, 1, heads, checkpoint.context, shape["head_size"])
        self._parts = [f"{n}.{part}" for n in range(layers) for part in ("key", "value")]
        if self._inputs - {*_PER_STEP} != {f"past_key_values.{part}" for part in self._parts}:
            kind = "is not a plain transformer for text"  # a recurrent state cannot be rewound
            raise Failure(f"{checkpoint.name} {kind}; serve it with --llm-url")

    def new_cache(self) -> torch.Tensor:
        return torch.from_numpy(np.zeros(self._cache_shape, np.float32))  # paged in when used

    def forward(self, tokens: Sequence[int], cache: torch.Tensor, start: int) -> torch.Tensor:
        binding, end = self._session.io_binding(), start + len(tokens)
        values = tokens, [1] * end, range(start, end)
        for name, value in zip(_PER_STEP, values, strict=True):
            if name in self._inputs:
                binding.bind_cpu_input(name, np.array([value], np.int64))
        binding.bind_output("logits")
        for name, part in zip(self._parts, cache.flatten(0, 1).numpy(), strict=True):
            place = ("cpu", 0, np.float32, part.shape, part.ctypes.data)
            binding.bind_input(f"past_key_values.{name}", *place)  # one buffer: updated in place
            binding.bind_output(f"present.{name}", *place)
        self._session.run_with_iobinding(binding)
        return torch.from_numpy(binding.get_outputs()[0].numpy()[0, -1].copy())


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as exported:
        # A process of its own, since it prints, changes sys.path and holds the model in float32.
        command = [sys.executable, "-P", "-m", "onnxruntime_genai.models.builder"]
        command += ["-i", str(checkpoint.folder), "-o", exported, "-c", f"{exported}/cache"]
        command += ["-p", "fp32", "-e", "cpu", "--extra_options", *_OPTIONS]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if "Error" in line.split(" ")[0]]
            reason = lines[-1] if lines else f"its converter ended with status {done.returncode}"
            raise Failure(f"cannot load the chat model {checkpoint.name}", reason)
        _with_integer_products(Path(exported)).save(folder / "model.onnx")
        Path(exported, "genai_config.json").rename(folder / "genai_config.json")


def _with_integer_products(folder: Path) -> Graph:
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    graph, stored = Graph(like=model), {each.name: each for each in model.graph.initializer}

    def read(name: str) -> torch.Tensor:
        (copy := onnx.TensorProto()).CopyFrom(stored[name])  # or the model would keep its data
        return torch.tensor(numpy_helper.to_array(copy, str(folder)))

    adopted = set[str]()
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in stored:
            graph.name(graph.linear(node.input[0], read(node.input[1]).T), node.output[0])
        elif node.op_type == "Gather" and node.input[1] == "input_ids":
            found = graph.op("Gather", read(node.input[0]).half(), "input_ids")
            graph.name(graph.op("Cast", found, to=onnx.TensorProto.FLOAT), node.output[0])
        else:
            for name in sorted({*node.input} & stored.keys() - adopted):
                graph.constant(read(name), name)
                adopted.add(name)
            graph.add(node)
    return graph
