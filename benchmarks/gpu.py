"""The recogniser and the chat model on a GPU, beside transformers' own `generate`.

The networks have the default models' shapes and random weights, and write a fixed number of
tokens. So this needs no download, and only torch and transformers: python -m benchmarks.gpu
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from offhook.llm.embedded.caches import Cache, Caches
from offhook.llm.embedded.on_gpu import GpuNetwork
from offhook.stt import mel, whisper_batched
from offhook.stt.search import BEAM, search

TOKENS = 12  # of a transcript, or of a reply's first clause
PROMPT = 40
CALLS = (1, 8, 32)
WHISPER_BASE = {"d_model": 512, "vocab_size": 51864} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 6), ("attention_heads", 8), ("ffn_dim", 2048))
}
GRANITE_350M = {"vocab_size": 100352, "hidden_size": 1024, "shared_intermediate_size": 2048} | {
    "num_hidden_layers": 28,
    "layer_types": ["attention"] * 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "tie_word_embeddings": True,
}


def median_ms(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 2):
        began = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times[2:]))


def compare(
    name: str, ours: Callable[[int], object], peer: Callable[[int], object], n: int
) -> None:
    """Our calls come each on its own thread. The peer is handed them as one batch."""
    with ThreadPoolExecutor(max(CALLS)) as threads:
        for calls in CALLS:
            own = median_ms(lambda calls=calls: list(threads.map(ours, range(calls))), n)
            theirs = median_ms(partial(peer, calls), n)
            print(f"| {name} | {calls} | {own:.1f} ms | {theirs:.1f} ms | {own / theirs:.2f} |")


def recogniser(repeats: int) -> None:
    config = transformers.WhisperConfig(**WHISPER_BASE)
    peer: Any = transformers.WhisperForConditionalGeneration(config).eval()
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        settings = config.to_dict() | {"no_timestamps_token_id": 50362}
        ours = whisper_batched.load(settings, [Path(folder, "model.safetensors")], "cuda")
    assert ours.captured
    peer = peer.to("cuda", torch.float16)
    features = mel.log_mel(np.random.default_rng(0).normal(0, 0.1, 48_000), 80, 3000)

    def own(_: int) -> None:
        decoding = ours.decoding(ours.encode(features), (50257, 50362), 0)
        assert len(search(decoding, config.vocab_size, TOKENS)[0][0]) == TOKENS

    def theirs(calls: int) -> None:
        clips = torch.from_numpy(features).repeat(calls, 1, 1).to("cuda", torch.float16)
        how = {"num_beams": BEAM, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        transformers.GenerationMixin.generate(peer, clips, **how)

    compare("Recogniser", own, theirs, repeats)


def chat(repeats: int) -> None:
    def model() -> Any:
        config = transformers.GraniteMoeHybridConfig(**GRANITE_350M)
        with torch.device("cuda"):
            return transformers.GraniteMoeHybridForCausalLM(config).to(torch.bfloat16).eval()

    network, peer = GpuNetwork(model(), 2048), model()
    assert network.captured
    caches, kept = Caches(network), [Cache() for _ in range(max(CALLS))]
    random = np.random.default_rng(0)

    def own(call: int) -> None:
        tokens = random.integers(100352, size=PROMPT)
        for _ in range(TOKENS):
            logits = caches.step(kept[call], tokens)
            assert logits is not None
            tokens = np.append(tokens, logits.numpy().argmax())

    def theirs(calls: int) -> None:
        prompts = torch.randint(100352, (calls, PROMPT), device="cuda")
        peer.generate(prompts, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)

    compare("Chat", own, theirs, repeats)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    if not torch.cuda.is_available():
        parser.error("this machine has no GPU")
    transformers.logging.set_verbosity_error()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Model | Calls at once | offhook | transformers | Ratio |\n|---|---|---|---|---|")
    recogniser(repeats)
    chat(repeats)


if __name__ == "__main__":
    main()
