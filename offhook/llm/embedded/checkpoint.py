"""A Llama model as it is published: its shape and its weights."""

import math
from typing import Any

import torch
from safetensors import safe_open

from offhook.core.errors import Failure
from offhook.engines.hub import fetch_json, weight_files

CONTEXT = 2048
"""The most tokens that a prompt and its reply may hold."""


class Checkpoint:
    def __init__(self, model: str) -> None:
        config = fetch_json(model, "config.json")
        if (kind := config.get("model_type")) != "llama":
            raise Failure(f"{model} is a {kind} model, not a Llama; serve it with --llm-url")
        self._rope: dict[str, Any] = {
            "rope_theta": config.get("rope_theta", 10_000),
            **(config.get("rope_parameters") or config.get("rope_scaling") or {}),
        }
        rope_type = self._rope.get("rope_type", self._rope.get("type", "default"))
        unusual = [
            k for k in ("attention_bias", "mlp_bias", "quantization_config") if config.get(k)
        ]
        if rope_type not in ("default", "llama3"):
            unusual.append(f"{rope_type} rope scaling")
        if config.get("hidden_act", "silu") != "silu":
            unusual.append(config["hidden_act"])
        if unusual:
            raise Failure(f"{model} uses {unusual[0]}; serve it with --llm-url")
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or config["hidden_size"] // self.heads
        self.epsilon: float = config["rms_norm_eps"]
        self.context: int = min(CONTEXT, config["max_position_embeddings"])
        self.cache_shape = (self.layers, 2, 1, self.kv_heads, self.context, self.head_size)
        self.head = "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
        self.files = weight_files(model)

    def weight(self, *names: str) -> torch.Tensor:
        """The named weights in fp32, stacked so that layers with one input are one product."""
        found: dict[str, torch.Tensor] = {}
        for path in self.files:
            with safe_open(path, "pt") as file:
                held = set(file.keys())
                found |= {n: file.get_tensor(f"{n}.weight") for n in names if f"{n}.weight" in held}
        return torch.cat([found[name] for name in names]).float()

    def layer(self, n: int) -> dict[str, torch.Tensor]:
        parts = {
            "attention_norm": ["input_layernorm"],
            "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            "out": ["self_attn.o_proj"],
            "mlp_norm": ["post_attention_layernorm"],
            "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
            "down": ["mlp.down_proj"],
        }
        return {
            part: self.weight(*(f"model.layers.{n}.{name}" for name in names))
            for part, names in parts.items()
        }

    def angles(self) -> torch.Tensor:
        """The rotary embedding's angle for each position and each pair of a head's channels."""
        rope = self._rope
        speed: torch.Tensor = rope["rope_theta"] ** -(
            torch.arange(0, self.head_size, 2) / self.head_size
        )
        if rope.get("rope_type") == "llama3":
            turns = rope["original_max_position_embeddings"] * speed / (2 * math.pi)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            speed = torch.lerp(
                speed / rope["factor"], speed, ((turns - low) / (high - low)).clamp(0, 1)
            )
        return torch.outer(torch.arange(self.context), speed)
