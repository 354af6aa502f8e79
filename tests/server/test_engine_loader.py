"""Engines built from flags, their fallbacks, and what a caller gets when they fail."""

import asyncio
import io
import socket
import sys
import wave
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from offhook.client.webrtc import Caller
from offhook.core.errors import BackendError, OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.core.transcriber import TimedWord, Transcription
from offhook.engines.fallback import FallbackChat
from offhook.media import files
from offhook.media.pcm import to_pcm16
from offhook.server.engine_loader import Engines
from offhook.speech_api import http_io
from tests.support.standin_chat import DROP, HANG, StandinChat, calls, delta, says
from tests.support.standin_speech import StandinSpeech, audio_of, pcm, spoken, tone

HI = [{"role": "user", "content": "Hi"}]


def hears(text="hello", **fields):
    return lambda _: web.json_response({"text": text, **fields})


def refuses(_):
    return web.json_response({"error": "no"}, status=500)


@pytest.fixture
def dead():
    """The URL of a port that is ours, and refuses."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture
async def remote():
    """Flags that make every engine remote, for a test to override."""
    async with (
        StandinSpeech([pcm(0.2)]) as tts,
        StandinSpeech(hears()) as stt,
        StandinChat(says("Fine.")) as llm,
    ):
        yield {"tts_url": tts.url, "stt_url": stt.url, "llm_url": llm.url}


@pytest.fixture
async def load(remote, workers):
    async with aclosing(Engines(workers=workers)) as engines:

        async def load(**settings):
            await engines.load(Settings(**remote | settings))
            return engines

        yield load


async def text_of(chat):
    return "".join([item async for item in chat.stream(HI) if isinstance(item, str)])


async def python(*arguments):
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments)
    assert await process.wait() == 0


async def test_remote_engines_import_no_model(remote):
    script = f"""
import asyncio, sys
from offhook.core.settings import Settings
from offhook.server.server import Server

async def main():
    server = Server(None, Settings(port=0, **{remote}))
    await server.start()
    assert server.manager.engines.speech_service
    await server.stop()

asyncio.run(main())
heavy = "torch ctranslate2 tokenizers espeakng_loader huggingface_hub deepgram".split()
assert not sys.modules.keys() & heavy, sys.modules.keys() & heavy
"""
    await python("-c", script)


async def test_say_through_a_service_with_options_from_a_file(tmp_path):
    options, out = tmp_path / "voice.json", tmp_path / "out.wav"
    options.write_text('{"ref_text": "olá"}', encoding="utf-8")
    async with StandinSpeech([pcm()]) as tts:
        flags = "--tts-url", tts.url, "--tts-options", f"@{options}"
        await python("-m", "offhook", "say", "Hi.", "-o", out, *flags)
    assert tts.requests[0].body["ref_text"] == "olá"
    assert len(files.read(out, 24000)) == pytest.approx(12000, abs=500)


@pytest.mark.parametrize(
    "flags",
    [
        {"tts_options": "{"},
        {"tts_options": "[]"},
        {"tts_options": "@absent"},
        {"llm_fallback": "x y"},
    ],
)
def test_a_bad_flag_is_named(flags):
    with pytest.raises(OffhookError, match=r"^--(tts-options|llm-fallback): "):
        Settings.checked(**flags)


def test_options_from_the_environment(monkeypatch):
    monkeypatch.setenv("OFFHOOK_TTS_OPTIONS", '{"seed": 1}')
    assert Settings.checked().tts_options == {"seed": 1}
    monkeypatch.setenv("OFFHOOK_TTS_OPTIONS", "{")
    with pytest.raises(OffhookError, match="OFFHOOK_TTS_OPTIONS: must be a JSON object"):
        Settings.checked()


async def test_a_clip_is_uploaded_as_wav(load):
    words = [{"word": " hola", "start": 0, "end": 0.5}]
    async with StandinSpeech(hears(" hola ", language="es", words=words)) as stt:
        transcriber = (await load(stt_url=stt.url, stt_model="m")).transcriber
        await transcriber.transcribe(tone(1, 16000), RecogniserOptions("es-MX", ["a", "b"]))
        heard = await transcriber.transcribe(tone(0.01), RecogniserOptions(None), words=True)
    assert heard == Transcription("hola", "es", [TimedWord("hola", 0, 0.5)])
    first, second = (request.body for request in stt.requests)
    assert (first["model"], first["language"], first["prompt"]) == ("m", "es", "a, b")
    assert "language" not in second and second["response_format"] == "verbose_json"
    with wave.open(io.BytesIO(first["file"])) as file:
        assert file.getframerate() == 16000
        assert file.readframes(10**6) == to_pcm16(tone(1, 16000))


@pytest.mark.parametrize("body", ["<html>", "[]", '{"text": 1}', '{"error": "no"}'])
async def test_what_is_not_a_transcription_is_not_heard(load, body):
    async with StandinSpeech(lambda _: web.Response(text=body, content_type="text/html")) as stt:
        with pytest.raises(BackendError, match=r"not a transcription|failed: no"):
            await (await load(stt_url=stt.url)).transcriber.transcribe(tone(), RecogniserOptions())


@pytest.mark.parametrize("kind", ["tts", "stt", "llm"])
@pytest.mark.parametrize("twice", [False, True])
async def test_a_dead_service_with_nothing_behind_it_stops_the_start(load, dead, kind, twice):
    with pytest.raises(BackendError, match="connection refused"):
        await load(**{f"{kind}_url": dead, f"{kind}_fallback": dead if twice else None})


async def test_dead_services_with_fallbacks_are_warnings(load, remote, dead, caplog):
    spares = {name.replace("url", "fallback"): url for name, url in remote.items()}
    engines = await load(**dict.fromkeys(remote, dead), **spares)
    assert caplog.text.count("connection refused") == 3
    assert await text_of(engines.chat) == "Fine."
    assert len(audio_of(await spoken(engines.synthesizer, "Hi."))) == 4800
    assert (await engines.transcriber.transcribe(tone(), RecogniserOptions())).text == "hello"


async def test_embedded_fallbacks_use_their_own_model_and_voice(load, dead, say):
    engines = await load(
        **{"tts_url": dead, "voice": "alloy", "tts_fallback": "embedded"},
        **{"stt_url": dead, "stt_model": "whisper-1", "stt_fallback": "embedded"},
        **{"llm_url": dead, "llm_model": "large", "llm_fallback": "embedded"},
        stt_fallback_model="openai/whisper-tiny",
        llm_fallback_model="HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    async with aclosing(engines.chat.stream(HI)) as reply:
        assert (await anext(reply)).strip()
    assert audio_of(await spoken(engines.synthesizer, "Hi.", voice="ash", slack=lambda: 1)).any()
    heard = await engines.transcriber.transcribe(await say("Good morning."), RecogniserOptions())
    assert "morning" in heard.text.lower()


@pytest.mark.parametrize("kind", ["tts", "stt", "llm"])
async def test_a_deadline_is_waited_out_only_once(load, remote, kind):
    async with (StandinChat if kind == "llm" else StandinSpeech)([HANG]) as slow:
        flags = {"url": slow.url, "timeout": 0.6, "fallback": remote[f"{kind}_url"]}
        engines = await load(**{f"{kind}_{name}": value for name, value in flags.items()})
        for _ in range(3):
            assert await text_of(engines.chat) and await spoken(engines.synthesizer, "Hi.")
            assert (await engines.transcriber.transcribe(tone(), RecogniserOptions())).text
    assert len(slow.requests) == 1


async def test_a_quick_refusal_takes_nothing_down(load, remote):
    async with StandinChat(refuses, says("Back.")) as llm:
        chat = (await load(llm_url=llm.url, llm_fallback=remote["llm_url"])).chat
        assert [await text_of(chat), await text_of(chat)] == ["Fine.", "Back."]


async def test_a_begun_reply_is_not_repeated_and_a_probe_brings_the_backend_back(load):
    class Flaky:
        requests = 0

        async def stream(self, messages, tools):
            self.requests += 1
            yield "Back."
            if self.requests < 3:
                raise BackendError("broke")

    chat = FallbackChat(Flaky(), (await load()).chat, rest=0)
    with pytest.raises(BackendError):
        await text_of(chat)
    assert [await text_of(chat) for _ in range(3)] == ["Fine.", "Fine.", "Back."]


async def test_the_fallback_voice_takes_over_at_the_clause_that_failed(load):
    async def slowly():
        yield "One."
        yield "Two."
        await spare.until(1)
        yield "Three."

    async with StandinSpeech([pcm()], refuses) as tts, StandinSpeech([pcm(0.1)]) as spare:
        voice = (await load(tts_url=tts.url, tts_fallback=spare.url)).synthesizer
        deltas = [d async for d in voice.stream(slowly(), VoiceOptions("ann", slack=lambda: 0))]
        with pytest.raises(BackendError, match="answered 500"):
            await spoken(voice, "Off a call.", voice="ann")
    assert [(r.body["input"], r.body.get("voice")) for r in spare.requests] == [
        ("Two.", None),
        ("Three.", None),
    ]
    assert [delta.clause for delta in deltas if delta.last] == [0, 1, 2]
    assert to_pcm16(audio_of(deltas)) == pcm() + pcm(0.1) * 2


async def turn(caller, text):
    caller.send({"type": "text", "text": text})
    return (await caller.next("reply"))["text"]


async def test_a_chat_model_that_hangs_after_four_words(serve, remote):
    async with StandinChat([delta("One two three four"), HANG], says("Better.")) as llm:
        server = await serve(None, Engines(), **remote | {"llm_url": llm.url}, stall_timeout=0.5)
        async with Caller(server.url) as caller:
            caller.send({"type": "text", "text": "Hi"})
            assert "stalled" in (await caller.next("error"))["message"]
            while "sorry" not in (await caller.next("reply"))["text"].lower():
                pass
            assert await turn(caller, "Again") == "Better."


async def test_an_unknown_tool_gets_an_error_and_the_turn_goes_on(serve, remote):
    async with StandinChat(calls("absent"), says("Never mind.")) as llm:
        server = await serve(None, Engines(), **remote | {"llm_url": llm.url})
        async with Caller(server.url) as caller:
            assert await turn(caller, "Hi") == "Never mind."
    result = llm.requests[1].body["messages"][-1]
    assert result["role"] == "tool" and "absent" in result["content"]


@pytest.mark.parametrize("with_fallback", [False, True])
async def test_a_voice_that_drops_mid_clause(serve, remote, with_fallback):
    async with StandinSpeech([pcm(0.2), 0.05, DROP], [pcm(0.2)]) as tts:
        flags = remote | {"tts_url": tts.url, "tts_fallback": tts.url if with_fallback else None}
        async with Caller((await serve(None, Engines(), **flags)).url) as caller:
            caller.send({"type": "text", "text": "Hi"})
            assert "dropped the connection" in (await caller.next("error"))["message"]
            while "sorry" not in (await caller.next("reply"))["text"].lower():
                pass
            assert [request.body["input"] for request in tts.requests].count("Fine.") == 1
            assert await turn(caller, "Again") == "Fine."


async def test_barge_in_closes_the_request_and_cuts_history_by_estimate(serve, remote):
    story = "Once upon a time there lived a very small dog who liked long walks by the sea."
    async with StandinSpeech([pcm(3), HANG], [pcm(0.2)]) as tts, StandinChat(says(story)) as llm:
        flags = remote | {"tts_url": tts.url, "llm_url": llm.url}
        async with Caller((await serve(None, Engines(), **flags)).url) as caller:
            caller.send({"type": "text", "text": "Hi"})
            for _ in range(3):
                await caller.next("word")
            await turn(caller, "Stop")
            await tts.requests[0].closed.wait()
    heard = llm.requests[1].body["messages"][-2]["content"]
    assert heard.startswith("Once upon") and "sea" not in heard


def test_a_backends_failure_of_a_speech_request_is_logged_and_a_clients_mistake_is_not(caplog):
    assert http_io.refusal(OffhookError("a bad speed")).status == 400
    assert not caplog.records
    assert http_io.refusal(BackendError("the speech service sent no audio")).status == 502
    assert [record.getMessage() for record in caplog.records] == ["a speech request failed"]


async def test_options_and_headers_go_to_their_own_service_alone(load):
    async with StandinChat(refuses) as first, StandinChat(says("Fine.")) as second:
        engines = await load(
            llm_url=first.url,
            llm_key="sk-first",
            llm_options='{"temperature": 0, "stream_options": null, "tool_choice": "auto"}',
            llm_headers='{"api-key": "azure-key", "authorization": "Basic abc"}',
            llm_fallback=second.url,
            llm_fallback_options='{"seed": 1}',
        )
        assert await text_of(engines.chat) == "Fine."
    [one], [other] = first.requests, second.requests
    assert one.body == {"messages": HI, "stream": True, "temperature": 0}
    assert (one.headers["Api-Key"], one.headers["Authorization"]) == ("azure-key", "Basic abc")
    assert other.body.keys() == {"messages", "stream", "stream_options", "seed"}
    assert not other.headers.keys() & {"Api-Key", "Authorization"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"llm_headers": {"a b": "c"}}, "header 'a b'"),
        ({"llm_headers": {"a": "b\r\nc: d"}}, "header 'a'"),
        ({"llm_proxy": "socks5://127.0.0.1:1"}, "proxy .* must look like"),
        ({"llm_options": {"messages": []}}, "cannot set messages"),
    ],
)
async def test_a_bad_header_proxy_or_option_stops_the_start(load, flags, cause):
    with pytest.raises(OffhookError, match=cause):
        await load(**flags)


@pytest.mark.parametrize("by_flag", [False, True])
async def test_a_proxy_carries_the_requests_but_not_by_default_those_to_this_machine(
    load, monkeypatch, by_flag
):
    """The stand-in is the proxy: it answers a request for any host's route."""
    async with StandinChat(says("Proxied.")) as proxy:
        address = proxy.url.replace("//", "//me:hunter2@").removesuffix("/v1")
        for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("OFFHOOK_LLM_PROXY" if by_flag else "HTTP_PROXY", address)
        engines = await load(llm_url="http://chat.invalid/v1")
        assert await text_of(engines.chat) == "Proxied."
        assert (await engines.transcriber.transcribe(tone(), RecogniserOptions())).text == "hello"
    [request] = proxy.requests
    assert request.headers["Host"] == "chat.invalid" and "Proxy-Authorization" in request.headers


@pytest.mark.parametrize("kind", ["llm", "tts", "stt"])
@pytest.mark.parametrize("key", ["right", "wrong"])
async def test_a_key_need_not_list_models_but_must_open_its_route(load, kind, key):
    async def answer(request):
        if request.method == "GET" or request.headers["Authorization"] != "Bearer right":
            return web.json_response({"error": f"not for {request.method}"}, status=401)
        return web.json_response({"error": "incomplete"}, status=400)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        loading = load(**{f"{kind}_url": str(server.make_url("/v1")), f"{kind}_key": key})
        if key == "right":
            assert await loading
        else:
            with pytest.raises(BackendError, match="answered 401: not for POST"):
                await loading
