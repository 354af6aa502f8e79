"""A call's transcripts from a service that reports segments of speech whenever it chooses.

It never says which flush it answers, nor that a sound held no words. So results are placed by
their times, and a flush that nothing covers is answered after a wait.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions, Transcript
from offhook.core.transcriber import TimedWord
from offhook.stt.cutting import after, join

GRACE = 0.7  # seconds after which interim words will do
PATIENCE = 1.5  # and after which speech with no words was a noise
_SURELY_WORDS = 2.0  # seconds of speech for which a silent service is at fault
_NOISE = 0.5  # seconds of each wordless turn that do not count towards that
_FORGET = 2.0  # seconds of silence after which no segment is still open
_HANGOVER = 0.35  # by which a last word may end before voice activity does


@dataclass(frozen=True)
class Segment:
    text: str
    end: float = 0.0
    """Zero if the service gives no times."""
    words: Sequence[TimedWord] = ()
    origin: float = 0.0
    """The second of the call at which its times start."""


class Segments:
    def __init__(self, options: RecogniserOptions, timeout: float = 5.0) -> None:
        self.position = self.speech_end = 0.0
        self._options, self._timeout = options, timeout
        self._unheard = 0.0  # seconds of speech since the last result
        self._speaking = False
        self._turn_start = self._paused_at = 0.0  # the ends of the last turn and the last phrase
        self._settled = self._reached = 0.0  # how far final results, and any, reach
        self._finals: list[str] = []
        self._interim = self._spent = ""  # spent: of a segment that the last turn ended in
        self._likely = self._ended = False
        self._flush: tuple[int, float] | None = None  # its mark, and when it came
        self._answered: tuple[int, str] | None = None
        self._error: BackendError | None = None
        self._changed = asyncio.Event()

    @property
    def in_turn(self) -> bool:
        return self.speech_end > self._turn_start

    def push(self, seconds: float, speech: bool) -> None:
        self.position += seconds
        if self.position > self.speech_end + _FORGET + seconds:
            self._spent = ""
        if speech:
            self._unheard += seconds
            self._paused_at = self._paused_at if self._speaking else self.speech_end
            self.speech_end, self._answered = self.position, None
        self._speaking = speech

    def flush(self, mark: int) -> None:
        self._flush = mark, asyncio.get_running_loop().time()
        self._changed.set()

    def reset(self) -> None:
        self._turn_start, self._spent = self.speech_end, join([self._spent, self._interim], None)
        self._finals, self._interim, self._likely, self._ended = [], "", False, False
        self._flush = self._answered = None
        self._unheard = max(0.0, self._unheard - _NOISE)

    def take(self, segment: Segment, kind: str) -> None:
        """`kind` is "interim", "final", or "likely" for an interim that is expected to stand."""
        text, end = self._fresh(segment), segment.origin + segment.end
        self._unheard = 0.0
        if kind == "final":
            self._spent = ""
        if not segment.end:  # so it is taken to cover all that came before it
            end = self.position - _HANGOVER * 2 * self._speaking
        self._reached, self._likely = max(self._reached, end), kind == "likely"
        if kind == "final":
            self._settled, self._interim = max(self._settled, end), ""
            self._finals += [text] if text else []
        elif kind == "interim" or not self._interim.endswith(text):  # it may repeat only the end
            self._interim = text
        self._changed.set()

    def end_turn(self) -> None:
        self._ended = bool(self._finals)
        self._changed.set()

    def fail(self, error: BackendError) -> None:
        self._error = self._error or error
        self._changed.set()

    async def transcripts(self) -> AsyncIterator[Transcript]:
        told, loop = ("", False), asyncio.get_running_loop()
        while not self._error:
            language, due = self._options.language, self._due()
            text = join([*self._finals, self._interim], language)
            if self._flush and due is not None and loop.time() >= due:
                if self._mute:
                    raise BackendError(f"the recogniser gave no words within {self._timeout:g} s")
                self._answered, self._flush, told = (self._flush[0], text), None, (text, False)
                yield Transcript("final", text, language, self._answered[0])
            elif self._answered and len(text.split()) > len(self._answered[1].split()):
                self._answered, told = (self._answered[0], text), (text, False)  # late, not lost
                yield Transcript("final", text, language, self._answered[0])
            elif self._ended:
                self._ended = False
                yield Transcript("end_of_turn", text, language)
            elif told != (told := (text, self._likely)) and text:
                yield Transcript("partial", text, language, stable=self._likely or None)
            else:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._changed.wait()
        raise self._error

    @property
    def _mute(self) -> bool:
        nothing = self.in_turn and not (self._finals or self._interim)
        return nothing and self._unheard >= _SURELY_WORDS

    def _due(self) -> float | None:
        """When the waiting flush is to be answered."""
        if not self._flush:
            return None
        covered = max(self._paused_at, self.speech_end - _HANGOVER)
        if not self.in_turn or (self._settled > covered and not self._interim):
            return 0.0
        if self._mute:
            return self._flush[1] + self._timeout
        return self._flush[1] + (GRACE if self._reached > self._paused_at else PATIENCE)

    def _fresh(self, segment: Segment) -> str:
        """Its words, less those of a turn that is over."""
        since = self._turn_start - segment.origin
        if not segment.words:
            return "" if 0 < segment.end <= since else after(self._spent, segment.text)
        old = sum((word.start + word.end) / 2 <= since for word in segment.words)
        if not old:
            return segment.text
        return join((word.text for word in segment.words[old:]), self._options.language)
