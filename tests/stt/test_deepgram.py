"""The real SDK against a stand-in on loopback."""

import asyncio
import json
from contextlib import aclosing

import numpy as np
import pytest
from aiohttp import web

from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions, Transcript
from offhook.core.settings import Settings
from offhook.server.engine_loader import Engines
from offhook.testing import check_recogniser
from tests.support.standin_speech import StandinSpeech, tone

deepgram = pytest.importorskip("offhook.stt.deepgram")
SECOND = tone(1, 16000)
# From Deepgram's "Models & Languages Overview", for the languages that these tests use.
ENGLISH = "en en-US en-AU en-GB en-IN en-NZ"
CHINESE = "zh zh-CN zh-Hans zh-TW zh-Hant zh-HK"
GENERAL = f"multi {ENGLISH} {CHINESE} es es-419 fr fr-CA pt pt-BR pt-PT de de-CH nl nl-BE no"
LISTED = {
    "nova-3": f"{GENERAL} tl ar ar-EG",
    "nova-3-medical": f"{ENGLISH} en-CA en-IE",
    "nova-2-general": GENERAL,
    "nova-2-phonecall": "en en-US",
}


def acceptable(query):
    model, keywords, keyterms = (
        query["model"],
        query.getall("keywords", []),
        query.getall("keyterm", []),
    )
    return (
        query.get("language", "en") in LISTED[model].split()
        and not (keywords if model.startswith("nova-3") else keyterms)
        and len(keywords) <= 100
        and len(" ".join(keyterms).split()) <= 500
    )


class Live:
    def __init__(self):
        self.got = asyncio.Queue()
        self.queries = []
        self.transcribes = False
        """Whether it answers each Finalize by itself, taking any sound for "hello"."""

    async def answer(self, request):
        if request.headers["Authorization"] != "Token secret":
            raise web.HTTPUnauthorized
        if not acceptable(request.query):
            raise web.HTTPBadRequest(text="No such model/language/tier combination found.")
        self.socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.queries.append(request.query)
        audio, start = b"", 0.0
        async for frame in socket:
            binary = isinstance(frame.data, bytes)
            if binary:
                audio += frame.data
            elif self.transcribes:
                end, text = start + len(audio) / 32000, "hello" * any(audio)
                await self.result(start, end, text, socket=socket)
                audio, start = b"", end
            self.got.put_nowait(len(frame.data) if binary else json.loads(frame.data)["type"])
        return socket

    async def until(self, wanted):
        while await self.got.get() != wanted:
            pass

    async def result(self, start, end, text, final=True, socket=None):
        step = (end - start) / max(1, len(text.split()))
        words = [
            {"word": word, "start": start + n * step, "end": start + (n + 1) * step}
            for n, word in enumerate(text.split())
        ]
        channel = {"alternatives": [{"transcript": text, "confidence": 1, "words": words}]}
        times = {"start": start, "duration": end - start, "is_final": final}
        socket = self.socket if socket is None else socket
        await socket.send_json({"type": "Results", "channel": channel, **times})


@pytest.fixture
async def live():
    live, app = Live(), web.Application()
    app.router.add_get("/v1/listen", live.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"ws://127.0.0.1:{runner.addresses[0][1]}/v1"
    async with aclosing(Engines(synthesizer=object(), chat=object())) as engines:

        async def recogniser(stt_key="secret", **settings):
            await engines.load(Settings(deepgram=True, stt_url=url, stt_key=stt_key, **settings))
            return engines.recogniser

        live.recogniser = recogniser
        yield live
    await runner.cleanup()


async def final(transcripts):
    while (transcript := await anext(transcripts)).kind != "final":
        pass
    return transcript.text, transcript.mark


async def test_it_conforms(live):
    live.transcribes = True
    await check_recogniser(await live.recogniser(), SECOND, "hello")


async def test_a_turn_and_the_next(live):
    options = RecogniserOptions(hints=["flat white", "mocha"])
    async with (await live.recogniser()).open(options) as stream:
        heard = aiter(stream)
        stream.push(np.zeros(0, np.float32), False)
        stream.push(SECOND, True)
        assert await live.got.get() == 32000
        await live.socket.send_json({"type": "Metadata"})
        await live.result(0, 0.5, "a flap", final=False)
        assert await anext(heard) == Transcript("partial", "a flap", "en")
        stream.flush(1)
        stream.push(SECOND, True)
        stream.flush(2)
        await live.until("Finalize")
        await live.result(0, 1, "a flat")  # answers only the first flush
        assert await anext(heard) == Transcript("partial", "a flat", "en")
        await live.result(1, 2, "white")
        assert await final(heard) == ("a flat white", 2)
        stream.push(SECOND, True)
        stream.reset()
        stream.push(SECOND, True)
        stream.flush(3)
        await live.result(2, 4, "stale fresh")
        assert await final(heard) == ("fresh", 3)
    (query,) = live.queries
    assert query.getall("keyterm") == options.hints
    assert (query["encoding"], query["sample_rate"]) == ("linear16", "16000")


async def test_a_finalize_need_not_be_answered(live):
    async with (await live.recogniser()).open(RecogniserOptions()) as stream:
        stream.push(SECOND, True)
        await live.result(0, 1, "yes", final=False)
        stream.flush(1)
        assert await final(aiter(stream)) == ("yes", 1)
        await live.until("KeepAlive")


async def test_a_new_language_opens_a_new_socket_between_turns(live):
    options = RecogniserOptions()
    async with (await live.recogniser()).open(options) as stream:
        stream.push(SECOND, False)
        await live.until(32000)
        options.language = "es"
        stream.push(SECOND, False)
        await live.until(32000)
        stream.push(SECOND, True)
        stream.flush(1)
        await live.until("Finalize")
        await live.result(0, 1, "hola")
        assert await final(aiter(stream)) == ("hola", 1)
    assert [query["language"] for query in live.queries] == ["en", "es"]


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("nova-3", {"es-MX": "es-419", "es_AR": "es-419", "es-ES": "es", "en-CA": "en"}),
        ("nova-3", {"en_gb": "en-GB", "fr-FR": "fr", "nb-NO": "no", "fil": "tl", None: "multi"}),
        ("nova-3", {"zh-Hant-HK": "zh-HK", "zh-hans-SG": "zh-Hans", "yue": "zh-HK"}),
        ("nova-3-medical", {"en-CA": "en-CA", "en-ZA": "en", None: None}),
        ("nova-2-general", {"pt-BR": "pt-BR", "de-AT": "de", "es-US": "es-419"}),
        ("nova-2-phonecall", {"en-GB": "en", None: None}),
    ],
)
async def test_only_what_the_model_lists_is_sent(live, model, sent):
    recogniser, hints = await live.recogniser(stt_model=model), ["flat white"] * 300
    for tag in sent:
        async with recogniser.open(RecogniserOptions(tag, hints)):
            pass
    assert [query.get("language") for query in live.queries] == list(sent.values())


async def test_a_language_that_the_model_lacks_is_named(live):
    with pytest.raises(BackendError, match="nova-3-medical and the language es"):
        async with (await live.recogniser(stt_model="nova-3-medical")).open(
            RecogniserOptions("es")
        ):
            pass


async def test_silence_from_the_service_is_an_error(live):
    async with (await live.recogniser(stt_timeout=0.5)).open(RecogniserOptions()) as stream:
        stream.push(SECOND, True)
        stream.flush(1)
        with pytest.raises(BackendError, match="Deepgram did not answer within"):
            await final(aiter(stream))


async def test_a_wrong_key_is_named_but_not_shown(live):
    with pytest.raises(BackendError, match="Deepgram answered 401") as raised:
        async with (await live.recogniser("wrong-key")).open(RecogniserOptions()):
            pass
    assert "wrong-key" not in str(raised.value)


async def test_after_a_drop_the_fallback_hears(live):
    async with StandinSpeech(lambda _: web.json_response({"text": "spare"})) as spare:
        recogniser = await live.recogniser(stt_fallback=spare.url)
        with pytest.raises(BackendError, match="1011"):
            async with recogniser.open(RecogniserOptions()) as stream:
                await live.socket.close(code=1011, message=b"NET-0001")
                await final(aiter(stream))
        async with recogniser.open(RecogniserOptions()) as stream:
            stream.push(SECOND, True)
            stream.flush(1)
            assert await final(aiter(stream)) == ("spare", 1)
