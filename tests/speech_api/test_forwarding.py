"""What the embedded voice cannot do goes to a stand-in for vLLM-Omni."""

import base64
import io
import json
from contextlib import AsyncExitStack, aclosing

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.engines.service import Service
from offhook.server.engine_loader import Engines
from offhook.stt.endpoint import TranscriptionEndpoint
from tests.support.audio_files import saved
from tests.support.speech_api import CLIP, PCM, Hum, of, speak, until, write
from tests.support.standin_speech import StandinSpeech, native, pcm, refusal, tone, typed, wav

CLONE = {"ref_audio": CLIP, "ref_text": "Hi"}


@pytest.fixture
def seen():
    return []


@pytest.fixture
def listings():
    return []


@pytest.fixture
async def session(serve, workers, seen, listings):
    async def answer(request):
        assert request.headers["Authorization"] == "Bearer remote-key"
        if request.method == "GET":
            listings.append(request.path)
            return web.json_response({"voices": ["default", "Vivian"], "uploaded_voices": []})
        if "voices" in request.path:
            form = await request.post()
            files = {name: form[name].file.read() for name in form if name == "audio_sample"}
            seen.append((request.method, request.path, dict(form) | files))
            return web.json_response({"success": True})
        seen.append(body := await request.json())
        if body["input"].isdigit():
            return web.json_response({"error": {"message": "no"}}, status=int(body["input"]))
        headers = {"X-VLLM-OMNI-TOTAL-TOKENS": "9", "Set-Cookie": "a=b"}
        return web.Response(body=b"\x00\x10" * 999, content_type="audio/pcm", headers=headers)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as remote:
        server = await serve(
            engines=Engines(transcriber=Hum(), workers=workers),
            speech_only=True,
            tts_url=str(remote.make_url("/v1")),
            tts_key="remote-key",
            tts_model="qwen",
        )
        async with aiohttp.ClientSession(server.url) as session:
            yield session


async def test_a_request_goes_whole(session, seen):
    fields = CLONE | {"input": "Hello", "response_format": "wav", "unknown": [1]}
    response = await speak(session, **fields, model="tts-1", voice="alloy", stream=True)
    assert await response.read() == b"\x00\x10" * 999
    assert response.headers["X-VLLM-OMNI-TOTAL-TOKENS"] == "9"
    assert "Set-Cookie" not in response.headers
    assert seen == [fields | {"model": "qwen", "stream_format": "audio"}]
    assert (await session.post("/v1/audio/generate", json={"input": "rain"})).status == 200
    for theirs, ours in (("400", 400), ("401", 502), ("500", 502)):
        error = (await (await speak(session, **CLONE, input=theirs)).json())["error"]
        assert (error["code"], error["message"][-7:]) == (ours, f"{theirs}: no")


@pytest.mark.parametrize(
    "fields",
    [
        {"ref_audio": "FILE:///voice.wav"},
        {"ref_audio": [CLIP, "file:voice.wav"]},
        {"ref_audio_2": "file:///voice.wav"},
        {"references": [{"audio_path": "file:///voice.wav"}]},
        {"extra_params": {"prompt": {"audio": "file:///voice.wav"}}},
    ],
)
async def test_file_urls_stay_here(session, seen, fields):
    error = (await (await speak(session, **fields)).json())["error"]
    assert "--forward-file-urls" in error["message"]
    assert not seen


WEB = "http://127.0.0.1:9/a.wav"
ELSEWHERE = [
    *({"ref_audio": url} for url in (WEB, WEB.upper(), "https://voices.example/a", [CLIP, WEB])),
    {"ref_audio": "data:/../../ann"},
    {"ref_audio_2": WEB},
    {"references": [{"audio_path": WEB}]},
    *({"extra_params": {"prompt": [text]}} for text in (" \tHt\ntp://a", "http:a", "s3://b/a")),
    *(
        {"extra_params": {"prompt": text}}
        for text in ("/ann", "a/../b", "C:\\ann", "ann.wav", "~/a")
    ),
    CLONE | {"speaker_wav": "ann"},
    CLONE | {"prompt_audio_path": "ann"},
    CLONE | {"model": "/models/other"},
    {"voice": WEB},
    {"voice": {"id": "../ann"}},
]


async def test_only_inline_audio_goes_to_the_remote(one_route):
    remote, session = await one_route([pcm()])
    for fields in ELSEWHERE:
        assert "data: URL" in (await (await speak(session, **fields)).json())["error"]["message"]
        batch = await session.post(
            "/v1/audio/speech/batch", json={"items": [{"input": "A", **fields}]}
        )
        assert batch.status == 400 or (await batch.json())["failed"] == 1
        async with session.ws_connect("/v1/audio/speech/stream") as socket:
            await socket.send_json({"type": "session.config", **fields})
            assert "data: URL" in (await socket.receive_json())["message"]
        made = await session.post("/v1/audio/generate", json={"input": "rain", **fields})
        assert made.status == 400
    assert not remote.requests

    ordinary = {
        **{"input": f"See {WEB}", "ref_text": WEB, "model": "Qwen/Qwen3-TTS", "voice": "Ann.wav"},
        "ref_audio": "data:audio/webm;codecs=opus;base64,//uQ+A==",
        "extra_params": {"audio_format": "wav", "style": "mood: calm", "audio": "UklG" * 2000},
    }
    assert (await speak(session, **ordinary)).status == 200


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("https://Voices.example/a.wav?x=1", 200),
        ("http://127.0.0.1:9/a", 200),
        ("http://127.0.0.1:90/a", 400),
        ("https://voices.example.net/a", 400),
        ("https://voices.example@other.example/a", 400),
        ("https://voices.example\\@other.example/a", 400),
        ("file:///a.wav", 400),
    ],
)
async def test_the_operator_can_allow_hosts(one_route, url, status):
    remote, session = await one_route([pcm()], forward_hosts="voices.example, 127.0.0.1:9")
    assert (await speak(session, ref_audio=url)).status == status
    assert len(remote.requests) == (status == 200)


async def test_forwarded_pcm_has_the_rate_that_the_client_expects(one_route):
    _, session = await one_route(native(22_050))
    fields = CLONE | {"response_format": "pcm"}
    for more, rate in (({}, 24_000), ({"stream": True}, 24_000), ({"sample_rate": 8000}, 8000)):
        response = await speak(session, **fields, **more)
        assert (len(await response.read()), response.headers["X-Audio-Sample-Rate"]) == (
            rate,
            str(rate),
        )
    sse = await (await speak(session, **fields, stream_format="sse")).text()
    events = [json.loads(line[6:]) for line in sse.splitlines() if line.startswith("data:")]
    assert sum(len(base64.b64decode(event.get("audio", ""))) for event in events) == 24_000
    batch = await session.post("/v1/audio/speech/batch", json=fields | {"items": [{"input": "A"}]})
    assert len(base64.b64decode((await batch.json())["results"][0]["audio_data"])) == 24_000
    for streamed, rate in ((True, 22_050), (False, 24_000)):
        async with session.ws_connect("/v1/audio/speech/stream") as socket:
            await socket.send_json({"type": "session.config", **fields, "stream_audio": streamed})
            await write(socket, "One.")
            messages = await until(socket)
        assert of(messages, "audio.start", "sample_rate") == [rate]
        assert of(messages, "audio.done", "total_bytes") == [rate]


async def test_a_forwarded_socket_says_that_it_has_no_word_times(one_route):
    _, session = await one_route(native(22_050))
    async with session.ws_connect("/v1/audio/speech/stream") as socket:
        await socket.send_json({"type": "session.config", **PCM, **CLONE, "word_timestamps": True})
        await write(socket, "One.")
        assert of(await until(socket), "audio.start", "unused") == [["word_timestamps"]]


async def test_a_language_code_is_forwarded_as_its_name(one_route):
    remote, session = await one_route([pcm()])
    for language in ("es-MX", "Korean", "nl"):
        await speak(session, language=language)
    assert [each.body["language"] for each in remote.requests] == ["Spanish", "Korean", "nl"]


async def test_a_request_with_only_hints_gets_the_fallback(one_route):
    async with StandinSpeech([pcm()]) as spare:
        _, session = await one_route(lambda _: refusal("down", 500), tts_fallback=spare.url)
        response = await speak(session, instructions="Calm")
        assert (response.status, response.headers["X-Offhook-Unused"]) == (200, "instructions")
        body = {"items": [{"input": "A"}], "instructions": "Calm"}
        assert not (await (await session.post("/v1/audio/speech/batch", json=body)).json())[
            "failed"
        ]
        async with session.ws_connect("/v1/audio/speech/stream") as socket:
            await socket.send_json({"type": "session.config", **PCM, "instructions": "Calm"})
            await write(socket, "One.")
            assert of(await until(socket), "audio.done", "error") == [False]
        assert (await speak(session, **CLONE)).status == 502


@pytest.mark.parametrize("status", [429, 500])
async def test_a_client_behind_a_proxy_gets_no_whole_cause(one_route, status):
    _, session = await one_route(lambda _: refusal("org-77", status), public_without_key=True)
    for fields in ({}, CLONE):
        body, proxied = {"input": "Hi"} | fields, {"X-Forwarded-For": "192.0.2.1"}
        answer = await (await session.post("/v1/audio/speech", json=body, headers=proxied)).text()
        assert f"answered {status}" in answer and "org-77" not in answer


async def test_the_voices_are_the_remote_ones(session, seen):
    assert "Vivian" in (await (await session.get("/v1/audio/voices")).json())["voices"]
    assert (await speak(session, voice="vivian", response_format="flac")).status == 200
    assert seen.pop()["voice"] == "Vivian"
    assert "Vivian" in await (await speak(session, voice="en_US-john-medium")).text()

    sample = saved("wav", "pcm_s16le", 8000)
    for data, status in ((sample, 200), (sample[:-9000], 400), (sample[:9000], 400)):
        form = aiohttp.FormData({"name": "Ann", "consent": "yes"})
        form.add_field("audio_sample", io.BytesIO(data), filename="ann.wav")
        assert (await session.post("/v1/audio/voices", data=form)).status == status
    assert (await session.delete("/v1/audio/voices/a%3Fb")).status == 200
    assert (await session.delete("/v1/audio/voices/a%2Fb")).status == 400
    assert seen == [
        ("POST", "/v1/audio/voices", {"name": "Ann", "consent": "yes", "audio_sample": sample}),
        ("DELETE", "/v1/audio/voices/a?b", {}),
    ]


async def test_batches_and_sockets_are_forwarded_a_text_at_a_time(session, seen):
    body = CLONE | {"items": [{"input": "One"}, {"input": "Two", "ref_audio": "file:a"}]}
    one, two = (await (await session.post("/v1/audio/speech/batch", json=body)).json())["results"]
    assert (len(base64.b64decode(one["audio_data"])), two["status"]) == (1998, "error")
    async with session.ws_connect("/v1/audio/speech/stream") as socket:
        await socket.send_json({"type": "session.config", **PCM, **CLONE})
        await write(socket, "Three. Four.")
        assert of(await until(socket), "audio.done", "total_bytes") == [1998, 1998]
    assert [each["input"] for each in seen] == ["One", "Three.", "Four."]
    assert all(each["ref_audio"] == CLIP for each in seen)


async def test_the_listing_is_asked_for_again_only_for_an_unknown_name(session, listings):
    for voice in ("Vivian", "alloy", "vivian"):
        assert (await speak(session, voice=voice)).status == 200
    assert listings.count("/v1/audio/voices") == 1
    assert (await speak(session, voice="new")).status == 400
    assert listings.count("/v1/audio/voices") == 2


@pytest.fixture
async def one_route(serve, workers):
    """A server in front of a service that has only its speech route."""
    async with AsyncExitStack() as stack:

        async def one_route(*scripts, **settings):
            remote = await stack.enter_async_context(StandinSpeech(*scripts))
            engines = Engines(transcriber=Hum(), workers=workers)
            server = await serve(engines=engines, speech_only=True, tts_url=remote.url, **settings)
            return remote, await stack.enter_async_context(aiohttp.ClientSession(server.url))

        yield one_route


@pytest.mark.parametrize(("model", "sent"), [(None, "ann"), ("tts-1", "nova")])
async def test_openai_voices_go_only_to_openai_models(one_route, model, sent):
    remote, session = await one_route([pcm()], voice="ann", tts_model=model)
    assert (await speak(session, voice="nova")).status == 200
    assert remote.requests[0].body["voice"] == sent


async def test_an_openai_client_gets_the_fallback(one_route):
    async with StandinSpeech([pcm()]) as spare:
        _, session = await one_route(lambda _: web.Response(status=500), tts_fallback=spare.url)
        assert (await speak(session, voice="alloy")).status == 200


async def test_a_voice_that_the_remote_refuses_is_the_clients_fault(one_route):
    _, session = await one_route(lambda _: web.json_response({"error": "Use ann"}, status=400))
    error = (await (await speak(session, voice="bob")).json())["error"]
    assert error["code"] == 400 and "Use ann" in error["message"]


async def test_the_operators_own_file_url_is_sent(one_route):
    remote, session = await one_route([pcm()], tts_options={"ref_audio": "file:///ann.wav"})
    assert (await speak(session, instructions="Calm", response_format=None)).status == 200
    body = remote.requests[0].body
    assert (body["ref_audio"], body["response_format"]) == ("file:///ann.wav", "wav")


async def test_a_forwarded_answer_is_taken_for_what_it_is(one_route):
    _, session = await one_route(
        typed("application/json", b'{"error": "busy"}'), [], typed("audio/wav", wav(pcm(), 44_100))
    )
    for _ in range(2):
        assert (await speak(session, **CLONE)).status == 502
    async with session.ws_connect("/v1/audio/speech/stream") as socket:
        await socket.send_json({"type": "session.config", **PCM, **CLONE})
        await write(socket, "One.")
        messages = await until(socket)
    assert of(messages, "audio.start", "sample_rate") == [44_100]
    assert b"".join(of(messages, "bytes", "data")) == pcm()


async def test_a_transcription_with_a_byte_order_mark_and_times_that_are_none():
    words = '{"word": "a", "start": NaN, "end": 1}, {"word": "b", "start": 1, "end": 2}'
    answer = f'{{"text": "a b", "words": [{words}]}}'.encode("utf-8-sig")
    async with (
        StandinSpeech(typed("application/json", answer)) as remote,
        aclosing(Service("it", remote.url)) as service,
    ):
        heard = await TranscriptionEndpoint(service).transcribe(tone(), RecogniserOptions())
    assert (heard.text, [word.text for word in heard.words]) == ("a b", ["b"])


@pytest.mark.parametrize(
    ("model", "tag", "sent"),
    [
        (None, "es-MX", {"language": "es"}),
        (None, "nb_NO", {"language": "no"}),
        ("gpt-transcribe", "fil-PH", {"languages[]": "tl"}),
    ],
)
async def test_a_transcription_service_gets_a_bare_code(model, tag, sent):
    async with (
        StandinSpeech(typed("application/json", b'{"text": "a"}')) as remote,
        aclosing(Service("it", remote.url, model=model)) as service,
    ):
        await TranscriptionEndpoint(service).transcribe(tone(), RecogniserOptions(tag))
    assert {k: v for k, v in remote.requests[0].body.items() if "language" in k} == sent


async def test_a_transcription_that_trickles_runs_out_of_time():
    async with (
        StandinSpeech(typed("application/json", *[b" ", 0.02] * 200, b'{"text": "a"}')) as remote,
        aclosing(Service("it", remote.url, first_byte=0.3, stall=60)) as service,
    ):
        with pytest.raises(BackendError, match=r"within 0\.3 s"):
            await TranscriptionEndpoint(service).transcribe(tone(), RecogniserOptions())
