"""Text to audio through the same stages as a call's reply: as a stream, or as a whole file."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from offhook.core.audio import Samples
from offhook.core.errors import BackendError
from offhook.core.languages import language
from offhook.core.synthesizer import Word
from offhook.http.handlers import Refusal
from offhook.media.files import CONTAINERS, Writer
from offhook.media.joiner import Joiner
from offhook.media.pcm import silence
from offhook.media.resampler import Resampler
from offhook.runtime.reply_audio import PAUSES
from offhook.speech_api import wire
from offhook.speech_api.planning import Forwarded, Local, Plan
from offhook.speech_api.sizes import Allowance
from offhook.speech_api.words import Timestamp, WrittenWords
from offhook.tts.text.script import Clause, Script
from offhook.tts.word_times import PACE

_TEXT_SLICE = 48  # characters, and seconds, that the event loop takes in one go
_AUDIO_SLICE = 2.5
_TOKEN = 0.08  # seconds of audio that count as a token


class NothingToSay(Refusal):
    def __init__(self) -> None:
        super().__init__(400, "input: there is nothing to say in that text", "input")


@dataclass(frozen=True)
class Piece:
    audio: Samples
    rate: int
    words: Sequence[Timestamp] = ()
    """With or before their audio."""
    said: float = 0.0
    """At the end of a clause, how long the text so far takes at the usual pace."""


@dataclass
class Clip:
    file: IO[bytes]
    media_type: str
    size: int = 0
    rate: int | None = None
    """None when another server made it; the seconds and words are then unknown too."""
    seconds: float = 0.0
    words: list[Timestamp] = field(default_factory=list)


def usage(text: str, seconds: float) -> dict[str, Any]:
    read, made = len(text), math.ceil(seconds / _TOKEN)
    return {
        "input_tokens": read,
        "output_tokens": made,
        "total_tokens": read + made,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0},
    }


def speak(plan: Plan, text: str) -> AsyncGenerator[Piece, None]:
    return _convert(plan, text) if isinstance(plan, Forwarded) else _synthesize(plan, text)


async def _convert(plan: Forwarded, text: str) -> AsyncGenerator[Piece, None]:
    """The remote's speech, at the plan's rate."""
    resampler, words = None, list[Timestamp]()
    async with aclosing(plan.remote.decoded(plan.body | {"input": text})) as pieces:
        async for piece in pieces:
            if isinstance(piece, list):
                words += [
                    Timestamp(word=word, start_ms=round(1000 * at), end_ms=round(1000 * until))
                    for word, at, until in piece
                ]
                continue
            audio, rate = piece
            if resampler is None:
                resampler = Resampler(rate, plan.rate or rate)
            elif rate != resampler.rate_in:
                yield Piece(resampler.flush(), resampler.rate_out)
                resampler = Resampler(rate, resampler.rate_out)
            if len(audio := resampler.feed(audio)):
                yield Piece(audio, resampler.rate_out, words)
                words = []
    if resampler is None:
        raise BackendError("the speech service sent no audio")
    if len(audio := resampler.flush()) or words:
        yield Piece(audio, resampler.rate_out, words)


async def _synthesize(plan: Local, text: str) -> AsyncGenerator[Piece, None]:
    """Works only as far ahead as it is read. It ends with a pause, so that clips can be joined."""
    lines: dict[int, Clause] = {}  # asked for and not yet finished
    written = WrittenWords() if plan.words else None
    source = _lines(plan, text, written)
    if (first := await anext(source, None)) is None:
        raise NothingToSay

    async def clauses() -> AsyncIterator[str]:
        lines[index := 0] = first
        yield first.spoken
        async for line in source:
            lines[index := index + 1] = line
            yield line.spoken

    joiner, pause, said, waiting = None, 0.0, 0.0, list[Word]()
    async with aclosing(plan.synthesizer.stream(clauses(), plan.options)) as deltas:
        async for delta in deltas:
            joiner = joiner or Joiner(plan.rate or CONTAINERS[plan.format].nearest_rate(delta.rate))
            line, step = lines[delta.clause], round(_AUDIO_SLICE * delta.rate)
            waiting += delta.words if written else ()
            for start in range(0, len(delta.audio) or 1, step):
                audio = joiner.feed(delta.audio[start : start + step], delta.rate, pause)
                stamps = []
                if written and joiner.origin is not None:
                    stamps, waiting = written.place(line, waiting, joiner.origin), []
                if len(audio) or stamps:
                    yield Piece(audio, joiner.rate, stamps)
                await asyncio.sleep(0)
            if delta.last:
                pause, waiting = PAUSES[lines.pop(delta.clause).pause] / plan.options.speed, []
                said += _usual_seconds(line, plan.options.speed)
                if len(audio := joiner.end_clause()):
                    yield Piece(audio, joiner.rate, said=said)
    unsaid = await anext(source, None)
    if not joiner or lines or unsaid:
        raise BackendError("the synthesizer stopped before the end of the text")
    tail = joiner.flush()
    ending = silence(len(tail) + round(pause * joiner.rate))
    ending[: len(tail)] = tail
    yield Piece(ending, joiner.rate)


def _usual_seconds(line: Clause, speed: float) -> float:
    return (len(line.spoken) * PACE + PAUSES[line.pause]) / speed


async def _lines(plan: Plan, text: str, written: WrittenWords | None) -> AsyncIterator[Clause]:
    script = Script(language(plan.language))
    for start in range(0, len(text), _TEXT_SLICE):
        part, last = text[start : start + _TEXT_SLICE], start + _TEXT_SLICE >= len(text)
        if written:
            written.feed(part, last)
        for line in script.feed(part) + (script.flush() if last else []):
            yield line
        await asyncio.sleep(0)


@asynccontextmanager
async def render(plan: Plan, text: str, most: int) -> AsyncIterator[Clip]:
    """A whole file, of at most `most` bytes."""
    speed = (
        float(plan.body.get("speed") or 1) if isinstance(plan, Forwarded) else plan.options.speed
    )
    seconds = sum([_usual_seconds(line, speed) async for line in _lines(plan, text, None)])
    allowance = Allowance(seconds, most)
    allowance.check_ahead(plan.format, plan.rate)
    with wire.spool() as file:
        clip = Clip(file, CONTAINERS[plan.format].media_type)
        if isinstance(plan, Forwarded) and plan.format != "pcm":
            await _fetch(plan, text, clip, allowance)
        else:
            await _encode(plan, text, clip, allowance)
        clip.size = file.seek(0, 2)
        yield clip


async def _encode(plan: Plan, text: str, clip: Clip, allowance: Allowance) -> None:
    writer: Writer | None = None
    try:
        async with aclosing(speak(plan, text)) as pieces:
            async for piece in pieces:
                if writer is None:
                    writer = await wire.off_loop(Writer, clip.file, plan.format, piece.rate)
                await wire.off_loop(writer.write, piece.audio)
                clip.rate = piece.rate
                clip.seconds += len(piece.audio) / piece.rate
                clip.words += piece.words
                allowance.check(clip.file.tell(), piece.said)
    finally:
        if writer:
            await wire.off_loop(writer.close)


async def _fetch(plan: Forwarded, text: str, clip: Clip, allowance: Allowance) -> None:
    async with plan.remote.audio("audio/speech", plan.body | {"input": text}) as response:
        allowance.check(response.raw.content_length or 0)
        if response.raw.content_type.startswith("audio/"):
            clip.media_type = response.raw.content_type
        async for chunk in plan.remote.chunks(response):
            await wire.off_loop(clip.file.write, chunk)
            allowance.check(clip.file.tell())
