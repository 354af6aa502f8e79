"""Clauses joined, and played out a frame at a time."""

import numpy as np
import pytest

from offhook.media.joiner import Joiner
from offhook.media.pcm import silence
from offhook.media.playout import Playout
from tests.support.tones import largest_step, tone


def test_a_gap_in_delivery_skips_nothing_and_does_not_click():
    audio, joiner, playout, frames = tone(1, 22050), Joiner(48000), Playout(48000), []
    playout.add(joiner.feed(audio[:9000], 22050, 0))
    frames += [playout.read() for _ in range(35)]
    playout.add(joiner.feed(audio[9000:], 22050, 0))
    playout.add(np.concatenate([joiner.end_clause(), joiner.flush()]), whole=True)
    frames += [playout.read() for _ in range(35)]
    assert playout.position == pytest.approx(1.005, abs=0.001)
    assert largest_step(np.concatenate([silence(960) if f is None else f for f in frames])) < 0.03


def test_clauses_lose_their_own_silence_and_join_without_a_click():
    joiner = Joiner(48000)
    first = joiner.feed(np.concatenate([silence(6000), tone(0.2, 24000), silence(9000)]), 24000, 0)
    assert joiner.origin == pytest.approx(-0.245)
    rest = [joiner.end_clause(), joiner.feed(tone(0.2, 16000), 16000, 0.1), joiner.end_clause()]
    out = np.concatenate([first, *rest, joiner.flush()])
    assert len(out) / 48000 == pytest.approx(0.52, abs=0.01)
    assert largest_step(out[960:]) < 0.51 and largest_step(out[-9600 - 2400 :]) < 0.03


def test_a_stop_fades_and_a_resume_can_go_back():
    playout = Playout(8000)
    playout.add(tone(1, 8000), whole=True)
    frames = [playout.read() for _ in range(10)] + [playout.stop()]
    assert largest_step(np.concatenate(frames)) < 0.1 and playout.stop() is None
    playout.rewind(0.1)
    assert playout.read()[0] == 0 and playout.position == pytest.approx(0.12)
