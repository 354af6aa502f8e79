"""The rules, failures and limits of the speech routes, on a voice that hums."""

import asyncio
import base64
import json

import aiohttp
import pytest

from offhook.core.capabilities import Capabilities
from offhook.engines.fallback import FallbackSynthesizer
from offhook.server.engine_loader import Engines
from offhook.speech_api import limits
from tests.support.speech_api import CLIP, Hum, speak


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"input": " \n"}, "input", "blank"),
        ({"input": "🙂", "stream": True}, "input", "nothing to say"),
        ({"input": "a" * (limits.INPUT + 1)}, "input", "at most"),
        ({"speaker": "nobody"}, "voice", "default"),
        ({"speed": 4.1}, "speed", "4"),
        ({"seed": 2**63}, "seed", "less than"),
        ({"response_format": "ogg"}, "response_format", "opus"),
        ({"sample_rate": 0}, "sample_rate", "8000"),
        ({"sample_rate": 22050, "response_format": "opus"}, "sample_rate", "48000"),
        ({"max_new_tokens": 0}, "max_new_tokens", "1"),
        ({"initial_codec_chunk_frames": -1}, "initial_codec_chunk_frames", "0"),
        ({"stream": True, "response_format": "mp3"}, "response_format", "pcm or wav"),
        ({"stream_format": "sse", "speed": 2}, "speed", "speed 1"),
        ({"stream": True, "word_timestamps": True}, "word_timestamps", "sse"),
        ({"ref_audio": "voice.wav"}, "ref_audio", "URL"),
        ({"ref_audio": []}, "ref_audio", "at least 1"),
        ({"references": []}, "references", "exactly one"),
        ({"references": [{"audio_path": CLIP}] * 2}, "references", "exactly one"),
        ({"references": [{"audio_path": CLIP}], "ref_audio": "data:,"}, "ref_audio", "differ"),
        ({"references": [{"audio_path": CLIP, "text": "a"}], "ref_text": "b"}, "ref_text", "diff"),
        ({"ref_audio": CLIP, "speaker_embedding": [1]}, "speaker_embedding", "not both"),
        ({"speaker_embedding": [[]]}, "speaker_embedding", "at least 1"),
        ({"speaker_embedding": [0] * 8193}, "speaker_embedding", "8192"),
        ({"speaker_embedding": ["inf"]}, "speaker_embedding", "finite"),
        ({"model": "boson/Higgs-Audio_v2", "speakers": []}, "speakers", "ref_audio"),
        ({"task_type": "Base"}, "ref_audio", "needs"),
        ({"task_type": "Base", "ref_audio": CLIP}, "ref_text", "needs"),
        ({"task_type": "CustomVoice", "ref_text": "a"}, "ref_text", "only for"),
        ({"task_type": "VoiceDesign"}, "instructions", "needs"),
        ({"task_type": "VoiceDesign", "instructions": "Deep"}, "task_type", "--tts-url"),
        ({"references": [{"audio_path": CLIP}]}, "ref_audio", "--tts-url"),
        ({"speaker_embedding": [[0.5]]}, "speaker_embedding", "--tts-url"),
        ({"x_vector_only_mode": True}, "x_vector_only_mode", "--tts-url"),
        ({"ref_audio_2": CLIP}, "ref_audio_2", "--tts-url"),
        ({"ambient_sound": "rain"}, "ambient_sound", "--tts-url"),
    ],
)
async def test_a_refusal_names_its_field(session, hum, fields, param, words):
    response = await speak(session, **fields)
    error = (await response.json())["error"]
    assert (response.status, error["code"], error["param"]) == (400, 400, param)
    assert words in error["message"]
    assert not hum.said


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"[]", 400), (b"\xff", 400), (b'{"input": "\\ud800"}', 400), (b"[" * 9999, 400)],
    ids=range(5),
)
async def test_a_body_that_is_not_a_json_object(session, body, status):
    response = await session.post("/v1/audio/speech", data=body)
    assert (await response.json())["error"]["code"] == status


async def test_large_bodies_are_refused(session, limited):
    assert (await speak(session, other=[0] * (limits.JSON_COMMAS + 1))).status == 413
    session = await limited(clip_bytes=100_000)
    assert (await speak(session, input="word " * 100)).status == 413
    session = await limited(json_bytes=100)
    assert (await speak(session, input="word " * 100)).status == 413


LONG = "Some more words to say. " * 4000


async def test_a_clip_that_no_voice_could_fit_is_refused_unspoken(session, hum):
    for fields in ({"speed": 0.25}, {"sample_rate": 48_000}, {"input": "999,999 " * 12_000}):
        assert (await speak(session, **{"input": LONG} | fields)).status == 413
    body = {"items": [{"input": LONG}], "speed": 0.25}
    batch = await (await session.post("/v1/audio/speech/batch", json=body)).json()
    assert "at most" in batch["results"][0]["error"]
    async with session.ws_connect("/v1/audio/speech/stream") as socket:
        await socket.send_json({"type": "session.config", "split_granularity": "none"})
        await socket.send_json({"type": "input.text", "text": LONG})
        await socket.send_json({"type": "input.done"})
        await socket.receive_json()
        assert "at most" in (await socket.receive_json())["message"]
    assert not hum.said


async def test_the_first_minute_shows_whether_the_rest_will_fit(session, hum, limited):
    size = len(await (await speak(session, input=LONG[:4800])).read())
    session = await limited(clip_bytes=round(size * 1.03))
    assert (await speak(session, input=LONG[:4800])).status == 200
    session = await limited(clip_bytes=round(size * 0.97))
    hum.said.clear()
    assert (await speak(session, input=LONG[:4800])).status == 413
    assert len(hum.said) < 40


@pytest.mark.parametrize(
    ("flags", "fields", "told", "read"),
    [
        ({}, {}, None, "March fourth"),
        ({"language": "en-GB"}, {}, "en-GB", "third of April"),
        ({}, {"language": "en-GB"}, "en-GB", "third of April"),
        ({}, {"voice": "en_GB-cori-high"}, None, "third of April"),
        ({}, {"voice": "es_ES-davefx-medium"}, None, "tres de abril"),
        ({"language": "en"}, {"voice": "es_ES-davefx-medium"}, "es-ES", "tres de abril"),
        ({}, {"language": "Spanish"}, "es", "tres de abril"),
        ({"language": "es"}, {"voice": "en_US-john-medium"}, "en-US", "March fourth"),
    ],
)
async def test_the_language_of_a_request(serve, hum, workers, flags, fields, told, read):
    voices = ("es_ES-davefx-medium", "en_GB-cori-high", "en_US-john-medium")
    hum.capabilities = Capabilities(
        voices=voices, default_voice="en_US-ljspeech-medium", any_language=True
    )
    engines = Engines(synthesizer=hum, transcriber=hum, workers=workers)
    server = await serve(engines=engines, speech_only=True, **flags)
    async with aiohttp.ClientSession(server.url) as session:
        assert (await speak(session, input="3/4/2025", **fields)).status == 200
    assert hum.options[0].language == told and read in " ".join(hum.said)


async def test_unused_hints_are_named(session, hum):
    plain = await speak(session, model="tts-1", language="ENGLISH", task_type="CustomVoice", x=1)
    assert (plain.content_type, plain.headers.get("X-Offhook-Unused")) == ("audio/wav", None)
    hinted = await speak(session, instructions="Sad", language="Korean", model="other", speed=None)
    assert hinted.headers["X-Offhook-Unused"] == "instructions, language, model"
    assert [options.slack for options in hum.options] == [None, None]


async def test_many_word_times_move_from_the_header_to_events(session):
    fields = {"input": "word " * 200, "word_timestamps": True}
    whole = await speak(session, **fields)
    assert "X-Word-Timestamps-Omitted" in whole.headers and "X-Word-Timestamps" not in whole.headers
    await whole.read()
    sse = await (await speak(session, **fields, stream_format="sse")).text()
    assert sse.count('"word": "word"') == 200


async def test_a_failure_is_never_taken_for_the_end(session):
    early = await speak(session, input="fail", stream=True)
    assert (early.status, (await early.json())["error"]["message"]) == (502, "the voice broke")
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await speak(session, input="Now fail", stream=True)).read()
    sse = await (await speak(session, input="Now fail", stream_format="sse")).text()
    name, data = sse.strip().splitlines()[-2:]
    assert name == "event: speech.audio.error"
    assert json.loads(data[6:])["error"]["partial_audio"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [("", {}), ("", {"stream": True}), ("/batch", {"items": [{"input": "Now hang"}]})],
)
async def test_leaving_stops_the_voice_and_frees_the_place(server, session, hum, route, fields):
    async def listen():
        body = {"input": "Now hang"} | fields
        async with session.post(f"/v1/audio/speech{route}", json=body) as response:
            await response.read()

    server.manager.settings.max_calls = 1
    listening = asyncio.create_task(listen())
    await hum.hanging.wait()
    assert (await speak(session)).status == 503
    listening.cancel()
    await hum.closed.wait()
    await hum.settled()
    assert (await speak(session)).status == 200


async def test_a_slow_reader_holds_up_the_voice(session, hum):
    text = "Some more words to say. " * 4000
    async with speak(session, input=text, stream=True, sample_rate=96_000):
        await hum.settled()
        assert len(hum.said) < 1000


async def test_batch_items_override_and_fail_alone(session, hum):
    items = [
        {"input": "One", "response_format": None},
        {"input": "Two " * 40, "response_format": "flac", "speed": 2},
        {"input": "fail"},
        {"input": "Four", "speaker": "nobody"},
        {"input": ""},
    ]
    body = {"items": items, "response_format": "mp3", "speed": 0.5}
    answer = await (await session.post("/v1/audio/speech/batch", json=body)).json()
    assert (answer["total"], answer["succeeded"], answer["failed"]) == (5, 2, 3)
    one, two, three, four, _ = answer["results"]
    assert (one["media_type"], two["media_type"]) == ("audio/mpeg", "audio/flac")
    assert base64.b64decode(two["audio_data"], validate=True).startswith(b"fLaC")
    assert three == {"index": 2, "status": "error", "error": "the voice broke"}
    assert "nobody" in four["error"]
    assert sorted(options.speed for options in hum.options) == [0.5, 0.5, 2]
    for count in (0, limits.BATCH_ITEMS + 1):
        body = {"items": [{"input": "a"}] * count}
        assert (await session.post("/v1/audio/speech/batch", json=body)).status == 400


async def test_routes_that_need_a_remote_model_say_so(session):
    fields = {"name": "ann", "consent": "yes", "speaker_embedding": "[1]"}
    for response in (
        await session.post("/v1/audio/generate", json={"input": "rain"}),
        await session.post(
            "/v1/audio/voices", data=aiohttp.FormData(fields, default_to_multipart=True)
        ),
        await session.delete("/v1/audio/voices/ann"),
    ):
        assert response.status == 400
        assert "--tts-url" in (await response.json())["error"]["message"]


async def test_what_a_client_of_qwen_sends(session):
    fields = {"model": "Qwen/Qwen3-TTS-1.7B", "language": "English", "task_type": "CustomVoice"}
    response = await speak(session, **fields)
    assert (response.status, response.headers["X-Offhook-Unused"]) == (200, "model")
    assert "Nobody" in await (await speak(session, voice=None, speaker="Nobody")).text()


async def test_a_batch_ignores_no_field_of_a_single_request(session, hum):
    items = [{"input": "One"}, {"input": "Two", "speaker_embedding": [0.5]}]
    body = {"items": items, "seed": 7, "stream": True, "word_timestamps": True}
    response = await session.post("/v1/audio/speech/batch", json=body)
    one, two = (await response.json())["results"]
    assert (one["status"], hum.options[0].seed) == ("success", 7)
    assert two["error"].startswith("speaker_embedding") and "--tts-url" in two["error"]
    assert response.headers["X-Offhook-Unused"] == "stream, word_timestamps"


async def test_a_fallback_does_not_hide_the_voices(serve, hum, workers):
    hum.capabilities = Capabilities(voices=("Ann",))
    engines = Engines(synthesizer=FallbackSynthesizer(hum, Hum()), transcriber=hum, workers=workers)
    server = await serve(engines=engines, speech_only=True)
    async with aiohttp.ClientSession(server.url) as session:
        assert "Ann" in (await (await session.get("/v1/audio/voices")).json())["voices"]
        assert (await speak(session, voice="ann")).status == 200
    assert hum.options[0].voice == "Ann"
