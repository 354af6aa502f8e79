"""Encoding a call's frames."""

import numpy as np
import psutil
import pytest

from offhook.media.codecs import CODECS, Decoder, Encoder
from offhook.media.pcm import silence
from tests.support.tones import largest_step, tone


@pytest.mark.parametrize("pause", [16, 17, 18, 500])
def test_repeated_silence_is_silent_and_sound_resumes_as_if_it_was_encoded(pause):
    codec, rate = "opus", 48000
    sound = list((tone(0.4, rate) + tone(0.4, rate, 2300) / 4).reshape(20, -1))

    def through(gap):
        encoder, decoder = Encoder(codec), Decoder(codec, rate)
        payloads = [encoder.encode(frame) for frame in [*sound, *[gap] * pause, *sound]]
        return payloads, np.array([decoder.decode(payload) for payload in payloads])

    (payloads, cheap), (_, full) = through(None), through(silence(rate // 50))
    assert payloads[-21] is payloads[-22]
    assert np.abs(cheap[30:-20]).max() < 1e-3
    resumed, wanted = cheap[-20:].ravel(), full[-20:].ravel()
    levels = [audio.reshape(-1, rate // 200).std(axis=1) for audio in (resumed, wanted)]
    assert levels[0] == pytest.approx(levels[1], abs=0.04)  # of each 5 ms
    assert largest_step(resumed[: rate // 25]) < 1.2 * largest_step(wanted[: rate // 25])


@pytest.mark.parametrize("codec", CODECS)
def test_each_packet_is_a_whole_frame_at_once_and_starts_no_thread(codec):
    threads = psutil.Process().num_threads()
    encoder, decoder = Encoder(codec), Decoder(codec, 16000)
    frames = tone(0.2, encoder.sample_rate).reshape(10, -1)
    assert [len(decoder.decode(encoder.encode(frame))) for frame in frames] == [320] * 10
    assert psutil.Process().num_threads() <= threads
