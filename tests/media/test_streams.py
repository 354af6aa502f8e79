"""Network chunks are arbitrary slices, and a body need not be the format asked for."""

import asyncio
import io
import struct
import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offhook.media.pcm import from_pcm16, to_frame, to_pcm16
from offhook.media.streams import BadAudio, Layout, Peekable, decode
from tests.support.standin_speech import pcm, tone, wav

COMPRESSED = [
    ("mp3", "libmp3lame", {}),
    ("mp3", "libmp3lame", {"id3v2_version": "0", "write_xing": "0"}),
    ("ogg", "libopus", {"page_duration": "100000"}),
    ("flac", "flac", {}),
    ("adts", "aac", {}),
    ("webm", "libopus", {}),
]


def encoded(container, codec, options, seconds=1.0):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as out:
        stream = out.add_stream(codec, 24000, layout="mono")
        out.mux(stream.encode(to_frame(tone(seconds), 24000, 0)) + stream.encode(None))
    return file.getvalue()


async def decoded(data, size=333):
    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    pieces = [piece async for piece in decode(Peekable(chunks()), lambda: Layout(24000))]
    (rate,) = {rate for _, rate in pieces}
    return np.concatenate([samples for samples, _ in pieces]), rate


@pytest.mark.parametrize("size", [1, 333, 4097])
async def test_pcm_is_the_same_in_any_slices(size):
    samples, rate = await decoded(pcm(0.2), size)
    assert rate == 24000 and np.array_equal(samples, from_pcm16(pcm(0.2)))


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xff" * 2000,
        b"\xff\xfb\x90\x00" + pcm(0.2),
        b"\xff\xf1\x50\x80" + pcm(0.2),
        b"\xff\xfb" * 2000,
        b"{\0" + pcm(),
        b"  " * 100,
        b"00" * 100,
        bytes(100),
    ],
    ids=range(8),
)
async def test_pcm_that_resembles_something_else_is_still_pcm(data):
    assert to_pcm16((await decoded(data))[0]) == data


A, B = pcm(0.02, 22050), pcm(0.03, 22050)
LIST = b"LIST" + struct.pack("<I", 101) + b"x" * 102
WAVS = {
    "plain": wav(A + B),
    "long header": wav(A + B, before=LIST),
    "trailer": wav(A + B) + LIST,
    "placeholder": wav(A + B, length=0xFFFFFFFF),
    "signed placeholder": wav(A + B, length=0x7FFFFFFF),
    "zero length": wav(A + B, length=0),
    "length of the first chunk": wav(A) + B,
    "a file a chunk": wav(A) + wav(B),
    "a file a chunk, with trailers": wav(A) + LIST + wav(b"") + wav(B) + LIST,
    "a placeholder a chunk": wav(A, length=0xFFFFFFFF) + wav(B, length=0xFFFFFFFF),
    "the total on each chunk": wav(A, length=len(A + B)) + wav(B, length=len(A + B)),
}


@pytest.mark.parametrize("name", WAVS)
@pytest.mark.parametrize("size", [1, 7, 333, 10**6])
async def test_all_the_audio_of_a_wav_plays_and_no_header_does(name, size):
    samples, rate = await decoded(WAVS[name], size)
    assert rate == 22050 and to_pcm16(samples) == A + B


@given(st.lists(st.sampled_from([b"RI", b"FF", b"\0R", b"\1\2"]), min_size=1), st.integers(1, 50))
async def test_samples_that_spell_part_of_a_header_are_kept(pairs, size):
    data = b"".join(pairs)
    assert to_pcm16((await decoded(wav(data, length=0), size))[0]) == data


@pytest.mark.parametrize(
    ("tag", "bits", "pack"),
    [
        (1, 8, lambda x: (x * 128 + 128).round().astype("u1")),
        (1, 16, lambda x: (x * 2**15).astype("<i2")),
        (1, 24, lambda x: (x * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, 1:]),
        (1, 32, lambda x: (x * 2**31).astype("<i4")),
        (3, 32, lambda x: x),
        (3, 64, lambda x: x.astype("<f8")),
    ],
)
@pytest.mark.parametrize("extensible", [False, True])
async def test_stereo_of_any_sample_format_is_mixed(tag, bits, pack, extensible):
    stereo = np.stack([tone(0.1) * 1.5, tone(0.1) * 0.5], axis=1).ravel()
    data = wav(pack(stereo).tobytes(), 48000, 2, tag, bits, extensible=extensible)
    samples, rate = await decoded(data)
    assert rate == 48000 and np.allclose(samples, tone(0.1), atol=0.005)


@pytest.mark.parametrize("form", COMPRESSED)
@pytest.mark.parametrize("size", [37, 10**6])
async def test_compressed_audio_is_decoded(form, size):
    samples, rate = await decoded(encoded(*form), size)
    assert len(samples) / rate == pytest.approx(1, abs=0.1)
    assert np.argmax(np.abs(np.fft.rfft(samples, rate))) == 440
    assert samples.std() == pytest.approx(tone().std(), rel=0.1)


@pytest.mark.parametrize("sample_rate", [32_000, 44_100, 48_000])
@pytest.mark.parametrize("bit_rate", [32_000, 128_000, 320_000])
@pytest.mark.parametrize(("muxer", "codec"), [("mp3", "libmp3lame"), ("adts", "aac")])
async def test_bare_frames_of_any_size_are_never_played_as_samples(
    muxer, codec, bit_rate, sample_rate
):
    bare = {"id3v2_version": "0"} if muxer == "mp3" else {}
    with av.open(file := io.BytesIO(), "w", muxer, container_options=bare) as out:
        stream = out.add_stream(codec, sample_rate, {"b": str(bit_rate)}, layout="stereo")
        out.mux(stream.encode(to_frame(tone(0.3), 24000, 0)) + stream.encode(None))
    assert (await decoded(file.getvalue()))[1] == sample_rate


@pytest.mark.parametrize("start", [b"", wav(b"", length=0xFFFFFFFF)], ids=["pcm", "wav"])
async def test_the_first_samples_play_without_waiting_for_more(start):
    async def stalling():
        yield start + pcm()[:32]
        pytest.fail("it read on")

    samples, _ = await anext(decode(Peekable(stalling()), lambda: Layout(24000)))
    assert len(samples) == 16


@pytest.mark.parametrize("form", COMPRESSED)
async def test_compressed_audio_plays_before_its_end_and_leaves_no_thread(form):
    data, before = encoded(*form, seconds=4), set(threading.enumerate())

    async def half():
        yield data[: len(data) // 2]
        waiting.set()
        await asyncio.Event().wait()

    async def listen():
        async for samples, rate in decode(Peekable(half()), None):
            heard.append(len(samples) / rate)

    heard, waiting = [], asyncio.Event()
    listening = asyncio.create_task(listen())
    await waiting.wait()
    listening.cancel()
    await asyncio.wait([listening])
    assert sum(heard) > 0.5
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"error": {"message": "out of memory"}}', "out of memory"),
        ('{"error":"显存不足显存不足显存不足显存不足"}'.encode(), "显存不足"),
        (b"\n<!DOCTYPE html><html>" + b"<p>hello</p>" * 50, "a web page"),
        (b"Internal Server Error", "Internal Server Error"),
        (b"{}", "text"),
        (b"OggS" + pcm(), "ogg that cannot be decoded"),
        (wav(A, tag=2, bits=4), "not supported"),
        (wav(A, rate=0), "0 Hz"),
        (b"RIFF\0\0\0\0WAVEdata\0\0\0\0" + A, "no format"),
        (b"RIFF\0\0\0\0WAVEjunk\xff\xff\xff\xff" + A, "broken header"),
    ],
    ids=range(10),
)
async def test_what_is_not_audio_is_an_error(data, message):
    with pytest.raises(BadAudio, match=message):
        await decoded(data, 5)
