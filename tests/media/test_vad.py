import subprocess
import sys

import numpy as np
import pytest

from offhook.media import files
from offhook.media.vad import FRAME_SAMPLES, VoiceActivity


def silence(seconds):
    return np.zeros(round(seconds * 16_000), np.float32)


def frames(audio):
    return audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)


def trace(*parts):
    activity = VoiceActivity()
    return np.array([activity.feed(frame) for frame in frames(np.concatenate(parts))])


def test_silence_never_wakes_the_model():
    activity = VoiceActivity(model=lambda *_: pytest.fail("the model ran"))
    assert not any(map(activity.feed, frames(silence(5))))


@pytest.mark.parametrize("kind", ["hiss", "fan", "hum", "click", "clipped"])
def test_noise_is_not_speech(kind):
    white = np.random.default_rng(0).normal(0, 1, 48_000)
    noise = {
        "hiss": white * 0.02,
        "fan": np.convolve(white, np.ones(40) / 100),
        "hum": np.sin(np.arange(48_000) * 2 * np.pi * 50 / 16_000) * 0.3,
        "click": (np.arange(48_000) % 9000 == 0) * 0.9,
        "clipped": white * 3,
    }[kind]
    assert trace(silence(0.5), noise.astype(np.float32)).max() < 0.5


def test_a_frame_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="320 samples"):
        VoiceActivity().feed(silence(0.03))


def test_it_does_not_import_torch():
    code = "import sys; from offhook.media import vad; vad.warm(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("gain", [1, 0.1])
def test_speech_is_found_promptly_and_let_go_promptly(speech, gain):
    for path in sorted((speech / "orders").iterdir())[::15]:
        order = files.read(path, 16_000) * np.float32(gain)
        heard = trace(silence(1), order, silence(1))
        assert 50 <= np.flatnonzero(heard >= 0.5)[0] <= 50 + 15
        assert -10 <= np.flatnonzero(heard >= 0.35)[-1] - (len(heard) - 50) <= 8


def test_the_loudest_150_ms_of_any_digit_registers(speech):
    for path in sorted((speech / "digits").iterdir()):
        digit = files.read(path, 16_000)
        at = np.argmax(np.convolve(digit**2, np.ones(2400), "valid"))
        assert (trace(silence(0.5), digit[at : at + 2400], silence(0.5)) >= 0.5).sum() >= 3, path


def test_a_kitchen_is_rarely_speech(speech):
    assert (trace(files.read(speech / "kitchen.flac", 16_000)) >= 0.5).mean() < 0.03


def test_calls_do_not_share_state(speech):
    order = files.read(speech / "orders" / "000.flac", 16_000)
    one, other = VoiceActivity(), VoiceActivity()
    together = [(one.feed(frame), other.feed(frame[::-1]))[0] for frame in frames(order)]
    assert together == list(trace(order))
