"""The jitter buffer, and what stands in for a lost packet."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhook.media.codecs import CODECS, Encoder
from offhook.media.jitter import MIN_WAIT, JitterBuffer
from offhook.media.rtp import Packet, RtpReceiver
from offhook.testing.clock import VirtualClock
from tests.support.tones import tone


def test_a_clean_network_has_no_delay_even_across_the_wrap():
    buffer = JitterBuffer()
    for n in range(65530, 65545):
        assert buffer.add(n % 65536, n, n * 0.02) == [n]


def test_one_loss_costs_one_short_wait():
    buffer = JitterBuffer()
    buffer.add(0, 0, 0.0)
    assert buffer.add(2, 2, 0.04) == []
    assert buffer.deadline == pytest.approx(0.04 + MIN_WAIT)
    assert buffer.expire(buffer.deadline) == [None, 2]
    assert buffer.add(3, 3, 0.06) == [3] and buffer.deadline is None


def play(buffer, arrivals):
    out = []
    for at, n in sorted(arrivals):
        out += buffer.expire(at) + buffer.add(n % 65536, n, at)
    return out + buffer.expire(1e9)


def test_the_wait_grows_on_a_bad_network_and_shrinks_again():
    rng, buffer = random.Random(1), JitterBuffer()
    out = play(buffer, [(n * 0.02 + rng.uniform(0, 0.08), n) for n in range(1000)])
    assert out.count(None) < 10 and buffer.wait > 0.04
    play(buffer, [(n * 0.02 + 0.1, n) for n in range(1000, 3000)])
    assert buffer.wait == MIN_WAIT


@given(st.lists(st.tuples(st.floats(0, 2), st.integers(0, 90))))
def test_packets_come_out_in_order_and_at_most_once(arrivals):
    out = [n for n in play(JitterBuffer(), arrivals) if n is not None]
    assert out == sorted(set(out)) and bool(out) == bool(arrivals)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("fault", ["lost", "empty", "unsent"])
def test_a_missing_packet_keeps_the_length_and_later_audio(codec, fault):
    clock, heard, encoder = VirtualClock(), [], Encoder(codec)
    inbound = RtpReceiver(clock, heard.append)
    for n, frame in enumerate(tone(1, encoder.sample_rate).reshape(50, -1)):
        payload = encoder.encode(frame)
        sequence = n - (fault == "unsent" and n > 20)
        if n != 20 or fault == "empty":
            ticks = n * CODECS[codec].clock_rate // 50
            inbound.receive(Packet(codec, sequence, ticks, b"" if n == 20 else payload))
        clock.advance(0.02)
    audio = np.concatenate(heard)
    assert len(audio) == pytest.approx(16000, abs=40)
    assert audio[-3000:].std() > 0.3
    if fault == "lost":
        assert audio[20 * 320 + 120 : 21 * 320 - 40].std() > 0.1  # concealed, not silent
