"""Clauses joined, and played out a frame at a time."""

import numpy as np
import pytest

from offhook.media.pcm import silence
from offhook.media.playout import Playout
from offhook.tts.renderer import Renderer
from tests.support.tones import largest_step, tone


def test_a_gap_in_delivery_skips_nothing_and_does_not_click():
    audio, renderer, playout, frames = tone(1, 22050), Renderer(48000), Playout(48000), []
    playout.add(renderer.feed(audio[:9000], 22050, 0))
    frames += [playout.read() for _ in range(35)]
    playout.add(renderer.feed(audio[9000:], 22050, 0))
    playout.add(np.concatenate([renderer.end_clause(), renderer.flush()]), whole=True)
    frames += [playout.read() for _ in range(35)]
    assert playout.position == pytest.approx(1.005, abs=0.001)
    assert largest_step(np.concatenate([silence(960) if f is None else f for f in frames])) < 0.03


def test_clauses_lose_their_own_silence_and_join_without_a_click():
    renderer = Renderer(48000)
    first = renderer.feed(
        np.concatenate([silence(6000), tone(0.2, 24000), silence(9000)]), 24000, 0
    )
    assert renderer.origin == pytest.approx(-0.245)
    rest = [
        renderer.end_clause(),
        renderer.feed(tone(0.2, 16000), 16000, 0.1),
        renderer.end_clause(),
    ]
    out = np.concatenate([first, *rest, renderer.flush()])
    assert len(out) / 48000 == pytest.approx(0.52, abs=0.01)
    assert largest_step(out[960:]) < 0.51 and largest_step(out[-9600 - 2400 :]) < 0.03


def test_a_stop_fades_and_a_resume_can_go_back():
    playout = Playout(8000)
    playout.add(tone(1, 8000), whole=True)
    frames = [playout.read() for _ in range(10)] + [playout.stop()]
    assert largest_step(np.concatenate(frames)) < 0.1 and playout.stop() is None
    playout.rewind(0.1)
    assert playout.read()[0] == 0 and playout.position == pytest.approx(0.12)
