"""When each word of a clause sounds, for a voice that does not say, or says it late."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from offhook.core.audio import Samples
from offhook.core.synthesizer import Word

PACE = 0.065
"""Seconds a letter, until a voice's own pace is known."""
_AUDIBLE = 0.004
_WIDE = "\u3040-\u30ff\u3400-\u9fff"  # kana and Chinese characters: a syllable each, unspaced
WORD = re.compile(rf"[{_WIDE}][^\w\s]*|[^\s{_WIDE}]+")
_SLOW = re.compile(rf"[{_WIDE}\uac00-\ud7af\d,;:.!?，；：。！？]")


def letters(word: str) -> int:
    """How long a word takes to say, in units of `PACE`."""
    return len(word) + 1 + 2 * len(_SLOW.findall(word))


class Stamp(NamedTuple):
    """A word time as a server gives it, in seconds of the clause's audio."""

    text: str
    at: float
    until: float


class WordTimes:
    """Spreads the words over the sound by their length.

    A time cannot be taken back, so each word is given as late as it can be: by then the clause's
    real length is usually known. Until it is, the words follow the voice's usual `pace`.
    """

    def __init__(self, text: str, pace: float) -> None:
        self.seconds = 0.0
        """Of audio so far."""
        self._text = text
        self._pace = pace
        self._waiting = deque(
            (token.start(), token.end(), letters(token[0])) for token in WORD.finditer(text)
        )
        self._letters = self._letters_left = sum(size for *_, size in self._waiting)
        self._stamped: deque[Word] = deque()
        self._searched = 0
        self._sound: tuple[float, float] | None = None
        self._given = Word(0, 0, 0.0, 0.0)
        self._whole = False

    def add_audio(self, audio: Samples, sample_rate: int) -> None:
        loud = np.flatnonzero(np.abs(audio) > _AUDIBLE)
        if len(loud):
            start = self._sound[0] if self._sound else self.seconds + int(loud[0]) / sample_rate
            self._sound = start, self.seconds + int(loud[-1] + 1) / sample_rate
        self.seconds += len(audio) / sample_rate

    def stamp(self, stamps: Iterable[Stamp]) -> None:
        """Take true times. A word that cannot be found in the text is passed over."""
        for text, at, until in stamps:
            word = re.compile(rf"{re.escape(text.strip())}[^\w\s]*", re.IGNORECASE)
            if text.strip() and (found := word.search(self._text, self._searched)):
                self._searched = found.end()
                self._stamped.append(Word(found.start(), found.end(), at, max(at, until)))

    def finish(self) -> float | None:
        """All the audio is here. Returns its pace, if there is enough to tell."""
        self._whole = True
        if self._sound and self._letters >= 12:
            return (self._sound[1] - self._sound[0]) / self._letters
        return None

    def due(self, horizon: float) -> list[Word]:
        """The words not yet given: those with true times, and those that start by `horizon`."""
        words = []
        while self._stamped:
            if (word := self._stamped.popleft()).start >= self._given.end:
                words.append(word)
                self._given = word
        while self._waiting and self._waiting[0][0] < self._given.end:
            self._letters_left -= self._waiting.popleft()[2]
        while self._waiting and self._sound:
            at = max(self._given.until, self._sound[0])
            if at >= horizon:
                break
            fitted = max(0.0, self._sound[1] - at) / self._letters_left
            start, end, size = self._waiting.popleft()
            self._letters_left -= size
            pace = fitted if self._whole else max(fitted, self._pace)
            self._given = Word(start, end, at, at + size * pace)
            words.append(self._given)
        return words
