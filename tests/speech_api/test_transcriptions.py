"""The transcription route."""

import io
import wave

import aiohttp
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
