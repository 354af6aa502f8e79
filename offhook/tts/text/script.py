"""The text pipeline of one reply: markup filter, then cuts, then verbaliser."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from offhook.core.languages import Language
from offhook.tts.text.boundaries import CLAUSE_MARKS, CLOSERS, SENTENCE_MARKS, UNSPACED, Boundaries
from offhook.tts.text.markup import Markup
from offhook.tts.text.stops import Stop, last_words, stop_after
from offhook.tts.text.verbaliser import Verbaliser

Pause = Literal["none", "clause", "sentence", "paragraph"]

# In characters, for the first clause, the second and the rest: the shortest that may end at a
# clause mark, and the longest. Each clause buys the time to wait for a longer one.
_LENGTHS = ((0, 64), (30, 120), (90, 220))
_PAUSE_MARKS = CLAUSE_MARKS + ":：—–"
_CONTEXT = 120  # how much of the earlier clauses tells how a clause is read: "Your code is:"
_SLICE = 1024  # long text is taken in slices, which keeps the buffers small

_UNSPACED = re.compile(f"[{UNSPACED}]")
_GAP = re.compile(rf"(?<=\S)\s|(?<=[{UNSPACED}])(?=[{UNSPACED}])(?![\u0e30-\u0e3a\u0e45-\u0e4e])")
_FIRST_MARK = re.compile(r"(?<=[^\W\d])[,!?—，、。！？،؟।]")
_IN_A_CODE = re.compile(r"(?:\w\.[a-z]{2,}/|password(?: is|:) )\S*[?!]\Z")
_AFTER_PLAIN_WORDS = re.compile(r"[a-z,] [a-z]{2,}\Z")  # so not within an address or a code
_NUMERIC = re.compile(r"[\d$€£¥₹]")
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Clause:
    """One request to the synthesizer, and where it stands in the agent's text."""

    spoken: str
    end: int
    pause: Pause
    reach: tuple[int, ...] = field(default=(), repr=False)  # `written_end` of each character

    def written_end(self, offset: int) -> int:
        """How far into the agent's text the word ending at `offset` of `spoken` reaches."""
        return self.reach[max(offset - 1, 0)] if offset < len(self.reach) else self.end


class Script:
    """Turns an agent's text, as it arrives, into clauses to say. Pure and synchronous."""

    def __init__(
        self, language: Language, pronunciations: Mapping[str, str] = {}, offset: int = 0
    ) -> None:
        """`offset` is where in the agent's text the first character fed stands."""
        self._language = language
        self._verbaliser = Verbaliser(language, pronunciations)
        self._begin(offset)

    def _begin(self, offset: int) -> None:
        self._markup = Markup(offset)
        self._boundaries = Boundaries(self._language, _PAUSE_MARKS)
        self._text = ""  # plain text not yet in a clause
        self._offsets: list[int] = []  # of each of its characters, in the agent's text
        self._start = 0  # how much plain text came before it
        self._clause_break = 0  # the last clause break that was passed over
        self._count = 0
        self._earlier = ""
        self._clauses: list[Clause] = []

    def feed(self, text: str) -> list[Clause]:
        """The clauses that `text` completes."""
        for start in range(0, len(text), _SLICE):
            self._advance(text[start : start + _SLICE])
        return self._take()

    def stall(self) -> list[Clause]:
        """Release what more text is unlikely to change, because the agent has gone quiet."""
        text = self._text
        if pause := self._closing_pause(text.rstrip().rstrip(CLOSERS)):
            self._release(len(text.rstrip()), pause)
        elif gaps := self._safe_gaps(text):
            at_mark = self._start + gaps[-1] == self._clause_break
            self._release(gaps[-1], "clause" if at_mark else "none")
        return self._take()

    def flush(self) -> list[Clause]:
        """Release everything. Text fed afterwards starts afresh, and its offsets continue."""
        self._advance("", last=True)
        self._cap(self._start + len(self._text))
        at_mark = self._text.rstrip().endswith(tuple(_PAUSE_MARKS))
        self._release(len(self._text), "clause" if at_mark else "sentence")
        clauses = self._take()
        self._begin(self._markup.position)
        return clauses

    def _take(self) -> list[Clause]:
        clauses, self._clauses = self._clauses, []
        return clauses

    def _advance(self, text: str, last: bool = False) -> None:
        plain, offsets = self._markup.feed(text, last)
        # The first clause does not wait to see what follows a mark that a word has closed.
        while not self._count and (mark := _FIRST_MARK.search(self._text[-1:] + plain)):
            length = mark.end() - len(self._text[-1:])
            self._cut(plain[:length], offsets[:length])
            if not (self._count or _IN_A_CODE.search(self._text[-_CONTEXT:])):
                self._cap(self._start + len(self._text))
                pause: Pause = "sentence" if mark[0] in SENTENCE_MARKS else "clause"
                self._release(len(self._text), pause, offsets[length - 1] + 1)
            plain, offsets = plain[length:], offsets[length:]
        self._cut(plain, offsets, last)

    def _cut(self, plain: str, offsets: list[int], last: bool = False) -> None:
        self._text += plain
        self._offsets += offsets
        for at, kind in self._boundaries.feed(plain, last):
            self._cap(at)
            length = at - self._start
            if length <= 0 or (kind == "clause" and self._within_date(length)):
                continue
            if kind != "clause" or length >= self._lengths()[0]:
                self._release(length, kind)
            else:
                self._clause_break = at
        self._cap(self._boundaries.settled)

    def _lengths(self) -> tuple[int, int]:
        shortest, longest = _LENGTHS[min(self._count, len(_LENGTHS) - 1)]
        dense = _UNSPACED.search(self._text, 0, 2)  # each character is a syllable or more
        return (shortest // 3, longest // 3) if dense else (shortest, longest)

    def _within_date(self, length: int) -> bool:
        """ "May 5," is said with its year."""
        words = _WORD.findall(self._text[:length].lower())[-2:]
        return len(words) == 2 and words[0] in self._language.calendar and words[1][0].isdigit()

    def _cap(self, settled: int) -> None:
        """Cut text that runs on to `settled` with no break, where it hurts least."""
        while settled - self._start > (longest := self._lengths()[1]):
            if self._clause_break - self._start >= longest // 5:
                self._release(self._clause_break - self._start, "clause")
                continue
            text = self._text[: longest + 1]
            gaps = [gap.start() for gap in _GAP.finditer(text)]
            safe = [gap for gap in self._safe_gaps(text) if not _NUMERIC.match(text, gap + 1)]
            late = [gap for gap in safe if gap >= longest // 3]
            natural = [gap for gap in late if self._joins(text, gap)]
            plain = [gap for gap in late if _AFTER_PLAIN_WORDS.search(text, 0, gap)]
            self._release((natural or plain or safe or gaps or [longest])[-1], "none")

    def _safe_gaps(self, text: str) -> list[int]:
        gaps = (gap.start() for gap in _GAP.finditer(text))
        return [gap for gap in gaps if self._can_part(text[:gap], text[gap:])]

    def _joins(self, text: str, gap: int) -> bool:
        """Whether a phrase such as "and with" begins at `gap`."""
        joiners = self._language.joiners - self._language.articles
        word, space, _ = text[gap:].lstrip().partition(" ")
        return bool(space) and word in joiners and text[:gap].split()[-1] not in joiners

    def _can_part(self, left: str, right: str) -> bool:
        """Whether the two sides are said the same apart as together."""
        written, following = left.split()[-1], right.lstrip()[:1]
        word = written.lower()
        if written[0].isupper() and written.isalpha() and following.isupper():
            return False  # a name: "Elm Dr.", "Henry VIII"
        if (written.isupper() and written.isalpha()) or written in ("*", "#"):
            return False  # the next word tells how these are read: "NY 10118", "IV fluids"
        if _NUMERIC.search(word[-12:]) and not word.endswith(tuple(_PAUSE_MARKS)):
            return False
        if word.endswith(".") or word in self._verbaliser.leading_words:
            return False
        if word in self._language.calendar and not following.isalpha():
            return False
        return word not in self._language.articles

    def _closing_pause(self, text: str) -> Pause | None:
        """The pause after `text`, if it ends in a mark that is unlikely to be part of a word."""
        body, mark = text[:-1], text[-1:]
        if not mark or mark not in SENTENCE_MARKS + _PAUSE_MARKS:
            return None
        if mark in ".,:–．" and body[-1:].isdigit() and not re.search(r"[.:]\d\d\Z", body):
            return None
        if mark == ".":
            stop = stop_after(body.lstrip(), self._language)
            words = last_words(body)
            plain_word = stop is Stop.NO_NUMBER and (len(words) == 1 or words[-1].islower())
            clock = stop is Stop.CAPITAL and words[-1].lower() in ("a.m", "p.m")
            if not (stop is Stop.ANYTHING or plain_word or clock):
                return None
        return "sentence" if mark in SENTENCE_MARKS else "clause"

    def _release(self, length: int, pause: Pause, end: int = 0) -> None:
        after = self._offsets[length : length + 1] or [end or self._markup.position]
        clause = self._to_clause(self._text[:length], self._offsets[:length] + after, pause)
        self._text, self._offsets = self._text[length:], self._offsets[length:]
        self._start += length
        if clause:
            self._clauses.append(clause)
            self._count += 1

    def _to_clause(self, plain: str, offsets: list[int], pause: Pause) -> Clause | None:
        """`offsets` holds one more than `plain`: where whatever follows begins."""
        # One space between words, and none left before a mark by something that was removed.
        spare = re.finditer(r"^[\s,;:)\]”’»]+|\s+(?=[,.;:!?]+(?:\s|\Z)|\Z)|(?<=\s)\s+", plain)
        dropped = {i for found in spare for i in range(*found.span())}
        kept = [i for i in range(len(plain)) if i not in dropped]
        text = "".join(" " if plain[i].isspace() else plain[i] for i in kept)

        # A word reaches to the next space or word, so it takes its closing marks along.
        reach = [offsets[i + 1] for i in kept]
        for i in reversed(range(len(text) - 1)):
            if text[i] == " ":
                reach[i] = offsets[kept[i]]
            elif text[i + 1] != " " and not text[i + 1].isalnum():
                reach[i] = reach[i + 1]

        spoken, mapped, done = "", [], 0
        rewrites = self._verbaliser.rewrites(text, self._earlier)
        gap = " " if pause in ("none", "clause") else "\n"
        self._earlier = (self._earlier + text + gap)[-_CONTEXT:]
        for start, end, said in rewrites:
            spoken += text[done:start] + said
            mapped += reach[done:start] + [reach[end - 1]] * len(said)
            done = end
        spoken += text[done:]
        if not any(char.isalnum() for char in spoken):
            return None
        return Clause(spoken, offsets[-1], pause, tuple(mapped + reach[done:]))
