"""Whisper (Radford et al. 2022) in plain torch, for a batch of clips. It keeps no state."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from offhook.stt.search import CANDIDATES


def read_weights(files: list[Path]) -> dict[str, Tensor]:
    return {
        name.removeprefix("model."): tensor.float()
        for file in files
        for name, tensor in load_file(file).items()
    }


def barred(config: dict[str, Any]) -> tuple[Tensor, int]:
    """What is added to the logits, and the token that says a clip holds no speech."""
    offsets, no_speech = torch.zeros(config["vocab_size"]), config["no_timestamps_token_id"] - 1
    offsets[config.get("suppress_tokens") or []] = -1e4
    offsets[no_speech] = 0
    return offsets, no_speech


class WhisperTorch:
    def __init__(
        self, config: dict[str, Any], files: list[Path], device: torch.device, dtype: torch.dtype
    ) -> None:
        """`config` also has the keys of the model's `generation_config.json`."""
        self.config, self.device, self.dtype = config, device, dtype
        self._w = {name: w.to(device, dtype) for name, w in read_weights(files).items()}
        offsets, self._no_speech = barred(config)
        self._barred = offsets.to(device)

    def encode(self, mel: Tensor) -> Tensor:
        """[clips, bands, frames] to [clips, frames / 2, channels]."""
        x = mel.to(self.dtype)
        for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
            x = F.gelu(F.conv1d(x, self._w[f"{name}.weight"], self._w[f"{name}.bias"], stride, 1))
        x = x.mT.contiguous() + self._w["encoder.embed_positions.weight"][: x.shape[2]]
        for n in range(self.config["encoder_layers"]):
            x = self._attend(f"encoder.layers.{n}.self_attn", x)
            x = self._feed_forward(f"encoder.layers.{n}", x)
        return self._norm("encoder.layer_norm", x)

    def decode(
        self, heard: Tensor, tokens: Tensor, places: Tensor, visible: Tensor, wanted: Tensor
    ) -> Tensor:
        """What may follow the `wanted` ones of each clip's tokens.

        `visible` says which tokens each one sees, so a row holds all the beams of its clip. Each
        result is `CANDIDATES` ids, their log-probabilities, and the probability of no speech.
        """
        table = self._w["decoder.embed_tokens.weight"]
        x = F.embedding(tokens, table)
        x = x + F.embedding(places, self._w["decoder.embed_positions.weight"])
        for n in range(self.config["decoder_layers"]):
            x = self._attend(f"decoder.layers.{n}.self_attn", x, visible=visible[:, None])
            x = self._attend(f"decoder.layers.{n}.encoder_attn", x, heard)
            x = self._feed_forward(f"decoder.layers.{n}", x)
        x = self._norm("decoder.layer_norm", x.take_along_dim(wanted[:, :, None], 1))
        scores = (F.linear(x, table) + self._barred).log_softmax(2)
        best, ids = scores.topk(CANDIDATES)
        return torch.cat([ids, best, scores.narrow(2, self._no_speech, 1).exp()], 2)

    def _attend(
        self, name: str, x: Tensor, source: Tensor | None = None, visible: Tensor | None = None
    ) -> Tensor:
        normed = self._norm(f"{name}_layer_norm", x)
        source = normed if source is None else source
        heads = self.config["decoder_attention_heads"]
        q, k, v = (
            torch.unflatten(self._linear(f"{name}.{part}_proj", y), 2, (heads, -1)).transpose(1, 2)
            for part, y in (("q", normed), ("k", source), ("v", source))
        )
        y = F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
        return x + self._linear(f"{name}.out_proj", y)

    def _feed_forward(self, name: str, x: Tensor) -> Tensor:
        y = F.gelu(self._linear(f"{name}.fc1", self._norm(f"{name}.final_layer_norm", x)))
        return x + self._linear(f"{name}.fc2", y)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._w[f"{name}.weight"], self._w.get(f"{name}.bias"))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[2:], self._w[f"{name}.weight"], self._w[f"{name}.bias"])
