"""Writes Whisper as three graphs: its encoder, the keys and values of a clip, and its decoder."""

from pathlib import Path
from typing import Any

import torch
from onnx import TensorProto

from offhook.engines.graph import CONTRIB, Graph
from offhook.stt.search import CANDIDATES
from offhook.stt.whisper_torch import barred, read_weights


def convert(config: dict[str, Any], files: list[Path], folder: Path) -> None:
    """`config` also has the keys of the model's `generation_config.json`."""
    weights = read_weights(files)
    for name, write in (("encoder", _encoder), ("memory", _memory), ("decoder", _decoder)):
        write(graph := _Layers(weights, config))
        graph.save(folder / f"{name}.onnx")


class _Layers(Graph):
    def __init__(self, weights: dict[str, torch.Tensor], config: dict[str, Any]) -> None:
        super().__init__()
        self.weights, self.config = weights, config
        self.width, self.heads = config["d_model"], config["decoder_attention_heads"]
        self.head_size = self.width // self.heads
        self.mixed = 1  # over hundreds of positions, mixing channels would cost more than it gains

    def norm(self, x: str, name: str) -> str:
        return self.op("LayerNormalization", x, *self.parameters(name))

    def parameters(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        weight = self.weights[f"{name}.weight"]
        return weight, self.weights.get(f"{name}.bias", torch.zeros(len(weight)))  # keys have none

    def dense(self, x: str, *names: str) -> str:
        """Several projections of one input are one product."""
        weights, biases = zip(*map(self.parameters, names), strict=True)
        return self.op("Add", self.linear(x, torch.cat(weights), self.mixed), torch.cat(biases))

    def split(self, x: str, name: str, *parts: str) -> list[str]:
        names = [f"{name}.{part}" for part in parts[1:]]
        joined = self.dense(x, *(f"{name}.{part}_proj" for part in parts))
        return [self.op("Split", joined, also=names, axis=-1, num_outputs=len(parts)), *names]

    def by_head(self, x: str, transposed: bool = False) -> str:
        x = self.op("Reshape", x, torch.tensor([-1, self.heads, self.head_size]))
        return self.op("Transpose", x, perm=[1, 2, 0] if transposed else [1, 0, 2])

    def attend(self, name: str, queries: str, keys: str, values: str, mask: str = "") -> str:
        scaled = self.op("Mul", self.by_head(queries), torch.tensor(self.head_size**-0.5))
        scores = self.op("MatMul", scaled, keys)
        shares = self.op("Softmax", self.op("Add", scores, mask) if mask else scores)
        x = self.op("Transpose", self.op("MatMul", shares, values), perm=[1, 0, 2])
        x = self.op("Reshape", x, torch.tensor([1, -1, self.width]))
        return self.dense(x, f"{name}.out_proj")

    def feed_forward(self, x: str, name: str) -> str:
        y = self.dense(self.norm(x, f"{name}.final_layer_norm"), f"{name}.fc1")
        return self.op("Add", x, self.dense(self.op("Gelu", y, domain=CONTRIB), f"{name}.fc2"))


def _encoder(g: _Layers) -> None:
    x = g.input("mel", 1, g.config["num_mel_bins"], "frames")
    for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
        x = g.op("Conv", x, *g.parameters(name), pads=[1, 1], strides=[stride])
        x = g.op("Gelu", x, domain=CONTRIB)
    table, length = g.weights["encoder.embed_positions.weight"], g.op("Shape", x, start=2)
    places = g.op("Slice", table, torch.tensor([0]), length)
    x = g.op("Add", g.op("Transpose", x, perm=[0, 2, 1]), places)
    for n in range(g.config["encoder_layers"]):
        name = f"encoder.layers.{n}.self_attn"
        qkv = g.split(g.norm(x, f"{name}_layer_norm"), name, "q", "k", "v")
        y = g.op("MultiHeadAttention", *qkv, domain=CONTRIB, num_heads=g.heads)
        x = g.op("Add", x, g.dense(y, f"{name}.out_proj"))
        x = g.feed_forward(x, f"encoder.layers.{n}")
    g.output("encoded", g.norm(x, "encoder.layer_norm"))


def _memory(g: _Layers) -> None:
    x = g.input("encoded", 1, "positions", g.width)
    for n in range(g.config["decoder_layers"]):
        keys, values = g.split(x, f"decoder.layers.{n}.encoder_attn", "k", "v")
        g.output(f"heard_keys{n}", g.by_head(keys, transposed=True))
        g.output(f"heard_values{n}", g.by_head(values))


def _decoder(g: _Layers) -> None:
    """`mask` says which earlier tokens each one sees, so one pass serves a draft or many beams."""
    g.mixed = 64
    table, integer = g.weights["decoder.embed_tokens.weight"], TensorProto.INT64
    x = g.op("Gather", table.half(), g.input("tokens", 1, "count", kind=integer))
    places = g.input("places", 1, "count", kind=integer)
    x = g.op("Cast", x, to=TensorProto.FLOAT)
    x = g.op("Add", x, g.op("Gather", g.weights["decoder.embed_positions.weight"], places))
    mask = g.input("mask", "count", "total")
    for n in range(g.config["decoder_layers"]):
        name = f"decoder.layers.{n}.self_attn"
        queries, keys, values = g.split(g.norm(x, f"{name}_layer_norm"), name, "q", "k", "v")
        past_keys = g.input(f"keys{n}", g.heads, g.head_size, "past")
        past_values = g.input(f"values{n}", g.heads, "past", g.head_size)
        keys = g.op("Concat", past_keys, g.by_head(keys, transposed=True), axis=2)
        values = g.op("Concat", past_values, g.by_head(values), axis=1)
        g.output(f"new_keys{n}", keys)
        g.output(f"new_values{n}", values)
        x = g.op("Add", x, g.attend(name, queries, keys, values, mask))

        name = f"decoder.layers.{n}.encoder_attn"
        queries = g.dense(g.norm(x, f"{name}_layer_norm"), f"{name}.q_proj")
        keys = g.input(f"heard_keys{n}", g.heads, g.head_size, "positions")
        values = g.input(f"heard_values{n}", g.heads, "positions", g.head_size)
        x = g.op("Add", x, g.attend(name, queries, keys, values))
        x = g.feed_forward(x, f"decoder.layers.{n}")
    x = g.op("Gather", x, g.input("wanted", "rows", kind=integer), axis=1)
    logits = g.linear(g.norm(x, "decoder.layer_norm"), table)
    offsets, no_speech = barred(g.config)
    scores = g.op("LogSoftmax", g.op("Add", logits, offsets))
    g.output("no_speech", g.op("Gather", scores, torch.tensor(no_speech), axis=-1))
    g.output("best_scores", g.op("TopK", scores, torch.tensor([CANDIDATES]), also=["best"]))
    g.output("best", kind=integer)
