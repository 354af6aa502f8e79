"""The audio half of a reply: clauses go to the synthesizer, and frames come out."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.errors import BackendError
from offhook.core.observer import ModelRequest
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.media.pcm import fade_in, fade_out
from offhook.media.playout import Playout
from offhook.runtime.voiced import VoicedPart
from offhook.tts.renderer import PAUSES, Cue, Renderer
from offhook.tts.text.script import Clause

AHEAD = 3.0  # seconds rendered beyond playout: more would only be wasted by a barge-in


class _Job(NamedTuple):
    clause: Clause
    voice: VoiceOptions


class ReplyAudio:
    def __init__(self, sample_rate: int, cues: list[Cue], on_audio: Callable[[], None]) -> None:
        self.playout = Playout(sample_rate)
        self.unfinished = 0
        """Clauses whose audio is not yet whole."""
        self.pause = 0.0
        """Seconds of silence that belong after the audio so far."""
        self._sample_rate = sample_rate
        self._cues = cues
        self._clause_cue = 0  # the index of the present clause's first
        self._on_audio = on_audio
        self._renderer = Renderer(sample_rate)
        self._waiting: asyncio.Queue[_Job | VoicedPart | None] = asyncio.Queue()
        self._room = asyncio.Event()
        self._requests: deque[ModelRequest] = deque()  # one for each clause being synthesized

    def add(self, clause: Clause, voice: VoiceOptions) -> None:
        self.unfinished += 1
        self._waiting.put_nowait(_Job(clause, voice))

    def add_voiced(self, part: VoicedPart) -> None:
        self.unfinished += 1
        self._waiting.put_nowait(part)

    def finish(self) -> None:
        """There will be no more clauses."""
        self._waiting.put_nowait(None)

    async def render(self, synthesizer: Synthesizer) -> None:
        """Synthesize every clause. Cancelling this closes the synthesizer's stream."""
        try:
            upcoming = await self._waiting.get()
            while upcoming:
                if isinstance(upcoming, VoicedPart):
                    await self._render_voiced(upcoming)
                    upcoming = await self._waiting.get()
                else:
                    upcoming = await self._render_voice(synthesizer, upcoming)
            self.playout.add(self._renderer.flush(), whole=True)
        except Exception:
            if self._requests:
                self._requests.popleft().end("error")
            raise
        finally:
            while self._requests:
                self._requests.popleft().end("cancelled")

    async def _render_voice(
        self, synthesizer: Synthesizer, first: _Job
    ) -> _Job | VoicedPart | None:
        """One stream, until the voice changes, as at a hand-off. Returns the next clause."""
        jobs: list[_Job] = []
        upcoming: _Job | VoicedPart | None = first

        async def clauses() -> AsyncIterator[str]:
            nonlocal upcoming
            while isinstance(upcoming, _Job) and upcoming.voice == first.voice:
                jobs.append(upcoming)
                self._requests.append(ModelRequest("voice", text=upcoming.clause.spoken))
                yield upcoming.clause.spoken
                upcoming = await self._waiting.get()

        options = replace(first.voice, slack=lambda: self.playout.queued)
        async with aclosing(synthesizer.stream(clauses(), options)) as deltas:
            async for delta in deltas:
                await self._take(delta, jobs[delta.clause])
        if isinstance(upcoming, _Job) and upcoming.voice == first.voice:
            raise BackendError("the synthesizer stopped before the end of the reply")
        return upcoming

    async def _render_voiced(self, part: VoicedPart) -> None:
        renderer, sound, piece = self._renderer, None, await part.pieces.get()
        while True:
            pause, before = max(0.0, renderer.pause - self.playout.dry), renderer.position
            if piece and len(piece[0]):
                self.playout.add(renderer.feed(*piece, pause))
                self.pause = 0.0
            if renderer.origin is not None:
                sound = before + pause if sound is None else sound
                cues = part.cues(renderer.origin, sound, self.playout.position)
                self._cues[self._clause_cue :] = cues
            if piece is None:
                break
            await self._wait_for_room()
            piece = await part.pieces.get()
        renderer.pause = PAUSES["sentence"]
        self.playout.add(renderer.end_clause(), whole=True)
        self._end_clause(part.end)
        self._on_audio()

    def beep(self) -> None:
        """Two falling tones, for when not even an apology can be spoken."""
        time = np.arange(self._sample_rate // 5, dtype=np.float32) / self._sample_rate
        for pitch in (620, 480):
            tone = (0.15 * np.sin(2 * np.pi * pitch * time)).astype(np.float32)
            self.playout.add(fade_out(fade_in(tone, len(tone) // 20), len(tone) // 20), whole=True)

    def read(self) -> Samples | None:
        frame = self.playout.read()
        if self.playout.queued < AHEAD:
            self._room.set()
        return frame

    def release(self) -> None:
        """Free the audio of a reply that is over, which timers and tools may still refer to."""
        self.playout = Playout(self._sample_rate)
        self._renderer = Renderer(self._sample_rate)

    async def _take(self, delta: AudioDelta, job: _Job) -> None:
        if len(delta.audio) and self._requests:
            self._requests[0].answering()
            self.pause = 0.0
        async for audio, cues, last in self._renderer.render(delta, job.clause, self.playout.dry):
            if last or len(delta.audio):  # word times alone leave the playout as it is
                self.playout.add(audio, whole=last)
            self._cues += cues
            if last:
                if self._requests:
                    self._requests.popleft().end("done")
                self._end_clause(job.clause.end)
            self._on_audio()
        await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        self._on_audio()
        while self.playout.queued >= AHEAD:
            self._room.clear()
            await self._room.wait()

    def _end_clause(self, end: int) -> None:
        """Whatever the word times said, a clause has been heard once its audio has."""
        self.unfinished, self.pause = self.unfinished - 1, self._renderer.pause
        last, first = self._renderer.position - FRAME_SECONDS, self._clause_cue
        cues = [*self._cues[first:], Cue(last, last, end)]
        self._cues[first:] = [Cue(min(at, last), min(until, last), end) for at, until, end in cues]
        self._clause_cue = len(self._cues)
