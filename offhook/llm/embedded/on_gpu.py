"""A chat model on a GPU: transformers' network, batched across calls and replayed as CUDA graphs.

Each call's cache is its own tensor. A step copies those of its batch into one fixed buffer, which
takes microseconds there, and copies back what it added.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM

from offhook.core.errors import BackendError
from offhook.engines.batcher import Batcher
from offhook.engines.cuda_graphs import Runner, Shape, bucket, capture_all, runner_for
from offhook.llm.embedded.caches import CHUNK

_ROWS = (1, 4, 16, 32)
_BUFFER = 4 * 2**30  # bytes at most, so a model with a large cache has smaller batches
_AGREEMENT = 0.98  # the least correlation of its scores with those of the network as published


@dataclass(frozen=True)
class _Step:
    tokens: Sequence[int]
    cache: Tensor
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


def load(folder: Path, context: int, device: str) -> "GpuNetwork":
    native_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
    dtype = torch.bfloat16 if native_bf16 else torch.float16
    model: Any = AutoModelForCausalLM.from_pretrained(str(folder), dtype=dtype)
    return GpuNetwork(model.to(device), context)


class GpuNetwork:
    @torch.inference_mode()
    def __init__(
        self, model: Any, context: int, runner: Runner | None = None, rows: Sequence[int] = _ROWS
    ) -> None:
        if model.device.type == "cuda":  # cuDNN's attention is compiled anew for each shape
            torch.backends.cuda.enable_cudnn_sdp(False)
        probe = list(range(100, 112))
        model.set_attn_implementation("eager")
        published = model(torch.tensor([probe], device=model.device), use_cache=True)
        model.set_attn_implementation("offhook")
        layers = published.past_key_values.layers
        _, heads, _, size = layers[0].keys.shape
        self._like = layers[0].keys.new_zeros(len(layers), 2, 1, heads, context, size)
        self._rows = [n for n in rows if n == 1 or n * self._like.nbytes <= _BUFFER]
        self._lengths = sorted({min(512, context), context})
        self._buffer = self._like.repeat(1, 1, self._rows[-1], 1, 1, 1)
        self._runner = runner = runner or runner_for(model.device)
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self._shapes = {
            (n, count, length): Shape(
                partial(_forward, model, self._buffer[:, :, :n, :, :length]),
                [torch.zeros(n, count, dtype=torch.long) for _ in ("tokens", "places")],
                runner,
            )
            for n, count, length in product(self._rows, (1, CHUNK), self._lengths)
        }
        self.captured = capture_all(list(self._shapes.values()), "the chat model")
        self._batcher = Batcher(self._run, self._rows[-1])

        self.forward(probe[:-1], cache := self.new_cache(), 0)
        scores = [self.forward(probe[-1:], cache, len(probe) - 1), published.logits[0, -1].cpu()]
        if not torch.corrcoef(torch.stack(scores).float())[0, 1] >= _AGREEMENT:
            raise ValueError("with a cache, it does not agree with the network as published")

    def new_cache(self) -> Tensor:
        with torch.inference_mode(False):  # `Caches` writes to it
            return torch.zeros_like(self._like)

    def forward(self, tokens: Sequence[int], cache: Tensor, start: int) -> Tensor:
        if max(tokens) >= self._vocabulary or start + len(tokens) > cache.shape[-2]:
            raise ValueError("a token is out of range")  # on a GPU, fatal to the whole process
        if cache.is_cuda:  # `Caches` fills it on another stream
            torch.cuda.current_stream(cache.device).synchronize()
        logits = self._batcher.run(_Step(tokens, cache, start))[0]
        if not logits.isfinite().all():
            raise BackendError("the chat model's numbers overflowed")
        return logits

    @torch.inference_mode()
    def _run(self, steps: Sequence[_Step]) -> list[Tensor]:
        count = bucket((1, CHUNK), max(len(step.tokens) for step in steps))
        length = bucket(self._lengths, max(step.end for step in steps))
        shape = self._shapes[bucket(self._rows, len(steps)), count, length]
        tokens, places = (tensor.zero_().numpy() for tensor in shape.inputs)
        for row, step in enumerate(steps):  # filler repeats the last token, in the same place
            tokens[row], places[row] = step.tokens[-1], step.end - 1
            tokens[row, : len(step.tokens)] = step.tokens
            places[row, : len(step.tokens)] = range(step.start, step.end)
        with self._runner.step():
            pairs = list(zip(steps, self._buffer.split(1, 2), strict=False))
            for step, own in pairs:
                own[..., : step.start, :] = step.cache[..., : step.start, :]
                own[..., step.start : length, :] = 0  # no mask would hide another call's NaN
            logits = shape.run()
            for step, own in pairs:
                step.cache[..., step.start : step.end, :] = own[..., step.start : step.end, :]
        return [torch.from_numpy(row.copy()) for row in logits.numpy()[: len(steps)]]


class _Past:
    """What the layers of one step share."""

    def __init__(self, buffer: Tensor, places: Tensor) -> None:
        self.buffer, self.places = buffer, places
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, groups: int) -> Tensor:
        if window not in self._masks:
            length = self.buffer.shape[-2]
            ago = self.places[:, None, :, None] - torch.arange(length, device=self.places.device)
            hidden = ((ago < 0) | (ago >= (window or length))).repeat(1, 1, groups, 1)
            self._masks[window] = self.buffer.new_zeros(hidden.shape).masked_fill(
                hidden, -torch.inf
            )
        return self._masks[window]


def _forward(model: Any, buffer: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
    past = _Past(buffer, places)
    result = model(tokens, position_ids=places, use_cache=False, logits_to_keep=1, past=past)
    logits: Tensor = result.logits[:, -1]
    return logits


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, past: _Past, **how: Any
) -> tuple[Tensor, None]:
    keys, values = past.buffer[layer.layer_idx]
    places = past.places[:, None, :, None].expand_as(key)
    keys.scatter_(2, places, key)
    values.scatter_(2, places, value)
    # The heads that share keys become further rows of one head, which the fast kernels take.
    grouped = query.reshape(*key.shape[:2], -1, key.shape[3])
    mask = past.mask(how.get("sliding_window"), query.shape[1] // key.shape[1])
    attended = F.scaled_dot_product_attention(grouped, keys, values, mask, scale=how.get("scaling"))
    return attended.reshape(query.shape).transpose(1, 2), None


AttentionInterface.register("offhook", _attend)
