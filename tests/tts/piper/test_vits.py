"""The torch model against onnxruntime, and the device check."""

import subprocess
import sys
from functools import cache
from itertools import cycle

import numpy as np
import onnxruntime
import pytest
import torch

from offhook.tts.piper import check, weights
from offhook.tts.piper.check import IDS, decibels
from offhook.tts.piper.decoder import Carry
from offhook.tts.piper.pace import FIRST, SHORTEST_FIRST, SIZES, Pace
from offhook.tts.piper.parity import same_sounds
from offhook.tts.piper.vits import Text, Vits
from offhook.tts.piper.voices import DEFAULT, find

CPU = torch.device("cpu")
QUICK = ["--streams", "1", "--sentences", "1"]
SHORT = [*IDS[:32], 2]


@pytest.fixture(scope="module")
def model():
    return Vits(find(DEFAULT).weights, CPU)


def speak(model, ids, sizes=None):
    [sentence] = model.encode([Text(ids)])
    sizes, windows = cycle(sizes or [sentence.left]), []
    while sentence.left:
        windows += model.render([(sentence, next(sizes))])
    return np.concatenate(windows)


@cache
def reference(voice, ids):
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    return onnxruntime.InferenceSession(find(voice).onnx).run(None, inputs)[0].ravel()


@pytest.mark.parametrize("voice", [DEFAULT, "en_US-john-medium", "en_GB-cori-high"])
def test_matches_onnxruntime_whole_and_in_windows(voice):
    model, expected = Vits(find(voice).weights, CPU), reference(voice, tuple(SHORT))
    assert decibels(expected, speak(model, SHORT)) >= 60
    assert decibels(expected, speak(model, SHORT, [SHORTEST_FIRST, 1, 8, 32])) >= 60


@pytest.mark.parametrize("ids", [[1, 0, 2], IDS])
def test_matches_onnxruntime_at_other_lengths(model, ids):
    assert decibels(reference(DEFAULT, tuple(ids)), speak(model, ids, [FIRST, 64])) >= 60


def test_a_batch_gives_each_row_its_own_audio(model):
    texts = [SHORT, [*IDS[:12], 2]]
    latents = [model.encode([Text(ids)])[0].latent for ids in texts]
    batch = torch.ones(2, len(latents[0]) + model.decoder.lag, latents[0].shape[1])
    for row, latent in zip(batch, latents, strict=True):
        row[: len(latent)] = latent
    carry = Carry([len(latent) for latent in latents])
    audio = torch.cat([model.decoder(part, carry) for part in batch.tensor_split([60], 1)], 1)
    for row, ids in zip(audio.numpy(), texts, strict=True):
        alone = speak(model, ids)
        assert decibels(alone, row[: len(alone)]) >= 60


def test_sentences_join_and_leave_a_batch_at_any_point(model):
    texts = [SHORT, [*IDS[:12], 2], SHORT]
    sentences = model.encode([Text(ids) for ids in texts])
    audio = [model.render([window]) for window in zip(sentences, (4, FIRST, 40), strict=True)]
    while rows := [n for n, sentence in enumerate(sentences) if sentence.left]:
        for n, window in zip(rows, model.render([(sentences[n], 16) for n in rows]), strict=True):
            audio[n].append(window)
    for ids, windows in zip(texts, audio, strict=True):
        assert decibels(speak(model, ids), np.concatenate(windows)) >= 60


def test_a_speaker_folds_into_the_biases(model, tmp_path):
    """Take a speaker's shifts out of a real voice's biases; folding must put them back."""
    arrays, random = dict(np.load(find(DEFAULT).weights)), np.random.default_rng(0)
    speaker = random.standard_normal(8, np.float32)
    shifted = {"dp.cond": ["dp.pre"], "dec.cond": ["dec.conv_pre"]}
    for net in (f"{flow}.enc" for flow in model.decoder.flows):
        shifted[f"{net}.cond_layer"] = [f"{net}.in_layers.{n}" for n in range(4)]
    for name, layers in shifted.items():
        size = len(layers) * len(arrays[f"{layers[0]}.bias"])
        weight = random.standard_normal((size, 8, 1), np.float32)
        arrays |= {f"{name}.weight": weight, f"{name}.bias": weight[:, 0, 0], f"{name}.pad": 0}
        shifts = np.split(weight[:, :, 0] @ speaker + weight[:, 0, 0], len(layers))
        for layer, shift in zip(layers, shifts, strict=True):
            arrays[f"{layer}.bias"] -= shift
    weights.fix_speaker(arrays, speaker)
    np.savez(tmp_path / "voice.npz", **arrays)
    assert decibels(speak(model, SHORT), speak(Vits(tmp_path / "voice.npz", CPU), SHORT)) >= 60


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="needs bf16")
def test_bfloat16_is_close(model):
    rounded = Vits(find(DEFAULT).weights, CPU, torch.bfloat16)
    ids = [*IDS[:10], 2]
    assert same_sounds(*model.encode([Text(ids)]), *rounded.encode([Text(ids)]))
    rounded.encoder = model.encoder  # the vocoder's phase follows the least change in its input
    assert 25 <= decibels(speak(model, ids), speak(rounded, ids, [FIRST])) < 60


@pytest.mark.parametrize("load", [0.02, 0.2, 0.6, 0.9, 1.5])
def test_windows_leave_no_gap_at_any_machine_speed(load):
    pace = Pace(256 / 22_050)
    pace.record(1, load * pace.frame_seconds)
    left, in_hand, playing = 600 - FIRST, FIRST * pace.frame_seconds, False
    while left > 0:
        playing = playing or in_hand >= pace.head_start(left)
        assert playing or load > 0.8
        size = pace.window(left, in_hand if playing else 0)
        assert size in SIZES
        in_hand -= playing * size * pace.cost
        assert in_hand > 0
        left, in_hand = left - size, in_hand + size * pace.frame_seconds


BARE = """
import runpy, sys
for name in "aiohttp av espeakng_loader huggingface_hub onnx onnxruntime pydantic".split():
    sys.modules[name] = None
sys.modules["platformdirs"] = None
runpy.run_module("offhook.tts.piper.check", run_name="__main__")
"""


def test_the_check_needs_only_torch_and_numpy(tmp_path):
    file = tmp_path / "voice.npz"
    check.main(["--export", str(file), "--fp16"])
    assert file.stat().st_size < 33e6
    command = [sys.executable, "-c", BARE, file, "--device", "cpu", *QUICK]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "first audio" in result.stdout and "throughput" in result.stdout


def test_the_check_fails_on_other_audio(monkeypatch):
    monkeypatch.setattr(check, "limit", lambda reference: reference * 0.8)
    with pytest.raises(SystemExit, match="does not match"):
        check.main(["--device", "cpu", *QUICK])


def test_the_check_names_a_bad_file(tmp_path):
    (tmp_path / "bad.npz").write_text("no")
    with pytest.raises(SystemExit, match=r"bad\.npz does not hold"):
        check.main([str(tmp_path / "bad.npz")])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_matches_the_cpu(capsys):
    check.main(["--device", "cuda", "--streams", "1", "8", "--sentences", "1"])
    assert "CUDA graphs" in capsys.readouterr().out
