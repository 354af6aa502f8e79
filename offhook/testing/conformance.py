"""The rules that every engine must keep. A check raises `AssertionError` at the first it breaks."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import ContextVar
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.capabilities import capabilities_of
from offhook.core.chat import ChatModel, RequiredTool, Tokens, ToolCall
from offhook.core.recogniser import Recogniser, RecogniserOptions, RecogniserStream, Transcript
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.core.transcriber import Transcriber
from offhook.stt.utterances import Utterances

_FRAME_SAMPLES = round(STT_RATE * FRAME_SECONDS)
_PAUSE = np.zeros(STT_RATE // 2, np.float32)
_CLAUSES = ("Good morning, everyone.", "How are you today?")
_TOOL = {"name": "get_time", "description": "Tells the time.", "parameters": {"type": "object"}}
_started: ContextVar[set[asyncio.Future[Any]]] = ContextVar("started")


async def check_recogniser(
    recogniser: Recogniser, speech: Samples, says: str, *, timeout: float = 30
) -> None:
    """Checks a recogniser against its interface.

    `speech` is float32 at 16 kHz, and its transcript must hold `says`, in any case.
    """
    can = capabilities_of(recogniser)

    async def holds_the_words(transcripts: AsyncIterator[Transcript], *marks: int) -> bool:
        """Reads on to the final of the last of `marks`."""
        async for each in transcripts:
            _require(can.partials or each.kind != "partial", "declare `partials`")
            _require(can.end_of_turn or each.kind != "end_of_turn", "declare `end_of_turn`")
            _require(can.alternatives or not each.alternatives, "declare `alternatives`")
            if each.kind == "final":
                _require(each.mark in marks, "a final bears the mark of a flush, once and in order")
                if each.mark == marks[-1]:
                    return says.lower() in each.text.lower()
                marks = marks[marks.index(each.mark) + 1 :]
        raise AssertionError("a stream yields transcripts until it is closed")

    deadline = _within(timeout, "every last flush gets a final")
    async with deadline, recogniser.open(RecogniserOptions()) as stream:
        transcripts = aiter(stream)
        _speak(stream, speech, 1)
        _require(await holds_the_words(transcripts, 1), f"the final holds {says!r}")
        async with recogniser.open(RecogniserOptions()) as other:
            _speak(other, _PAUSE[:0], 1)
            _require(not await holds_the_words(aiter(other), 1), "streams share no words")
        stream.flush(2)
        stream.flush(3)
        _require(await holds_the_words(transcripts, 2, 3), "a final holds the whole turn")
        stream.reset()
        _speak(stream, _PAUSE[:0], 4)
        _require(not await holds_the_words(transcripts, 4), "a reset forgets the turn")

    async def hang_up() -> None:
        async with recogniser.open(RecogniserOptions()) as stream:
            _speak(stream, speech, 1)
            await _cancel(holds_the_words(aiter(stream), 1))

    await _check_stops(hang_up, timeout, "closing a stream stops its work")


async def check_transcriber(
    transcriber: Transcriber, speech: Samples, says: str, *, timeout: float = 30
) -> None:
    """Like `check_recogniser`, for one that takes whole clips."""
    await check_recogniser(Utterances(transcriber), speech, says, timeout=timeout)
    async with _within(timeout, "a clip is transcribed"):
        try:
            await transcriber.transcribe(speech, RecogniserOptions(), live=False, words=False)
        except TypeError as error:
            raise AssertionError("`transcribe` takes the keywords `live` and `words`") from error
    if capabilities_of(transcriber).word_times:
        async with _within(timeout, "a clip is transcribed"):
            words = (await transcriber.transcribe(speech, RecogniserOptions(), words=True)).words
        _require(words, "`word_times` is declared, so `words=True` gives them")
        _require(_ascending([word.start for word in words]), "words come in order")


async def check_synthesizer(synthesizer: Synthesizer, *, timeout: float = 30) -> None:
    """Checks a voice against its interface."""

    def stream(clauses: AsyncIterator[str]) -> AsyncGenerator[AudioDelta, None]:
        return synthesizer.stream(clauses, VoiceOptions())

    async def clauses(between: asyncio.Event, error: Exception | None = None) -> AsyncIterator[str]:
        yield _CLAUSES[0]
        if error:
            raise error
        await between.wait()
        yield _CLAUSES[1]

    deltas, sounded = [], asyncio.Event()
    async with _within(timeout, "a clause sounds before the next comes, and the stream then ends"):
        async for delta in stream(clauses(sounded)):
            deltas.append(delta)
            if len(delta.audio):
                sounded.set()
    by_clause = [(index, list(own)) for index, own in groupby(deltas, lambda each: each.clause)]
    _require([index for index, _ in by_clause] == [0, 1], "clauses are numbered in order from 0")
    for index, own in by_clause:
        _check_clause(_CLAUSES[index], own, capabilities_of(synthesizer).word_times)

    failure = LookupError("the agent failed")
    async with _within(timeout, "an error from the clauses ends the stream"):
        try:
            await _drain(stream(clauses(sounded, failure)))
        except LookupError as error:
            _require(error is failure, "an error from the clauses is raised as it is")
        else:
            raise AssertionError("an error from the clauses is raised")
    await _check_interruptions(lambda: stream(clauses(asyncio.Event())), timeout)


async def check_chat_model(model: ChatModel, *, timeout: float = 30) -> None:
    """Checks a chat model against its interface.

    If it can call tools, its second request requires a call of the tool `get_time`.
    """
    messages = [{"role": "user", "content": "What time is it?"}]

    async def reply(*tools: dict[str, Any]) -> list[str | ToolCall | Tokens]:
        asked = copy.deepcopy(messages)
        async with _within(timeout, "a reply ends"):
            items = [item async for item in model.stream(asked, tools)]
        _require(asked == messages, "the messages are left as they were")
        kinds = (str, ToolCall, Tokens)
        ranks = [n for item in items for n, kind in enumerate(kinds) if isinstance(item, kind)]
        _require(len(ranks) == len(items), "a reply yields only text, `ToolCall` and `Tokens`")
        _require(_ascending(ranks), "text comes first, then tool calls, then `Tokens`")
        return items

    _require(any(isinstance(item, str) and item for item in await reply()), "a reply has text")
    if capabilities_of(model).tools:
        items = await reply(RequiredTool(type="function", function=_TOOL))
        called = any(isinstance(item, ToolCall) and item.name == _TOOL["name"] for item in items)
        _require(called, "a required tool is called, or else declare `tools=False`")
    await _check_interruptions(lambda: model.stream(messages, ()), timeout)


def _check_clause(text: str, deltas: list[AudioDelta], timed: bool) -> None:
    lasts = [delta.last for delta in deltas]
    _require(lasts[-1] and sum(lasts) == 1, "the final delta of a clause, and no other, is `last`")
    for audio in (delta.audio for delta in deltas):
        _require(audio.ndim == 1 and audio.dtype == np.float32, "audio is mono float32")
        _require(np.isfinite(audio).all(), "audio is finite")
    _require(any(delta.audio.any() for delta in deltas), "every clause makes a sound")
    words = [word for delta in deltas for word in delta.words]
    _require(bool(words) == timed, "`word_times` is declared exactly if words are given")
    spans = [0, *(edge for word in words for edge in (word.start, word.end)), len(text)]
    _require(_ascending(spans), "words lie in their clause, in order, and come once")
    _require(_ascending([0, *(word.at for word in words)]), "word times do not go back")


async def _check_interruptions(
    start: Callable[[], AsyncGenerator[Any, None]], timeout: float
) -> None:
    async def close() -> None:
        async with aclosing(start()) as stream:
            await anext(stream)

    await _check_stops(lambda: _cancel(_drain(start())), timeout, "cancelling stops the work")
    await _check_stops(close, timeout, "closing the generator stops the work")


async def _check_stops(
    interrupt: Callable[[], Coroutine[Any, Any, None]], timeout: float, rule: str
) -> None:
    """Every task that the engine starts for `interrupt` must end. Other tasks are not counted."""
    loop, tasks = asyncio.get_running_loop(), set[asyncio.Future[Any]]()
    earlier = loop.get_task_factory()

    def tracking(loop: asyncio.AbstractEventLoop, job: Any, **options: Any) -> Any:
        task = earlier(loop, job, **options) if earlier else asyncio.Task(job, loop=loop, **options)
        _started.get(set()).add(task)
        return task

    token = _started.set(tasks)
    loop.set_task_factory(tracking)
    try:
        run = asyncio.create_task(interrupt())
        await asyncio.wait([run], timeout=timeout)
        _, left = await asyncio.wait(tasks, timeout=timeout if run.done() else 0)
    finally:
        loop.set_task_factory(earlier)
        _started.reset(token)
    for task in left:
        task.cancel()
    _require(not left, rule)
    run.result()


async def _cancel(job: Coroutine[Any, Any, object]) -> None:
    task = asyncio.create_task(job)
    await asyncio.wait([task], timeout=0.05)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def _drain(stream: AsyncGenerator[Any, None]) -> None:
    async with aclosing(stream):
        async for _ in stream:
            pass


@asynccontextmanager
async def _within(seconds: float, rule: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise AssertionError(f"{rule}, within {seconds:g} s") from None


def _speak(stream: RecogniserStream, speech: Samples, mark: int) -> None:
    for audio, is_speech in ((_PAUSE, False), (speech, True), (_PAUSE, False)):
        for start in range(0, len(audio), _FRAME_SAMPLES):
            stream.push(audio[start : start + _FRAME_SAMPLES], is_speech)
    stream.flush(mark)


def _ascending(values: list[float] | list[int]) -> bool:
    return all(a <= b for a, b in pairwise(values))


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)
