"""Finds a Whisper model, and converts Hugging Face's layout once, for each of two runtimes."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from offhook.core.errors import OffhookError
from offhook.engines.hub import converted, fetch, fetch_json, weight_files

_GRAPHS = 1  # raise it when they change, so that old conversions are not loaded


def model_folder(model: str) -> Path:
    """A CTranslate2 folder, with its tokenizer.json, for a hub name or a folder of either kind."""
    if model.startswith((".", "/", "~")) and not Path(model).expanduser().is_dir():
        raise OffhookError(f"the recogniser's model folder {model} does not exist")
    try:
        config = fetch_json(model, "config.json")
        if "suppress_ids" in config:  # converted already
            return _ready_made(model)
        if config.get("model_type") != "whisper":
            raise OffhookError(f"{model} is not a Whisper model")
        files = weight_files(model)
        write = partial(_convert, model, config, files)
        return converted("whisper-int8", _stamp(files), write)
    except (KeyError, ValueError, SafetensorError) as error:
        raise OffhookError(f"the Whisper model {model} is damaged: {error!r}") from error


def checkpoint(model: str) -> tuple[dict[str, Any], list[Path]] | None:
    """The model's settings and its safetensors. One in CTranslate2's layout has none."""
    if "suppress_ids" in (config := fetch_json(model, "config.json")):
        return None
    return config | fetch_json(model, "generation_config.json"), weight_files(model)


def graph_folder(config: dict[str, Any], files: list[Path]) -> Path:
    """A checkpoint as onnxruntime's graphs."""

    def write(folder: Path) -> None:
        from offhook.stt import whisper_graph  # it imports torch

        whisper_graph.convert(config, files, folder)

    return converted(f"whisper-graphs-{_GRAPHS}", _stamp(files), write)


def _stamp(files: list[Path]) -> object:
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime) for file in files]


def _ready_made(model: str) -> Path:
    fetch(model, "tokenizer.json")
    try:
        fetch(model, "vocabulary.json")
    except OffhookError:
        fetch(model, "vocabulary.txt")
    return fetch(model, "model.bin").parent


def _convert(model: str, config: dict[str, Any], files: list[Path], folder: Path) -> None:
    # These import torch, which a model that is converted already does not need.
    from ctranslate2.specs import WhisperSpec

    from offhook.stt.whisper_torch import read_weights

    weights = {name: tensor.numpy() for name, tensor in read_weights(files).items()}
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _fill(spec, weights)

    shutil.copyfile(fetch(model, "tokenizer.json"), folder / "tokenizer.json")
    spec.register_vocabulary(_vocabulary(fetch_json(model, "tokenizer.json"), config["vocab_size"]))

    generation = fetch_json(model, "generation_config.json")
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads") or [
        (config["decoder_layers"] - 1, head) for head in range(config["decoder_attention_heads"])
    ]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))


def _vocabulary(tokenizer: dict[str, Any], size: int) -> list[str]:
    """Tokens by id. Older tokenizers leave out the timestamps, which come last."""
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    tokens |= {added["id"]: added["content"] for added in tokenizer["added_tokens"]}
    return [tokens.get(n, f"<|{(n - len(tokens)) * 0.02:.2f}|>") for n in range(size)]


def _fill(spec: Any, weights: dict[str, Any]) -> None:
    def linear(target: Any, *names: str) -> None:
        """Several projections of one input become one matrix. Keys have no bias."""
        matrices = [weights[f"{name}.weight"] for name in names]
        biases = [
            weights.get(f"{name}.bias", np.zeros(len(matrix), np.float32))
            for name, matrix in zip(names, matrices, strict=True)
        ]
        target.weight, target.bias = np.concatenate(matrices), np.concatenate(biases)

    def norm(target: Any, name: str) -> None:
        target.gamma, target.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(target: Any, name: str, *groups: str) -> None:
        norm(target.layer_norm, f"{name}_layer_norm")
        for projection, group in zip(target.linear, (*groups, "out"), strict=True):
            linear(projection, *(f"{name}.{part}_proj" for part in group.split()))

    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = weights["decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = weights["decoder.embed_tokens.weight"]
    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        norm(stack.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
