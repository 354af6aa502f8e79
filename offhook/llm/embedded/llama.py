"""Llama in plain torch: what a GPU runs, and the reference for the CPU's integer version."""

from collections.abc import Sequence

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from offhook.llm.embedded.checkpoint import Checkpoint


class Llama:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        if device.type == "cuda":  # cuDNN's attention compiles for each shape, so for each token
            torch.backends.cuda.enable_cudnn_sdp(False)
        self._shape = checkpoint
        self._embedding = checkpoint.weight("model.embed_tokens").to(device, dtype)
        self._layers = [
            {part: weight.to(device, dtype) for part, weight in checkpoint.layer(n).items()}
            for n in range(checkpoint.layers)
        ]
        self._final_norm = checkpoint.weight("model.norm").to(device, dtype)
        self._head = checkpoint.weight(checkpoint.head).to(device, dtype)
        angles = checkpoint.angles()
        self._cos, self._sin = angles.cos().to(device, dtype), angles.sin().to(device, dtype)

    def new_cache(self) -> torch.Tensor:
        return self._embedding.new_zeros(self._shape.cache_shape)

    def forward(self, tokens: Sequence[int], cache: torch.Tensor, start: int) -> torch.Tensor:
        """Put `tokens` in the cache from position `start`, and return the next token's logits."""
        shape, device, end = self._shape, cache.device, start + len(tokens)
        cos, sin = self._cos[start:end], self._sin[start:end]
        visible = torch.ones(len(tokens), end, dtype=torch.bool, device=device).tril(start)

        def rotate(x: torch.Tensor) -> torch.Tensor:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        def norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return rms_norm(x, weight.shape, weight, shape.epsilon)

        x = self._embedding[torch.tensor(tokens, device=device)]
        for layer, (keys, values) in zip(self._layers, cache, strict=True):
            qkv = linear(norm(x, layer["attention_norm"]), layer["qkv"])
            heads = qkv.view(1, len(tokens), -1, shape.head_size).transpose(1, 2)
            q, k, v = heads.tensor_split([shape.heads, shape.heads + shape.kv_heads], 1)
            keys[:, :, start:end], values[:, :, start:end] = rotate(k), v
            attended = scaled_dot_product_attention(
                rotate(q), keys[:, :, :end], values[:, :, :end], visible, enable_gqa=True
            )
            x = x + linear(attended[0].transpose(0, 1).flatten(1), layer["out"])
            gate, up = linear(norm(x, layer["mlp_norm"]), layer["gate_up"]).chunk(2, -1)
            x = x + linear(silu(gate) * up, layer["down"])
        return linear(norm(x[-1], self._final_norm), self._head).float().cpu()
