"""Finds where sentences, clauses and lines end in a stream of text.

Every rule looks a bounded distance each way and waits for what it cannot see yet. So the time is
linear, and the breaks do not depend on how the text was chunked.
"""

import re
from typing import NamedTuple

from offhook.core.languages import Language
from offhook.tts.text.layout import BULLETS, LINE_END, Kind, line_break
from offhook.tts.text.stops import NEXT_WORD, Stop, last_words, opens_sentence, stop_after
from offhook.tts.text.window import Window

SENTENCE_MARKS = ".!?…。！？｡．।॥؟۔։።፧။។‼⁇⁈⁉"
CLAUSE_MARKS = ",;，；،؛、"
CLOSERS = "\"'”’»›)]}）］】」』》〉〕*_`"
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # scripts without spaces

_PAIRS = dict(zip("\"'“‘„«([（【「『《", "\"'”’“»)]）】」』》", strict=True))
_EITHER_SIDE = frozenset("\"'*_`")  # marks that open as well as close
_REACH = 300  # a quotation or bracket that stays open longer holds no sentence together
_MARKER_LENGTH = 8

_SPACE = re.compile(r"\s{0,40}")
_LEAD = re.compile(r"[\"'“‘«„*_`]{0,8}")
_CITATIONS = re.compile(r"[\[\]\d]{0,20}")
_NOT_MARKS = re.compile(rf"[{re.escape(CLOSERS)} “\[\d]")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_MARKER = re.compile(r"(?:^|(?<=[\s•⁃(*]))(\d{1,3}|[a-zA-Z]|[ivx]{2,4}|[IVX]{2,4})\Z")
_INSIDE = {
    closer: re.compile(rf"(?:[^{re.escape(opener + closer)}\n]|{skip}\n(?!\n)){{0,{_REACH}}}")
    for opener, closer in _PAIRS.items()
    for skip in [r"(?<=\w)['’]\w|" if closer in "'’" else ""]
}


class Break(NamedTuple):
    at: int
    kind: Kind


class Boundaries:
    """Reports breaks as offsets into all the text fed, each as soon as it is certain.

    With no `clause_marks`, a quotation or bracket keeps the sentences inside it together.
    """

    def __init__(self, language: Language, clause_marks: str = "") -> None:
        self._language = language
        self._clause_marks = clause_marks
        marks = SENTENCE_MARKS + CLAUSE_MARKS + clause_marks
        events = marks + BULLETS + "".join([*_PAIRS, *_PAIRS.values()]) + "\n" + LINE_END
        self._events = re.compile(f"[{re.escape(events)}]")
        self._marks = re.compile(f"[{re.escape(marks + CLOSERS)}]{{0,32}}")
        self._window = Window()
        self._sentence = self._line = 0  # where each began
        self._open: list[str] = []  # the closers that are due
        self._next_item = ""  # the marker that would continue a list on this line
        self._spaced_dots = False  # this writer spaces ellipses, so ". " may begin one
        self._breaks: list[Break] = []

    @property
    def settled(self) -> int:
        """No break before this offset is still to come."""
        return self._window.position - _MARKER_LENGTH

    def feed(self, text: str, last: bool = False) -> list[Break]:
        self._window.scan(text, last, self._step)
        breaks, self._breaks = self._breaks, []
        return breaks

    def _step(self, _: int) -> int:
        """Act on the next mark and return where to go on. State changes only once decided."""
        if not self._window.seek(self._events):
            return self._window.end
        at = self._window.position
        char = self._window.at(at)
        if char in ("\n", LINE_END):
            if kind := line_break(self._window, self._line, self._sentence, self._language):
                self._cut(at, kind)
            self._line, self._next_item = at + 1, ""
        elif char in BULLETS:
            if not self._window.at(at - 1).strip():
                self._cut(at, "sentence")
        elif char in ".)" and (end := self._list_marker(at)):
            return end
        elif char in SENTENCE_MARKS + CLAUSE_MARKS + self._clause_marks:
            return self._punctuation(at)
        else:
            self._pair(at, char)
        return at + 1

    def _cut(self, at: int, kind: Kind) -> None:
        self._breaks.append(Break(at, kind))
        if kind != "clause":
            self._sentence, self._open = at, []

    def _pair(self, at: int, char: str) -> None:
        before = self._window.at(at - 1)
        if self._open[-1:] == [char]:
            if char not in "'’" or not self._window.at(at + 1).isalnum():
                self._open.pop()
        elif char in _PAIRS:
            if char in "\"'" and before.isalnum() and not _UNSPACED.match(before):
                return  # an apostrophe, or inches
            if char in "'‘":
                word = self._word(at + 1).rstrip(".")
                if not word[:1].isalpha() or word.lower() in self._language.elisions:
                    return
            self._open = [*self._open[-3:], _PAIRS[char]]

    def _word(self, at: int) -> str:
        return self._window.run(NEXT_WORD, at)

    def _list_marker(self, at: int) -> int | None:
        """The end of the "1.", "b)" or "2.)" whose mark is at `at`, if it numbers an item."""
        window = self._window
        before = window.behind(self._sentence)
        found = _MARKER.search(before, max(0, len(before) - 4))
        if not found or (self._open and before[: found.start()].strip() != "("):
            return None
        label, lead = found[1], before[: found.start()].rstrip()
        start = at - len(label)
        end = at + 2 if window.has(".)", at) else at + 1
        if not (window.at(end).isspace() or window.at(end) == "*"):
            return None
        expected = label in ("1", "a", self._next_item)
        if not lead.strip(f" \t\r\n{LINE_END}{BULLETS}#*-("):
            starts_line = "\n" in before or self._sentence <= self._line
            if not (expected or starts_line or lead or window.at(at) == ")"):
                return None
        else:
            words = last_words(lead)
            bound = words[-1].lower() in self._language.joiners | self._language.labels
            if bound or not (label == self._next_item or (expected and lead.endswith(":"))):
                return None
            if not window.at(end + len(window.run(_SPACE, end))).islower():
                self._cut(start, "sentence")
        self._open = []
        if label.isdigit():
            self._next_item = str(int(label) + 1)
        elif len(label) == 1 and (label.islower() or window.at(at) == ")"):
            self._next_item = chr(ord(label) + 1)
        return end

    def _punctuation(self, at: int) -> int:
        window = self._window
        run = window.run(self._marks, at)
        while run[-1] in _EITHER_SIDE.difference(self._open) and window.at(at + len(run)).isalnum():
            run = run[:-1]  # it opens what follows
        spaced = run == "." and self._spaced_dots_follow(at)
        while spaced and len(run) < 16 and window.has(" .", at + len(run)):
            run += " " + window.run(self._marks, at + len(run) + 1)
        if run == "." and window.at(at + 1) == "[":  # a citation belongs to its sentence
            run += window.run(_CITATIONS, at + 1)
            run = run if run[-1] == "]" else "."
        still_open = self._open.copy()
        if still_open[-1:] in (["»"], ["“"]):  # French and German closing quotes
            closer = " »" if still_open[-1] == "»" else "“"
            run += closer if window.has(closer, at + len(run)) else ""
        for char in run:
            if still_open[-1:] == [char]:
                still_open.pop()
        end = at + len(run)
        kind = self._judge(at, run)
        if kind == "sentence" and run.startswith(". . . .") and window.at(at - 1).isalnum():
            if run[-1] == "." and window.text(end, end + 2).strip():
                end = at + 1  # the ellipsis opens the next sentence
        elif kind == "sentence" and still_open and self._closes_soon(end, still_open[-1]):
            kind = None
        if kind == "sentence" and window.at(end) in ("\n", "\r"):
            kind = "paragraph"
        self._open = still_open
        self._spaced_dots |= run.startswith(". .")
        if kind and (kind != "clause" or self._clause_marks):
            self._cut(end, kind)
        return at + len(run)

    def _spaced_dots_follow(self, at: int) -> bool:
        """Looking past ". " would delay every sentence, so it takes a reason."""
        reason = self._spaced_dots or self._open or not self._window.at(at - 1).strip()
        return bool(reason) and self._window.has(" .", at + 1)

    def _closes_soon(self, at: int, closer: str) -> bool:
        if self._clause_marks and closer != "》":
            return False
        end = at + len(self._window.run(_INSIDE[closer], at))
        if self._window.at(end) != closer:
            return False
        if closer in "'’":
            self._window.at(end + 1)  # it could still prove an apostrophe
        return closer not in "\"'" or not self._window.at(end - 1).isspace()

    def _judge(self, at: int, run: str) -> Kind | None:
        window, language = self._window, self._language
        end = at + len(run)
        before, after = window.at(at - 1), window.at(end)
        marks = re.sub(_NOT_MARKS, "", run)
        mark, closed = marks[-1], run[-1] not in marks
        if len(run) == 1 and before.isdigit() and after.isdigit() and mark in ".,:．،–-":
            return None
        if mark == ";" and "\u0370" <= before <= "\u03ff":
            mark = "?"  # as Greek writes it
        apart = not after.strip() or bool(_UNSPACED.match(after) and not before.isascii())
        if mark not in SENTENCE_MARKS:
            if mark == "–" and before.strip():
                return None  # a range
            return "clause" if apart or not mark.isascii() else None
        if before in ("[", "(") and closed:
            return None  # "[...]", "(!)"
        if not mark.isascii() and mark != "…":
            quoted = closed and (after == "と" or window.has("って", end))
            return None if quoted else "sentence"
        sentence = window.behind(self._sentence).lstrip()
        if not apart and mark != "…":
            return "sentence" if self._lacks_space(sentence, run, end) else None
        ellipsis = mark == "…" or marks.endswith("..")
        stop = stop_after(sentence, language) if marks == "." == run[0] else Stop.ANYTHING
        uncapitalised = sentence[:1].islower() and sentence.islower() and len(sentence) < 100
        if not closed and not ellipsis:
            if stop is Stop.ANYTHING and (mark != "!" or uncapitalised):
                return "sentence"
            if stop in (Stop.NO_NOUN, Stop.NO_NUMBER) and after == "\n":
                return "sentence"

        gap = window.run(_SPACE, end)
        start = end + len(gap) + len(window.run(_LEAD, end + len(gap)))
        first = window.at(start)
        if not first or (ellipsis and not sentence):
            return None
        if "\n" in gap and not first.islower() and stop not in (Stop.NEVER, Stop.OPENER):
            return "sentence"
        if ellipsis:
            return self._ellipsis(sentence, marks, start)
        if stop is not Stop.ANYTHING and not closed:
            over = stop.ends_sentence(first, lambda: self._word(start), language)
            return "sentence" if over else None
        if first.islower() or (closed and first in "—–"):
            lone_opener = len(sentence.split()) == 1 and sentence.lower() in language.openers
            return "clause" if lone_opener and not closed else None
        if closed and mark != "." and first.isupper():  # "Why?" Ann asked.
            verb = self._word(start + len(self._word(start)) + 1)
            return None if verb.rstrip(".") in language.speech_verbs else "sentence"
        if stop is Stop.OPENER and first.isupper():  # the (U.S.) Army
            return "sentence" if opens_sentence(self._word(start), language) else None
        return "sentence"

    def _lacks_space(self, sentence: str, run: str, end: int) -> bool:
        """ "Done.Then": two replies joined with no space, as happens around a tool call."""
        if len(run) > 1 or not self._window.at(end).isupper():
            return False
        if not re.search(r"(?:^|\s)(?:[^\W\d_]+[a-z]|[$\d,]*\d)\Z", sentence[-24:]):
            return False
        word, language = self._word(end), self._language
        if stop_after(sentence, language) not in (Stop.ANYTHING, Stop.NO_NOUN):
            return False
        return self._window.at(end + len(word)) in (" ", ",") and opens_sentence(word, language)

    def _ellipsis(self, sentence: str, marks: str, start: int) -> Kind | None:
        first = self._window.at(start)
        if first.islower():
            # "Wait... what?": a lone word, then a question of its own.
            asks = sentence.isalpha() and self._word(start) in self._language.question_words
            return "sentence" if asks else "clause"
        if len(marks) == 4:
            return "sentence"
        omission = sentence[-1].isspace()  # "the thing is . . . I forgot"
        if omission and first.isupper():
            word = self._word(start)
            omission = bool(re.match(r"I\b", word)) or not opens_sentence(word, self._language)
        return "clause" if omission or first.isdigit() else "sentence"
