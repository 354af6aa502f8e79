"""Our engines and wrappers pass the conformance suite, and broken ones fail it.

Deepgram, the embedded chat model and the pool are checked in their own test files.
"""

import asyncio
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest

from offhook import (
    BackendError,
    Capabilities,
    CumulativeVoice,
    Tokens,
    Transcript,
    Transcription,
    Utterances,
)
from offhook.core.settings import Settings
from offhook.engines.fallback import (
    FallbackChat,
    FallbackRecogniser,
    FallbackSynthesizer,
    FallbackTranscriber,
)
from offhook.server.engine_loader import Engines
from offhook.testing import (
    ScriptedChat,
    check_chat_model,
    check_recogniser,
    check_synthesizer,
    check_transcriber,
    tool_call,
)
from offhook.testing.speech import ToneVoice
from tests.support.standin_chat import StandinChat, calls, says
from tests.support.standin_speech import tone

SOUND = tone(1, 16_000)


@pytest.fixture
async def speech(say):
    return await say("Good morning, everyone.")


@pytest.fixture
async def engines():
    async with aclosing(Engines()) as engines:
        yield engines


class Down:
    """An engine of any kind whose service is down."""

    capabilities = Capabilities(word_times=True)

    def fail(self, *arguments, **options):
        raise BackendError("down")

    stream = open = transcribe = fail


def script():
    return ScriptedChat("It is noon.", tool_call("get_time"), "Noon.", "Noon.")


async def test_piper(voice):
    await check_synthesizer(voice)


async def test_whisper(whisper, speech):
    await check_transcriber(whisper, speech, "morning")


async def test_a_cumulative_voice():
    await check_synthesizer(CumulativeVoice(lambda text, options: iter([SOUND]), rate=16_000))


async def test_the_test_kits_own_engines():
    await check_synthesizer(ToneVoice())
    await check_chat_model(script())


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_remote_voice(serve, engines, scheme):
    url = (await serve(speech_only=True)).url.replace("http", scheme) + "/v1"
    await check_synthesizer(await engines.load_voice(Settings(tts_url=url, tts_timeout=30)))


async def test_a_remote_recogniser(serve, engines, speech):
    url = (await serve(speech_only=True)).url + "/v1"
    remote = await engines.load_recogniser(Settings(stt_url=url, stt_timeout=30))
    await check_transcriber(remote, speech, "morning")


async def test_a_remote_chat_model():
    def answer(body):
        return calls("get_time") if "tools" in body else says("It is", " noon.", gap=0.1)

    given = Engines(synthesizer=ToneVoice(), recogniser=Listener())
    async with StandinChat(answer) as llm, aclosing(given) as engines:
        await engines.load(Settings(llm_url=llm.url))
        await check_chat_model(engines.chat)


@pytest.mark.parametrize("down", [False, True])
async def test_fallbacks(whisper, speech, down):
    async with AsyncExitStack() as stack:

        def pair(kind, engine):
            both = kind(Down(), engine) if down else kind(engine, Down())
            stack.push_async_callback(both.aclose)
            return both

        await check_synthesizer(pair(FallbackSynthesizer, ToneVoice()))
        await check_chat_model(pair(FallbackChat, script()))
        await check_recogniser(pair(FallbackRecogniser, Utterances(whisper)), speech, "morning")
        await check_transcriber(pair(FallbackTranscriber, whisper), speech, "morning")


class Listener:
    """A recogniser that takes any speech for "hello", and has the fault that it is given."""

    def __init__(self, fault=None):
        self.fault, self.text, self.out = fault, "", asyncio.Queue()

    @asynccontextmanager
    async def open(self, options):
        if self.fault == "leaks":
            self.task = asyncio.create_task(asyncio.sleep(2))
        yield self if self.fault == "shares" else Listener(self.fault)

    def push(self, audio, speech):
        self.text = "hello" if speech else self.text

    def flush(self, mark):
        if self.fault == "partials":
            self.out.put_nowait(Transcript("partial", self.text))
        if self.text or self.fault != "silent":
            self.out.put_nowait(Transcript("final", self.text, mark=mark + (self.fault == "mark")))
        self.text = "" if self.fault == "forgets" else self.text

    def reset(self):
        self.text = self.text if self.fault == "remembers" else ""

    async def __aiter__(self):
        while True:
            yield await self.out.get()


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("partials", "declare `partials`"),
        ("mark", "bears the mark"),
        ("silent", "every last flush gets a final"),
        ("shares", "share no words"),
        ("forgets", "holds the whole turn"),
        ("remembers", "a reset forgets"),
        ("leaks", "closing a stream stops its work"),
    ],
)
async def test_a_broken_recogniser_fails(fault, rule):
    await check_recogniser(Listener(), SOUND, "hello")
    with pytest.raises(AssertionError, match=rule):
        await check_recogniser(Listener(fault), SOUND, "hello", timeout=0.3)


async def test_a_transcriber_that_only_claims_word_times_fails():
    class Untimed:
        capabilities = Capabilities(word_times=True)

        async def transcribe(self, audio, options, **more):
            return Transcription("hello")

    with pytest.raises(AssertionError, match="`word_times` is declared"):
        await check_transcriber(Untimed(), SOUND, "hello")


class Changed:
    """The tone voice, with a change to each delta or to how it reads its clauses."""

    capabilities = ToneVoice.capabilities

    def __init__(self, read=lambda clauses: clauses, **changes):
        self.read, self.changes = read, changes

    async def stream(self, clauses, options):
        async for delta in ToneVoice().stream(self.read(clauses), options):
            yield replace(delta, **self.changes)


async def all_at_once(clauses):
    for clause in [clause async for clause in clauses]:
        yield clause


async def hiding_errors(clauses):
    with suppress(Exception):
        async for clause in clauses:
            yield clause


async def leaving_a_task(clauses):
    task = asyncio.create_task(asyncio.sleep(2))
    async for clause in clauses:
        yield clause
    task.cancel()


@pytest.mark.parametrize(
    ("synthesizer", "rule"),
    [
        (Changed(clause=0), "numbered in order"),
        (Changed(last=False), "is `last`"),
        (Changed(audio=np.ones(80)), "mono float32"),
        (Changed(audio=np.full(80, np.nan, np.float32)), "finite"),
        (Changed(words=()), "`word_times` is declared"),
        (Changed(all_at_once), "sounds before the next comes"),
        (Changed(hiding_errors), "an error from the clauses is raised"),
        (Changed(leaving_a_task), "cancelling stops the work"),
    ],
)
async def test_a_broken_synthesizer_fails(synthesizer, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_synthesizer(synthesizer, timeout=0.3)


class Yields:
    def __init__(self, *items, edits=False):
        self.items, self.edits = items, edits

    async def stream(self, messages, tools=()):
        if self.edits:
            messages.clear()
        for item in self.items:
            yield item


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (Yields(), "has text"),
        (Yields(b"Hi"), "yields only"),
        (Yields(Tokens(1, 1), "Hi"), "text comes first"),
        (Yields("Hi", edits=True), "left as they were"),
        (Yields("Hi"), "declare `tools=False`"),
    ],
)
async def test_a_broken_chat_model_fails(model, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_chat_model(model, timeout=0.3)


async def test_a_transcriber_must_take_what_the_transcription_route_passes():
    class Short:
        async def transcribe(self, audio, options):
            return Transcription("hello" if audio.any() else "")

    with pytest.raises(AssertionError, match="keywords"):
        await check_transcriber(Short(), SOUND, "hello")
