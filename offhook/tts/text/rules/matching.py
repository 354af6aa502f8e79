"""The parts that rules are made of, and what a rule can see around its match."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from offhook.core.languages.table import Cues

NUMBER = (
    r"(?:\d{1,3}(?:[.,]\d{3}){1,4}|\d\d?(?:,\d\d){1,3},\d{3}|\d{1,15})(?:[.,]\d{1,12})?|\.\d{1,12}"
)
FRACTION = r"(?:\d{1,3}[ -])?\d\d?/\d\d?|(?:\d{1,3} ?)?[¼-¾⅓-⅞]"
DASH = r"(?:[-–]| – )"

_START = r"(?<![\w$€£])(?<!\d[.,:/])(?<!\w[-–])"  # not within a word, number or part number
_END = r"(?!\w|[.,:/–-]\d)"
_SENTENCE_END = re.compile(r"(?<=\w{5})[.!?]\s|[.!?]\s(?=[A-Z])")
_READ_BACK = re.compile(r"(?:so,? )?(?:i have|i heard|i got|that['’]s|it['’]s|that is|es|tengo)? ?")
_PLURAL = re.compile(r" (?!does\b)(?:[^\W\dA-Z]{2,}[^siu\W]s|people|feet|children)\b")
_REACH = 120  # characters


class Found:
    """A rule's match, whose groups are read as `found["name"]`, and the words around it."""

    def __init__(self, match: re.Match[str]) -> None:
        self.match = match

    def __getitem__(self, group: int | str) -> str | Any:
        return self.match[group]

    def get(self, group: str) -> str | None:
        """A group that the pattern need not have."""
        return self.match.groupdict().get(group)

    @cached_property
    def before(self) -> str:
        """What precedes it in its sentence."""
        start = self.match.start()
        return _SENTENCE_END.split(self.match.string[max(0, start - _REACH) : start])[-1]

    @property
    def after(self) -> str:
        return self.match.string[self.match.end() : self.match.end() + _REACH]

    @cached_property
    def words_before(self) -> list[str]:
        return re.findall(r"\w+", self.before.lower())

    @property
    def word_before(self) -> str:
        return "".join(self.words_before[-1:])

    @property
    def word_after(self) -> str:
        """The next word in lower case, if only a space comes between."""
        word = re.match(r" (\w+)", self.after)
        return word[1].lower() if word else ""

    @property
    def name_before(self) -> str:
        """The word just before, if it has a capital that is not owed to opening the sentence."""
        name = re.search(r"[\w,.] ([A-Z][\w'’]*[a-z]) \Z", self.before)
        return name[1] if name else ""

    @property
    def counts(self) -> bool:
        """Whether what looks like a plural follows."""
        return bool(_PLURAL.match(self.after))

    def cue_before(self, links: frozenset[str]) -> str:
        """The nearest earlier word that is no link, and no other code of the same list."""
        words = reversed(self.words_before)
        return next((w for w in words if w not in links and not re.search(r"\d.|.\d", w)), "")

    def code_cue(self, cues: Cues) -> str:
        """The word that makes it a code, if there is one."""
        left, cue = self.before.lower(), self.cue_before(cues.links)
        if cue in cues.codes or (cue == "four" and "last" in left):
            return cue if cue in cues.codes else "digits"
        clause = ""
        if re.search(r"(?:\b(?:is|es)|:) \Z", left):  # "The number for your booking is 4821."
            clause = re.split(r"[,;]| and | y ", left)[-1]
        elif _READ_BACK.fullmatch(left) and not self.counts:  # "And your PIN? I have 4821."
            clause = self.match.string[: self.match.start()].lower()
        named = re.findall(r"\w+", re.sub(r"\b(?:number of|ends|ending|of|have)\b", "", clause))
        if cues.amounts.isdisjoint(named):
            cue = next((word for word in named if word in cues.codes), cue)
        return cue if cue in cues.codes | cues.coded else ""


Rule = tuple[re.Pattern[str], Callable[[Found], str | None]]
"""A pattern, and what gives the spoken form of a match or declines with None."""


def rule(pattern: str, say: Callable[[Found], str | None]) -> Rule:
    """A rule that matches only whole words and numbers."""
    return re.compile(f"{_START}(?:{pattern}){_END}"), say


def any_of(options: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(options, key=len, reverse=True))) or "(?!)"
