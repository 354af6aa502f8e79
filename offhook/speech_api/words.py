"""Word times of spoken text, put back on the words as they were written."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from typing import TypedDict

from offhook.tts.renderer import Cue
from offhook.tts.text.markup import Markup


class Timestamp(TypedDict):
    word: str
    start_ms: int
    end_ms: int


class WrittenWords:
    """Is fed the same text as the script. "$2,500" is one word, however many say it."""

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
