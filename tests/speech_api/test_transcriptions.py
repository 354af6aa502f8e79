"""Recordings as people save them."""

import io
import wave

import aiohttp
import av
import numpy as np
import pytest

from offhook.core.capabilities import Capabilities
from offhook.core.errors import OffhookError
from offhook.core.transcriber import Transcription
from offhook.media import uploads
from offhook.media.files import Writer
from offhook.media.pcm import to_pcm16
from tests.support import standin_speech
from tests.support.audio_files import saved


def decoded(data, longest=60):
    return np.concatenate(list(uploads.decode(io.BytesIO(data), longest)))


FILES = {
    "8 kHz mu-law": lambda: saved("wav", "pcm_mulaw", 8000, "mono"),
    "96 kHz 24-bit": lambda: saved("wav", "pcm_s24le", 96_000),
    "float 5.1": lambda: saved("wav", "pcm_f32le", 48_000, "5.1"),
    "m4a with its index last": lambda: saved("ipod", "aac"),
    "fragmented mp4": lambda: saved("mp4", "aac", movflags="frag_keyframe+empty_moov"),
    "alac": lambda: saved("ipod", "alac"),
    "webm with no duration": lambda: saved("webm", "libopus", 48_000, live="1"),
    "webm": lambda: saved("webm", "libopus", 48_000),
    "rf64": lambda: saved("wav", "pcm_s16le", rf64="always"),
    "caf": lambda: saved("caf", "pcm_s16le"),
    "mp3 with no index": lambda: saved("mp3", "libmp3lame", write_xing="0"),
    "ogg": lambda: saved("ogg", "libopus", 48_000),
    "flac": lambda: saved("flac", "flac"),
    "aiff": lambda: saved("aiff", "pcm_s16be"),
    "adts": lambda: saved("adts", "aac"),
    "mp3 with cover art": lambda: saved("mp3", "libmp3lame", cover=True),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_tone_survives(kind):
    audio = decoded(FILES[kind]())
    assert len(audio) == pytest.approx(32_000, abs=1000)
    assert np.abs(np.fft.rfft(audio[8000:24_000])).argmax() == 440
    assert audio.std() > 0.05


def test_files_that_were_cut_or_joined():
    for whole in (saved("wav", "pcm_s16le"), saved("mp3", "libmp3lame"), saved("flac", "flac")):
        assert 12_000 < len(decoded(whole[: len(whole) * 3 // 4])) < 26_000
    joined = saved("adts", "aac") + saved("adts", "aac", 22_050, "mono")
    assert len(decoded(joined)) == pytest.approx(64_000, abs=3000)


def truncated(data, longest=60):
    return uploads.survey(io.BytesIO(data), longest)


def wma():
    with av.open(file := io.BytesIO(), "w", "asf") as output:
        stream = output.add_stream("wmav2", 16_000, {"b": "64000"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(standin_speech.tone(2, 16_000)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 16_000, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


MORE_FILES = {"wma": wma, "amr": lambda: b"#!AMR\n" + (b"\x3c" + bytes(31)) * 100}


@pytest.mark.parametrize("kind", FILES | MORE_FILES)
def test_a_cut_file_is_told_from_a_whole_one(kind):
    whole = (FILES | MORE_FILES)[kind]()
    assert not truncated(whole)
    for share in (0.61, 0.73, 0.95):
        try:
            assert truncated(whole[: int(len(whole) * share)])
        except OffhookError as error:
            assert "cut short" in str(error)


def test_a_file_cut_between_two_frames():
    for whole in (saved("flac", "flac"), saved("mp3", "libmp3lame")):
        with av.open(io.BytesIO(whole)) as container:
            starts = [packet.pos for packet in container.demux() if packet.size]
        assert truncated(whole[: starts[len(starts) // 2]])
        assert not truncated(whole + b"TAG" + b"x" * 125)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_file_that_was_streamed_is_whole(length):
    assert not truncated(standin_speech.wav(standin_speech.pcm(), length=length))


def test_audio_beyond_a_wav_files_stated_length_is_kept():
    wav, second = standin_speech.wav, standin_speech.pcm(1, 16_000)
    notes = b"LIST" + (4000).to_bytes(4, "little") + b"x" * 4000
    for length in (0, 3200):
        assert len(decoded(wav(second, 16_000, length=length))) == 16_000
    assert len(decoded(wav(second, 16_000) * 2)) == pytest.approx(32_000, abs=30)
    for trailer in (notes, b"ID3\x04" + b"\xff" * 4000):
        assert len(decoded(wav(second, 16_000) + trailer)) == 16_000


async def test_the_answer_says_that_a_file_was_cut(session):
    whole = saved("wav", "pcm_s16le")
    for data, cut in ((whole, False), (whole[:99_000], True)):
        for fields in ({}, {"response_format": "verbose_json"}, {"stream": "true"}):
            response = await session.post("/v1/audio/transcriptions", data=form(data, **fields))
            assert ('"truncated": true' in await response.text()) == cut
            assert (response.status, "X-Offhook-Truncated" in response.headers) == (200, cut)


async def test_a_form_that_stops_inside_its_file_is_refused(session):
    body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    body += standin_speech.wav(standin_speech.pcm(9), length=0xFFFFFFFF)
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    response = await session.post("/v1/audio/transcriptions", data=body, headers=headers)
    assert response.status == 400


@pytest.mark.parametrize("header", ["true", "too short", "no length"])
async def test_a_recording_that_is_too_long_is_not_decoded(limited, hum, header):
    writer = Writer(file := io.BytesIO(), "flac", 8000)
    writer.write(np.zeros(100 * 8000, np.float32))
    writer.close()
    data = bytearray(file.getvalue())
    if header != "true":
        data[22:26] = (8000 if header == "too short" else 0).to_bytes(4)
    session = await limited(recording_seconds=90)
    response = await session.post("/v1/audio/transcriptions", data=form(data))
    assert "at most 90 s" in (await response.json())["error"]["message"]
    with pytest.raises(OffhookError, match="at most 90 s"):
        uploads.survey(io.BytesIO(data), 90)
    assert not hum.transcribed


def test_what_is_refused(tmp_path):
    other = tmp_path / "other.aac"
    other.write_bytes(saved("adts", "aac"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{other}\n#EXT-X-ENDLIST\n"
    concat = f"ffconcat version 1.0\nfile '{other}'\n"
    no_index, header = saved("ipod", "aac")[:5000], saved("wav", "pcm_s16le")[:78]
    for data in (b"", b"hello", playlist.encode(), concat.encode(), no_index, header):
        with pytest.raises(OffhookError, match=r"damaged|cut short|no audio"):
            decoded(data)
    with pytest.raises(OffhookError, match="at most 1 s"):
        decoded(other.read_bytes(), longest=1)
    with pytest.raises(OffhookError, match="rate"):
        decoded(saved("wav", "pcm_s16le", 100))


def form(data, **fields):
    form = aiohttp.FormData(fields, default_to_multipart=True)
    if data is not None:
        form.add_field("file", io.BytesIO(data), filename="wrong.mp3")
    return form


async def test_a_long_recording_becomes_subtitles(session, say):
    speech, file = await say("This is a test."), io.BytesIO()
    audio = np.concatenate([speech, np.zeros(61 * 16_000 - len(speech)), speech])
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, 16_000, 0, "NONE", ""))
        wav.writeframes((audio * 32_000).astype("<i2").tobytes())

    async def get(format):
        data = form(file.getvalue(), response_format=format, temperature="0.5")
        response = await session.post("/v1/audio/transcriptions", data=data)
        assert response.headers["X-Offhook-Unused"] == "temperature"
        return await response.text()

    assert await get("text") == "hum hum\n"
    assert "hum\n\n2\n00:01:01," in await get("srt")
    assert (await get("vtt")).startswith("WEBVTT\n\n00:00:00.")


async def test_a_recogniser_keeps_its_alternatives_behind_the_route(session, hum, say):
    async def transcribe(audio, options, *, live=True, words=False):
        return Transcription("a coffee", "en", alternatives=["a coffee with"])

    speech = standin_speech.wav(to_pcm16(await say("A coffee.")), 16_000)
    plain = await session.post("/v1/audio/transcriptions", data=form(speech))
    assert "alternatives" not in await plain.json()
    hum.transcribe, hum.capabilities = transcribe, Capabilities(alternatives=True)
    can = await (await session.get("/v1/audio/capabilities")).json()
    assert can == {"transcription": {"word_times": False, "alternatives": True}}
    for format in ("json", "verbose_json"):
        data = form(speech, response_format=format)
        answer = await (await session.post("/v1/audio/transcriptions", data=data)).json()
        assert (answer["text"], answer["alternatives"]) == ("a coffee", ["a coffee with"])


async def test_bad_uploads(session, server, limited):
    async def refusal(data, client=session, **options):
        response = await client.post("/v1/audio/transcriptions", data=data, **options)
        return response.status, (await response.json())["error"]["param"]

    wav = saved("wav", "pcm_s16le")
    for data in (form(None, model="x"), form(b""), form(b"text", stream="true"), wav):
        assert await refusal(data) == (400, "file")
    assert await refusal(form(wav, response_format="xml")) == (400, "response_format")
    assert await refusal(form(wav, language="en", languages="en")) == (400, "languages")
    cut = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nRIFF'
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b"):
        assert (await refusal(cut, headers={"Content-Type": kind}))[0] == 400
    assert await refusal(form(wav), await limited(recording_bytes=1000)) == (413, "file")
    server.manager.engines.transcriber = None
    assert await refusal(form(b"")) == (400, None)
