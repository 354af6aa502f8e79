"""A streaming recogniser made from one that takes whole clips."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offhook.core.audio import Samples
from offhook.core.capabilities import capabilities_of
from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions, RecogniserStream, Transcript
from offhook.core.transcriber import Transcriber, Transcription
from offhook.stt.cutting import after, best_cut, join, samples

_PRE_ROLL = samples(0.5)  # kept from before speech is confirmed
_TAIL = samples(0.3)  # kept from after it; the rest of a silence is dropped
_FIRST_LOOK, _LOOK_EVERY = samples(1.2), samples(0.5)  # during speech; the pre-roll counts
_SETTLE_AT = samples(9)  # with this much unsettled, the earlier part is transcribed for good
_SHORTEST_PIECE = samples(3)
_SHORTEST_REST = samples(1.5)  # a word or two alone would be misheard
_LONGEST_PIECE = samples(14)
_LONGEST_WORD = samples(0.7)
_BACKLOG_SECONDS = 600
_WIDTH = 4  # bytes a sample


class Utterances:
    """Makes a `Recogniser` of an object with `async transcribe(audio, options) -> Transcription`.

    Each pause transcribes the turn so far, as float32 samples at 16 kHz. One that declares
    `partials` is also asked during speech, and is given each reading as the draft of the next.
    """

    def __init__(self, transcriber: Transcriber) -> None:
        self._transcriber = transcriber
        self.capabilities = replace(capabilities_of(transcriber), partials=True)

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        stream = _Stream(self._transcriber, options)
        try:
            yield stream
        finally:
            await stream.close()


def streaming(engine: Any) -> Any:
    """An `stt` provider may give a `Recogniser`, or a `Transcriber` of whole clips."""
    return engine if hasattr(engine, "open") else Utterances(engine)


class _TurnAudio:
    """The audio of a turn, less its long silences. Positions count from the turn's start."""

    def __init__(self, lead_in: bytes = b"") -> None:
        self.start = 0  # of what is not yet settled
        self.end = 0
        self.speech_end = 0
        self._kept = bytearray()
        self._recent = bytearray(lead_in)  # the last pre-roll of audio, kept or not
        self._skipped = len(lead_in) // _WIDTH  # samples since the last one kept
        self._since_pause = self._skipped

    def append(self, audio: Samples, speech: bool) -> None:
        data = audio.astype(np.float32, copy=False).tobytes()
        if speech:
            self._kept += self._last(self._skipped) + data
            self._skipped = 0
        elif self.speech_end and self.end - self.speech_end < _TAIL and not self._skipped:
            room = _TAIL - (self.end - self.speech_end)
            self._kept += data[: room * _WIDTH]
            self._skipped = max(0, len(audio) - room)
        else:
            self._skipped += len(audio)
        self.end = self.start + len(self._kept) // _WIDTH
        if speech:
            self.speech_end = self.end
        self._since_pause += len(audio)
        self._recent += data
        del self._recent[: -_PRE_ROLL * _WIDTH]

    def pause(self) -> None:
        self._since_pause = 0

    def next_turn(self) -> "_TurnAudio":
        """An empty turn, whose pre-roll has none of the words that this one has answered for."""
        return _TurnAudio(self._last(self._since_pause))

    def clip(self, end: int) -> Samples:
        return np.frombuffer(self._kept[: (end - self.start) * _WIDTH], np.float32)

    def settle(self, length: int) -> None:
        del self._kept[: length * _WIDTH]
        self.start += length

    def _last(self, length: int) -> bytes:
        return bytes(self._recent[-length * _WIDTH :]) if length else b""


@dataclass(frozen=True)
class _Flush:
    mark: int
    end: int
    question: object
    """Two flushes with equal questions have the same answer."""


class _Stream:
    """The reader drives the work, so no transcript waits in a queue while its turn ends."""

    def __init__(self, transcriber: Transcriber, options: RecogniserOptions) -> None:
        self._transcriber = transcriber
        self._options = options
        self._turn = _TurnAudio()
        self._settled = Transcription("")
        self._flush: _Flush | None = None
        self._answer: tuple[object, Transcription] | None = None
        self._run: asyncio.Task[Transcription] | None = None
        self._answering: _Flush | None = None  # what the run is for; None when it settles
        self._looks = capabilities_of(transcriber).partials
        self._look_at = _FIRST_LOOK
        self._looking = False  # the run is for a partial
        self._draft = ""  # the last reading of what is not yet settled
        self._speaking = False
        self._wake = asyncio.Event()
        self._closed = False

    def push(self, audio: Samples, speech: bool) -> None:
        self._turn.append(audio, speech)
        self._speaking = speech
        if self._is_long() or self._look_is_due():
            self._wake.set()

    def flush(self, mark: int) -> None:
        question = self._turn.speech_end, self._options.language, tuple(self._options.hints)
        self._flush = _Flush(mark, self._turn.end, question)
        self._turn.pause()
        self._speaking = False
        self._look_at = max(self._look_at, self._turn.end + _LOOK_EVERY)
        if self._looking or (self._answering and self._answering.question != question):
            self._cancel_run()
        self._wake.set()

    def reset(self) -> None:
        self._turn = self._turn.next_turn()
        self._settled = Transcription("")
        self._flush = self._answer = None
        self._look_at, self._draft = _FIRST_LOOK, ""
        self._cancel_run()

    async def close(self) -> None:
        self._closed = True
        self._wake.set()
        self.reset()
        if self._run:
            await asyncio.gather(self._run, return_exceptions=True)

    async def __aiter__(self) -> AsyncIterator[Transcript]:
        while not self._closed:
            flush, turn = self._flush, self._turn
            if turn.end - turn.start > samples(_BACKLOG_SECONDS):
                raise BackendError(f"the recogniser is over {_BACKLOG_SECONDS} s behind the caller")
            if flush and self._answer and self._answer[0] == flush.question:
                self._flush, result = None, self._answer[1]
                yield Transcript(
                    "final", result.text, result.language, flush.mark, result.alternatives
                )
            elif flush and flush.end - turn.start <= _LONGEST_PIECE:
                await self._find_answer(flush)
            elif flush or self._is_long():
                if await self._settle(flush.end if flush else turn.end):
                    yield _partial(self._with_settled(Transcription(self._draft)))
            elif self._look_is_due():
                if heard := await self._look():
                    yield _partial(heard)
            else:
                self._wake.clear()
                await self._wake.wait()

    def _is_long(self) -> bool:
        return self._speaking and self._turn.end - self._turn.start > _SETTLE_AT

    def _look_is_due(self) -> bool:
        """Not over the agent, where half a word could be taken for an interruption."""
        due = self._speaking and self._turn.end >= self._look_at
        return due and self._looks and not self._options.over_agent

    async def _look(self) -> Transcription | None:
        self._look_at, self._looking = self._turn.end + _LOOK_EVERY, True
        try:
            heard = await self._transcribe(self._turn.clip(self._turn.end), None)
        except Exception:  # the run at the pause will meet the fault, or a fallback
            return None
        finally:
            self._looking = False
        if not (heard and heard.text):
            return None
        self._draft = heard.text
        return self._with_settled(heard)

    async def _find_answer(self, flush: _Flush) -> None:
        if flush.end <= self._turn.start:
            self._answer = flush.question, self._settled
        elif result := await self._transcribe(self._turn.clip(flush.end), flush):
            self._answer, self._draft = (flush.question, self._with_settled(result)), result.text

    async def _settle(self, end: int) -> bool:
        audio = self._turn.clip(min(end, self._turn.start + _LONGEST_PIECE))
        cut = best_cut(audio, _SHORTEST_PIECE, len(audio) - _SHORTEST_REST)
        result = await self._transcribe(audio[:cut], None)
        # Whisper may leave out a sentence that the cut left unfinished: cut before it instead.
        last = samples(result.words[-1].start) if result and result.words else cut
        if _LONGEST_WORD < last < cut - _LONGEST_WORD * 3 // 2:
            cut = best_cut(audio, last + _LONGEST_WORD // 4, last + _LONGEST_WORD)
            result = await self._transcribe(audio[:cut], None)
        if result:
            self._turn.settle(cut)
            self._settled, self._draft = self._with_settled(result), after(result.text, self._draft)
            self._look_at = 0
        return result is not None

    async def _transcribe(self, audio: Samples, flush: _Flush | None) -> Transcription | None:
        """The words of `audio`, or None if they went out of date."""
        turn, options = self._turn, replace(self._options, draft=self._draft, early=self._looking)
        self._answering = flush
        # Ask for word times only where they are sure to work. A service may refuse them, and a
        # user's `transcribe` need take no more than the audio and the options.
        if not (flush or self._looking) and capabilities_of(self._transcriber).word_times:
            transcribing = self._transcriber.transcribe(audio, options, words=True)
        else:
            transcribing = self._transcriber.transcribe(audio, options)
        self._run = run = asyncio.create_task(transcribing)
        await asyncio.wait([run])
        self._run = None
        if run.cancelled() or turn is not self._turn:
            await asyncio.gather(run, return_exceptions=True)
            return None
        return run.result()

    def _with_settled(self, result: Transcription) -> Transcription:
        language = result.language if result.text else self._settled.language or result.language
        text = join((self._settled.text, result.text.strip()), language)
        return replace(result, text=text, language=language)

    def _cancel_run(self) -> None:
        if self._run and not self._run.cancelling():  # a second cancel would cut its clean-up
            self._run.cancel()


def _partial(heard: Transcription) -> Transcript:
    return Transcript("partial", heard.text, heard.language, stable=False)  # the caller goes on
