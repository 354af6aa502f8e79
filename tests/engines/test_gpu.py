"""The recogniser's and chat model's GPU paths against transformers, on small random networks.

Each runs on the CPU with imitated graphs, and on a GPU if there is one. They need only torch and
transformers: `pytest --noconftest tests/engines/test_gpu.py`.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers

from offhook.core.errors import BackendError
from offhook.engines.batcher import Batcher
from offhook.llm.embedded.caches import Cache, Caches
from offhook.llm.embedded.on_gpu import GpuNetwork
from offhook.stt.whisper_batched import BatchedWhisper
from offhook.stt.whisper_torch import WhisperTorch
from tests.support.graphs import Replaying

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return torch.device(request.param)


def runner(device):
    return Replaying(device) if device.type == "cpu" else None


def together(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def test_what_comes_during_a_batch_is_the_next_and_a_failure_is_its_own():
    batches, begun, go = [], threading.Event(), threading.Event()

    def work(items):
        batches.append(list(items))
        begun.set()
        go.wait()
        return [6 // item for item in items]

    batcher = Batcher(work, most=3)
    with ThreadPoolExecutor(3) as threads:
        first = threads.submit(batcher.run, 1)
        begun.wait()
        bad, good = threads.submit(batcher.run, 0), threads.submit(batcher.run, 2, 3, 6)
        while len(batcher._waiting) < 4:
            go.wait(0.001)
        go.set()
    assert first.result() == [6] and good.result() == [3, 2, 1]
    assert isinstance(bad.exception(), ZeroDivisionError) and len(batches[1]) == 3


@pytest.fixture
def whisper(device, tmp_path):
    sizes = {"vocab_size": 200, "d_model": 64, "max_source_positions": 32, "init_std": 0.1}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 96}
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(**sizes, **ids, max_target_positions=64)
    published = transformers.WhisperForConditionalGeneration(config).eval()
    published.save_pretrained(tmp_path)
    settings = config.to_dict() | {"no_timestamps_token_id": 199, "suppress_tokens": []}
    network = WhisperTorch(settings, [tmp_path / "model.safetensors"], device, torch.float32)
    return published, BatchedWhisper(network, runner(device), rows=(1, 4), tokens=(8, 24))


def test_clips_in_one_batch_are_each_read_as_transformers_reads_them(whisper):
    published, ours = whisper
    assert ours.captured

    def compare(seed):
        random = np.random.default_rng(seed)
        mel = random.normal(size=(1, 80, 64)).astype(np.float32)
        draft = tuple(random.integers(190, size=3 + 6 * seed).tolist())  # the longest: no graph
        texts = [*(draft[:n] for n in range(len(draft))), (*draft[:1], 7), (9, 9)]
        decoding = ours.decoding(ours.encode(mel), (5, 1, 2), start=1)
        for text, choices in zip(texts, decoding(texts), strict=True):
            ids = torch.tensor([(5, 1, 2, *text)])
            logits = published(torch.from_numpy(mel), decoder_input_ids=ids).logits[0].detach()
            scores = logits.log_softmax(1).numpy()
            assert list(choices.values()) == pytest.approx(scores[-1, list(choices)], abs=0.01)
            assert max(choices.values()) == pytest.approx(scores[-1].max(), abs=0.01)
        assert decoding.no_speech == pytest.approx(np.exp(scores[1, 198]), rel=0.02)

    together(compare, range(6))


def test_a_text_out_of_range_never_reaches_the_device(whisper):
    _, ours = whisper
    heard = ours.encode(np.zeros((1, 80, 64), np.float32))
    for text in [(200,), (1,) * 64]:
        with pytest.raises(ValueError, match="too long"):
            ours.decoding(heard, (1,), 0)([text])
    assert ours.decoding(heard, (1,), 0)([()])[0]


def chat_model(kind, **more):
    sizes = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, initializer_range=0.2, **more)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("llama", {}),
        ("qwen3", {}),
        ("gemma3_text", {"sliding_window": 16}),
        ("granitemoehybrid", {"layer_types": ["attention"] * 2, "num_local_experts": 0}),
    ],
)
def test_calls_in_one_batch_are_each_answered_as_transformers_answers(device, kind, more):
    published = chat_model(kind, **more)
    network = GpuNetwork(deepcopy(published).to(device), 128, runner(device), rows=(1, 4))
    caches = Caches(network)
    assert network.captured

    def compare(length):
        tokens, cache = np.random.default_rng(length).integers(300, size=length), Cache()
        expected = published(torch.from_numpy(tokens)[None]).logits[0].detach()
        for end in (length - 2, length - 1, length, 2):  # the last goes back
            while (logits := caches.step(cache, tokens[:end])) is None:
                pass
            assert torch.allclose(logits, expected[end - 1], atol=0.01)

    together(compare, [5, 50, 128, 97, 20, 64])
    with pytest.raises(ValueError, match="out of range"):
        network.forward([300], network.new_cache(), 0)


def test_a_network_with_more_to_its_attention_is_refused(device):
    capped = chat_model("gemma2", attn_logit_softcapping=0.01, query_pre_attn_scalar=1)
    with pytest.raises(ValueError, match="does not agree"):
        GpuNetwork(capped.to(device), 64, runner(device), rows=(1,))


def test_one_calls_overflow_is_its_own(device):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=200, num_hidden_layers=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval().to(device)
    network = GpuNetwork(model, 128, runner(device), rows=(1,))
    network.forward([5] * 40, spoilt := network.new_cache(), 0)
    spoilt[..., 30, :] = torch.inf
    with pytest.raises(BackendError, match="overflowed"):
        network.forward([5], spoilt, 40)
    assert network.forward([7, 8, 9], network.new_cache(), 0).isfinite().all()
