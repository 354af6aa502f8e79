"""A real llama.cpp server, with a small real model and the chat templates of larger ones.

The templates are those in Hugging Face's `trl` package. To get the files for a server of your own:

    python -m tests.support.llama_cpp FOLDER
"""

import asyncio
import importlib.util
import json
import re
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from offhook.engines.hub import fetch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER_PARTS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}


def available():
    return shutil.which("llama-server") and all(map(importlib.util.find_spec, ["gguf", "trl"]))


def template(name):
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


def convert(path):
    """Write the model as GGUF with 8-bit weights."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads(fetch(MODEL, "config.json").read_bytes())
    tokenizer = json.loads(fetch(MODEL, "tokenizer.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    for n in range(config["num_hidden_layers"]):
        names |= {f"model.layers.{n}.{a}": f"blk.{n}.{b}" for a, b in LAYER_PARTS.items()}
    for name, tensor in load_file(fetch(MODEL, "model.safetensors")).items():
        name, weights = names[name.removesuffix(".weight")], tensor.float().numpy()
        if count := heads.get(name.rpartition(".")[2]):  # llama.cpp rotates neighbours, not halves
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@asynccontextmanager
async def llama_server(model, template_name, log, *flags):
    """Yields its URL."""
    flags += ("--model", model, "--jinja", "--chat-template-file", template(template_name))
    flags += ("--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel", "1")
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            "llama-server", *flags, "--no-warmup", "--temp", "0", stdout=output, stderr=output
        )
    try:
        async with asyncio.timeout(120), aiohttp.ClientSession() as http:
            while True:
                assert process.returncode is None, log.read_text(errors="replace")[-2000:]
                if found := re.search(rb"listening on (http://[\d.:]+)", log.read_bytes()):
                    url = found[1].decode()
                    async with http.get(f"{url}/health") as response:
                        if response.ok:
                            break
                await asyncio.sleep(0.05)
        yield f"{url}/v1"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    convert(folder / "smollm2-135m.gguf")
    for name in ("gemma", "gemma3", "mistral"):
        shutil.copy(template(name), folder)
