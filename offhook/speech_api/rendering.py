"""Text to a stream of audio or a whole file, made as a call's reply is or by the remote service."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import IO, TypedDict

import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import BackendError
from offhook.core.languages import language
from offhook.http.errors import Refusal
from offhook.media.files import CONTAINERS, Writer
from offhook.media.pcm import silence
from offhook.media.resampler import Resampler
from offhook.speech_api import dialogue
from offhook.speech_api.forwarding import Remote
from offhook.speech_api.http_io import off_loop, spool
from offhook.speech_api.planning import Plan
from offhook.tts.renderer import PAUSES, Cue, Renderer
from offhook.tts.text.markup import Markup
from offhook.tts.text.script import Clause, Script
from offhook.tts.word_times import PACE

_SLICE = 48  # characters that the event loop takes in one go
_QUICKEST = 0.7  # the time that a quick voice takes, as a share of the usual
_LOWEST_SAMPLE_RATE = 16_000  # of a voice
_FLAC = 0.3  # the least that FLAC leaves of speech
_ENOUGH = 60.0  # seconds of speech that show a voice's pace


class NothingToSay(Refusal):
    def __init__(self) -> None:
        super().__init__(400, "input: there is nothing to say in that text", "input")


class Timestamp(TypedDict):
    word: str
    start_ms: int
    end_ms: int


class _WrittenWords:
    """Times the words as written: "$2,500" is one, however many say it. Feed it the same text."""

    def __init__(self) -> None:
        self._markup = Markup()
        self._plain = ""  # not yet timed
        self._offsets: list[int] = []
        self._clock = 0  # the end of the last word

    def feed(self, text: str, last: bool = False) -> None:
        plain, offsets = self._markup.feed(text, last)
        self._plain += plain
        self._offsets += offsets

    def timestamps(self, cues: Sequence[Cue]) -> list[Timestamp]:
        stamps = []
        for end, group in groupby(cues, lambda cue: cue.end):
            said = list(group)
            written = self._take(end)
            start = max(self._clock, round(1000 * said[0].at))
            span = max(0, round(1000 * said[-1].until) - start)
            done, total = 0, sum(map(len, written))
            for word in written:  # words that were said as one, like a date, share its time
                at, done = start + span * done // total, done + len(word)
                self._clock = start + span * done // total
                stamps.append(Timestamp(word=word, start_ms=at, end_ms=self._clock))
        return stamps

    def _take(self, end: int) -> list[str]:
        count = bisect_left(self._offsets, end)
        words, self._plain = self._plain[:count].split(), self._plain[count:]
        del self._offsets[:count]
        return [word for word in words if any(map(str.isalnum, word))] or words[-1:]


@dataclass(frozen=True)
class Piece:
    audio: Samples
    sample_rate: int
    words: Sequence[Timestamp] = ()
    """With or before their audio."""
    said: float = 0.0
    """At the end of a clause, how long the text so far takes at the usual pace."""

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.sample_rate


@dataclass
class Clip:
    file: IO[bytes]
    media_type: str
    size: int = 0
    sample_rate: int | None = None
    """None when another server made it; the seconds and words are then unknown too."""
    seconds: float = 0.0
    words: list[Timestamp] = field(default_factory=list)


def speak(plan: Plan, text: str) -> AsyncGenerator[Piece, None]:
    if plan.remote:
        return _convert(plan.remote, plan, text)
    return _take_turns(plan, text) if plan.speakers else _synthesize(plan, text)


async def _take_turns(plan: Plan, text: str) -> AsyncGenerator[Piece, None]:
    """Each speaker's turns in that speaker's voice, all at the first one's sample rate."""
    turns = [(plan.speakers[n - 1], words) for n, words in dialogue.turns(text, plan.speaker)]
    if not all(speaker for speaker, _ in turns):
        raise Refusal(400, "voice_2: name the voice of [S2], which has no default here", "voice_2")
    sample_rate, seconds, said = plan.sample_rate, 0.0, 0.0
    for speaker, words in turns:
        assert speaker
        start, earlier = round(1000 * seconds), said
        with suppress(NothingToSay):
            async with aclosing(
                _synthesize(replace(speaker, sample_rate=sample_rate), words)
            ) as own:
                async for piece in own:
                    sample_rate, seconds = piece.sample_rate, seconds + piece.seconds
                    said = earlier + piece.said if piece.said else said
                    for word in piece.words:
                        word["start_ms"] += start
                        word["end_ms"] += start
                    yield replace(piece, said=piece.said and said)
    if not seconds:
        raise NothingToSay


async def _convert(remote: Remote, plan: Plan, text: str) -> AsyncGenerator[Piece, None]:
    """The remote's speech, at the plan's sample rate."""
    resampler, words = None, list[Timestamp]()
    async with aclosing(remote.speech.audio(plan.body | {"input": text})) as pieces:
        async for piece in pieces:
            if isinstance(piece, list):
                words += [
                    Timestamp(word=word, start_ms=round(1000 * at), end_ms=round(1000 * until))
                    for word, at, until in piece
                ]
                continue
            audio, sample_rate = piece
            resampler = resampler or Resampler(sample_rate, plan.sample_rate or sample_rate)
            tail = resampler.change_input(sample_rate)
            if len(audio := np.concatenate([tail, resampler.feed(audio)])):
                yield Piece(audio, resampler.sample_rate_out, words)
                words = []
    if resampler is None:
        raise BackendError("the speech service sent no audio")
    if len(audio := resampler.flush()) or words:
        yield Piece(audio, resampler.sample_rate_out, words)


async def _synthesize(plan: Plan, text: str) -> AsyncGenerator[Piece, None]:
    """Works only as far ahead as it is read. It ends with a pause, so that clips can be joined."""
    written = _WrittenWords() if plan.request.word_timestamps else None
    source = _clauses(plan, text, written)
    if (first := await anext(source, None)) is None:
        raise NothingToSay
    unfinished = {0: first}

    async def spoken() -> AsyncIterator[str]:
        yield first.spoken
        index = 0
        async for clause in source:
            unfinished[index := index + 1] = clause
            yield clause.spoken

    renderer, said, container = None, 0.0, CONTAINERS[plan.request.format]
    async with aclosing(plan.synthesizer.stream(spoken(), plan.options)) as deltas:
        async for delta in deltas:
            if renderer is None:
                sample_rate = plan.sample_rate or container.nearest_sample_rate(delta.rate)
                renderer = Renderer(sample_rate, plan.speed)
            async with aclosing(renderer.render(delta, unfinished[delta.clause])) as parts:
                async for audio, cues, last in parts:
                    words = written.timestamps(cues) if written else []
                    if last:
                        said += _usual_seconds(unfinished.pop(delta.clause), plan)
                    if len(audio) or words:
                        yield Piece(audio, sample_rate, words, said if last else 0.0)
            await asyncio.sleep(0)
    if not renderer or unfinished or await anext(source, None) is not None:
        raise BackendError("the synthesizer stopped before the end of the text")
    pause = silence(round(renderer.pause * sample_rate))
    yield Piece(np.concatenate([renderer.flush(), pause]), sample_rate)


def _usual_seconds(clause: Clause, plan: Plan) -> float:
    return (len(clause.spoken) * PACE + PAUSES[clause.pause]) / plan.speed


async def _clauses(
    plan: Plan, text: str, written: _WrittenWords | None = None
) -> AsyncIterator[Clause]:
    script = Script(language(plan.language))
    for start in range(0, len(text), _SLICE):
        part, last = text[start : start + _SLICE], start + _SLICE >= len(text)
        if written:
            written.feed(part, last)
        for clause in script.feed(part) + (script.flush() if last else []):
            yield clause
        await asyncio.sleep(0)


@asynccontextmanager
async def make_clip(plan: Plan, text: str, most: int) -> AsyncIterator[Clip]:
    """A file of at most `most` bytes. A larger one is refused before the work is done."""
    container = CONTAINERS[format := plan.request.format]
    usual = sum([_usual_seconds(clause, plan) async for clause in _clauses(plan, text)])
    raw = 2 * (plan.sample_rate or _LOWEST_SAMPLE_RATE) * (_FLAC if format == "flac" else 1)
    _check_size(_QUICKEST * usual * (container.bit_rate / 8 or raw), most)  # no voice could fit
    with spool() as file:
        clip = Clip(file, container.media_type)
        if plan.remote and format != "pcm":
            async with plan.remote.audio(plan.body | {"input": text}) as response:
                _check_size(response.raw.content_length or 0, most)
                if response.raw.content_type.startswith("audio/"):
                    clip.media_type = response.raw.content_type
                async for chunk in plan.remote.chunks(response):
                    await off_loop(file.write, chunk)
                    _check_size(file.tell(), most)
        else:
            await _encode(plan, text, clip, most, usual)
        clip.size = file.seek(0, 2)
        file.seek(0)
        yield clip


async def _encode(plan: Plan, text: str, clip: Clip, most: int, usual: float) -> None:
    """`usual` is how long the whole text takes at the usual pace."""
    writer: Writer | None = None
    try:
        async with aclosing(speak(plan, text)) as pieces:
            async for piece in pieces:
                clip.sample_rate, format = piece.sample_rate, plan.request.format
                writer = writer or await off_loop(Writer, clip.file, format, clip.sample_rate)
                await off_loop(writer.write, piece.audio)
                clip.seconds += piece.seconds
                clip.words += piece.words
                share = piece.said / usual if piece.said >= _ENOUGH else 1
                _check_size(clip.file.tell() / share, most)
    finally:
        if writer:
            await off_loop(writer.close)


def _check_size(size: float, most: int) -> None:
    if size > most:
        message = f"a whole clip may have at most {most:,} bytes, and this one would have more"
        raise Refusal(413, f"{message}; stream it, shorten it or ask for mp3", "input")
