"""A synthesizer made from a function that speaks one clause."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from offhook.core.audio import Samples
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError
from offhook.core.synthesizer import AudioDelta, ReusableClause, VoiceOptions
from offhook.media.pcm import EMPTY
from offhook.tts.phrases import Phrases
from offhook.tts.word_times import PACE, Stamp, WordTimes

Piece = tuple[Samples, int] | list[Stamp]
"""Samples with their sample rate, or word times."""
Speak = Callable[[str, VoiceOptions], AsyncGenerator[Piece, None]]

_BUFFER = 30.0  # seconds of one clause that may wait for the reader
_LONGEST_DELTA = 0.5
_TICK = 0.1  # seconds between looks at the playout while audio is awaited
_FASTEST = 40  # characters a second: audio that is shorter has been cut off
_MAX_PACES = 64


class ClauseVoice:
    """Works one clause ahead of the one being read, and estimates missing word times.

    With `overlap`, the next clause starts as soon as this one has made a sound, so that it never
    competes for a reply's first audio. Without, it starts when this one is complete.
    """

    capabilities = Capabilities(word_times=True)

    def __init__(self, speak: Speak, name: str, *, overlap: bool = True) -> None:
        self.on_request: Callable[[str], None] = lambda text: None
        """Told of each clause that is really asked for, and not found among the kept phrases."""
        self._speak = speak
        self._name = name
        self._overlap = overlap
        self._phrases = Phrases()
        self._paces: dict[tuple[str | None, str | None], float] = {}

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        async def start(before: _Clause | None) -> _Clause | None:
            if (text := await anext(clauses, None)) is None:
                return None
            if before:
                await (before.begun if self._overlap else before.ended).wait()
            pace = self._paces.get((options.voice, options.language), PACE) / options.speed
            clause = _Clause(text, pace)
            tasks.add(task := asyncio.create_task(self._fetch(clause, before, options)))
            task.add_done_callback(tasks.discard)
            return clause

        tasks: set[asyncio.Task[None]] = set()
        upcoming = None
        try:
            clause, index = await start(None), 0
            while clause:
                upcoming = asyncio.create_task(start(clause))
                async with aclosing(clause.deltas(index, options.slack)) as deltas:
                    async for delta in deltas:
                        yield delta
                clause, index = await upcoming, index + 1
        finally:
            running = [*tasks, *([upcoming] if upcoming else [])]
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _fetch(
        self, clause: "_Clause", before: "_Clause | None", options: VoiceOptions
    ) -> None:
        try:
            began = time.monotonic()
            try:
                await self._fill(clause, options)
            except BackendError:
                # The server may take one request at a time. So ask again if this one spent most
                # of its life behind the clause before.
                halfway = (began + time.monotonic()) / 2
                if not before or before.ended_at < halfway or clause.times.seconds:
                    raise
                await before.ended.wait()
                await self._fill(clause, options)
        except Exception as error:
            clause.fail(error)
            return
        if pace := clause.times.finish():
            key, pace = (options.voice, options.language), pace * options.speed
            self._paces[key] = (self._paces.pop(key, pace) + pace) / 2
            if len(self._paces) > _MAX_PACES:
                del self._paces[next(iter(self._paces))]
        clause.end()

    async def _request(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        self.on_request(text)
        async with aclosing(self._speak(text, options)) as pieces:
            async for piece in pieces:
                yield piece

    async def _fill(self, clause: "_Clause", options: VoiceOptions) -> None:
        text = clause.text.strip()
        if not text:
            return
        longest = 120 + len(text) / options.speed
        pieces = self._request(text, options)
        if options.reusable or isinstance(clause.text, ReusableClause):
            key, least = (text, replace(options, slack=None)), len(text) / _FASTEST / options.speed
            pieces = self._phrases.say(key, pieces, lambda: clause.times.seconds >= least)
        async with aclosing(pieces):
            async for piece in pieces:
                await clause.add(piece)
                if clause.times.seconds > longest:
                    raise BackendError(f"{self._name} made over {longest:.0f} s of one clause")
        if not clause.times.seconds and any(character.isalnum() for character in text):
            raise BackendError(f"{self._name} sent no audio")


class _Clause:
    """The audio of one clause, between its arrival and its reader."""

    def __init__(self, text: str, pace: float) -> None:
        self.text = text
        self.times = WordTimes(text, pace)
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        self.ended_at = math.inf
        self._error: Exception | None = None
        self._audio: deque[tuple[Samples, int]] = deque()
        self._read = 0.0  # seconds
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    async def add(self, piece: Piece) -> None:
        if isinstance(piece, list):
            self.times.stamp(piece)
            return
        audio, sample_rate = piece
        self.times.add_audio(audio, sample_rate)
        step = round(_LONGEST_DELTA * sample_rate)
        for start in range(0, len(audio), step):
            self._audio.append((audio[start : start + step], sample_rate))
            self.begun.set()
            self._arrived.set()
        while self.times.seconds - self._read > _BUFFER:
            self._taken.clear()
            await self._taken.wait()

    def end(self) -> None:
        self.begun.set()
        self.ended.set()
        self.ended_at = time.monotonic()
        self._arrived.set()

    def fail(self, error: Exception) -> None:
        """The reader gets the audio that came, then the error. No later clause starts."""
        self._error = error
        self._arrived.set()

    async def deltas(
        self, index: int, slack: Callable[[], float] | None
    ) -> AsyncGenerator[AudioDelta, None]:
        sample_rate = 24_000
        while self._audio or not (self.ended.is_set() or self._error):
            audio = EMPTY
            if self._audio:
                audio, sample_rate = self._audio.popleft()
            else:
                self._arrived.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK if slack and self._read else None):
                        await self._arrived.wait()
            playing = self._read - slack() if slack else -math.inf
            self._read += len(audio) / sample_rate
            self._taken.set()
            soon = self._read if self.ended.is_set() else min(self._read, playing + 2 * _TICK)
            words = self.times.due(soon) if self._read else []  # no sample rate is known yet
            if words or len(audio):
                yield AudioDelta(audio, sample_rate, index, words)
        if self._error:
            if words := self.times.due(self._read):
                yield AudioDelta(EMPTY, sample_rate, index, words)
            raise self._error
        yield AudioDelta(EMPTY, sample_rate, index, self.times.due(math.inf), last=True)
