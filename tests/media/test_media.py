"""Resampling, joins, playout, pacing and the jitter buffer."""

import gc
import random

import av.filter
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhook.core.errors import OffhookError
from offhook.media import files
from offhook.media.codecs import CODECS, Decoder, Encoder
from offhook.media.jitter import MIN_WAIT, JitterBuffer
from offhook.media.joiner import Joiner
from offhook.media.metronome import Metronome
from offhook.media.pcm import silence
from offhook.media.playout import Playout
from offhook.media.resampler import Resampler, resample
from offhook.media.rtp import Packet, RtpReceiver
from offhook.testing.clock import VirtualClock
from tests.support.slow_clock import SlowClock


def tone(seconds, rate, pitch=200):
    return (0.5 * np.cos(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype("f4")


def largest_step(audio):
    return np.abs(np.diff(audio, prepend=0, append=0)).max()


@pytest.mark.parametrize("chunk", [1, 333, 4097])
def test_resampling_in_any_chunks_gives_every_sample(chunk):
    audio, resampler = tone(1, 22050), Resampler(22050, 48000)
    pieces = [resampler.feed(audio[n : n + chunk]) for n in range(0, len(audio), chunk)]
    out = np.concatenate([*pieces, resampler.flush()])
    assert len(out) == 48000
    assert np.abs(out - tone(1, 48000))[100:-100].max() < 1e-3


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


def beats(seconds, stall):
    clock, times = SlowClock(stall), []
    Metronome(clock).add(lambda: times.append(clock.time()))
    clock.advance(seconds)
    return times


def test_stalls_of_the_loop_do_not_add_up():
    rng = random.Random(1)
    times = beats(60, lambda: rng.choice([0.004, 0.004, 0.014]))
    assert max(abs(at - times[0] - n * 0.02) for n, at in enumerate(times)) < 0.04


def test_a_long_stall_is_not_followed_by_a_burst():
    stalls = iter([0.0] * 25 + [30.0] + [0.0] * 1000)
    assert 50 <= sum(at > 30 for at in beats(31.5, lambda: next(stalls))) <= 52


def test_all_calls_share_one_timer_which_stops_with_the_last():
    clock, played = SlowClock(), []
    metronome, players = Metronome(clock), [lambda n=n: played.append(n) for n in range(3)]
    for player in players:
        metronome.add(player)
    clock.advance(0.99)
    assert played == [0, 1, 2] * 50 and clock.timers == 51
    for player in players:
        metronome.remove(player)
    clock.advance(1)
    assert len(played) == 150 and clock.timers == 51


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


def test_a_clean_line_has_no_delay_even_across_the_wrap():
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


def test_the_wait_grows_on_a_bad_line_and_shrinks_again():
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


@pytest.mark.parametrize(
    "name", ["a.wav", "a b:c.WAV", "a.flac", "a.mp3", "a.ogg", "a.opus", "a.m4a"]
)
def test_files_round_trip(tmp_path, name):
    files.write(tmp_path / name, tone(1, 22050), 22050)
    audio = files.read(tmp_path / name, 16000)
    assert len(audio) == pytest.approx(16000, rel=0.1)
    assert audio.std() == pytest.approx(resample(tone(1, 22050), 22050, 16000).std(), rel=0.1)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    for name in ("notes.wav", "missing.wav"):
        with pytest.raises(OffhookError, match=name):
            files.read(tmp_path / name, 16000)
    for name in ("a.xyz", "a.png", "a"):
        with pytest.raises(OffhookError, match=name):
            files.write(tmp_path / name, tone(1, 16000), 16000)
        assert not (tmp_path / name).exists()


def test_a_dropped_resampler_leaves_nothing_for_the_garbage_collector():
    def graphs():
        return sum(type(each) is av.filter.Graph for each in gc.get_objects())

    gc.disable()
    try:
        before = graphs()
        resampler = Resampler(22050, 48000)
        resampler.feed(tone(0.1, 22050))
        assert graphs() == before + 1
        del resampler
        assert graphs() == before
    finally:
        gc.enable()
