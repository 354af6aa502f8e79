"""The audio half of a reply: clauses in, frames out, and how much of the text has been heard."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offhook.core.audio import Samples
from offhook.core.errors import BackendError
from offhook.core.observer import ModelRequest
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.media.pcm import fade_in, fade_out
from offhook.media.playout import Playout
from offhook.tts.renderer import Cue, Renderer
from offhook.tts.text.script import Clause

AHEAD = 3.0  # seconds rendered beyond playout: more would only be wasted by a barge-in


class _Job(NamedTuple):
    clause: Clause
    base: int  # where in the agent's text the clause's own offsets count from
    voice: VoiceOptions


class ReplyAudio:
    def __init__(self, sample_rate: int, on_audio: Callable[[], None]) -> None:
        self.playout = Playout(sample_rate)
        self.begun = 0
        """The offset in the agent's text of the end of the last word that has begun to sound."""
        self.heard = 0
        """The same for the last word of which at least half has played."""
        self._sample_rate = sample_rate
        self._on_audio = on_audio
        self._renderer = Renderer(sample_rate)
        self._waiting: asyncio.Queue[_Job | None] = asyncio.Queue()
        self._jobs: list[_Job] = []
        self._cues: deque[Cue] = deque()
        self._passed: list[Cue] = []
        self._word_start = 0.0
        self._end = 0
        self._room = asyncio.Event()
        self._requests: deque[ModelRequest] = deque()  # one for each clause being synthesized
        self.owed = 0
        """Clauses whose audio is not yet whole."""
        self.rest = 0.0
        """Seconds of silence that belong after the audio so far."""

    def add(self, clause: Clause, base: int, voice: VoiceOptions) -> None:
        self._end = base + clause.end
        self.owed += 1
        self._waiting.put_nowait(_Job(clause, base, voice))

    def finish(self) -> None:
        """There will be no more clauses."""
        self._waiting.put_nowait(None)

    async def render(self, synthesizer: Synthesizer) -> None:
        try:
            await self._render(synthesizer)
        except Exception:
            if self._requests:
                self._requests.popleft().end("error")
            raise
        finally:
            while self._requests:
                self._requests.popleft().end("cancelled")

    async def _render(self, synthesizer: Synthesizer) -> None:
        """Synthesize every clause. A change of voice, as at a hand-off, opens a new stream."""
        upcoming = await self._waiting.get()

        async def clauses(voice: VoiceOptions) -> AsyncIterator[str]:
            nonlocal upcoming
            while upcoming and upcoming.voice == voice:
                self._jobs.append(upcoming)
                self._requests.append(ModelRequest("voice", text=upcoming.clause.spoken))
                yield upcoming.clause.spoken
                upcoming = await self._waiting.get()

        while upcoming:
            first, voice = len(self._jobs), upcoming.voice
            live = replace(voice, slack=lambda: self.playout.queued)
            async with aclosing(synthesizer.stream(clauses(voice), live)) as deltas:
                async for delta in deltas:
                    await self._take(delta, self._jobs[first + delta.clause])
            if upcoming and upcoming.voice == voice:
                raise BackendError("the synthesizer stopped before the end of the reply")
        self.playout.add(self._renderer.flush(), whole=True)

    def beep(self) -> None:
        """Two falling tones, for when not even an apology can be spoken."""
        time = np.arange(self._sample_rate // 5, dtype=np.float32) / self._sample_rate
        for pitch in (620, 480):
            tone = (0.15 * np.sin(2 * np.pi * pitch * time)).astype(np.float32)
            self.playout.add(fade_out(fade_in(tone, len(tone) // 20), len(tone) // 20), whole=True)

    @property
    def pending(self) -> bool:
        """Whether a clause has yet to be heard."""
        return self.heard < self._end

    def read(self) -> Samples | None:
        frame = self.playout.read()
        if self.playout.queued < AHEAD:
            self._room.set()
        return frame

    def follow(self, unplayed: float) -> None:
        """Move `begun` and `heard` on to what has played: all that was read but `unplayed`."""
        position = self.playout.position - unplayed
        while self._cues and (cue := self._cues[0]).at < position:
            self.begun, self._word_start = max(self.begun, cue.end), cue.at
            if (cue.at + cue.until) / 2 > position:
                break
            self.heard = max(self.heard, cue.end)
            self._passed.append(self._cues.popleft())

    def middles(self) -> list[tuple[float, int]]:
        return [((cue.at + cue.until) / 2, cue.end) for cue in (*self._passed, *self._cues)]

    def release(self) -> None:
        """Free the audio of a reply that is over, which timers and tools may still refer to."""
        self.playout = Playout(self._sample_rate)
        self._renderer = Renderer(self._sample_rate)

    def rewind(self) -> None:
        """Go back to the start of the word that a pause cut."""
        self.playout.rewind(self._word_start)

    async def _take(self, delta: AudioDelta, job: _Job) -> None:
        if len(delta.audio) and self._requests:
            self._requests[0].answering()
            self.rest = 0.0
        async for audio, cues, last in self._renderer.render(delta, job.clause, self.playout.dry):
            if last or len(delta.audio):  # word times alone leave the playout as it is
                self.playout.add(audio, whole=last)
            self._cues += [cue._replace(end=job.base + cue.end) for cue in cues]
            if last:
                self._end_clause(job)
            self._on_audio()
        while self.playout.queued >= AHEAD:
            self._room.clear()
            await self._room.wait()

    def _end_clause(self, job: _Job) -> None:
        """Whatever the word times said, a clause has been heard once its audio has."""
        if self._requests:
            self._requests.popleft().end("done")
        self.owed, self.rest = self.owed - 1, self._renderer.pause
        last = self._renderer.position - 0.02
        self._cues = deque(Cue(min(at, last), min(to, last), end) for at, to, end in self._cues)
        self._cues.append(Cue(last, last, job.base + job.clause.end))
