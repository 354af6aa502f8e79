"""Yes or no, and one of several options."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from offhook.agents.capture.kind import WHOLE, Kind, is_question, says_more
from offhook.agents.capture.numerals import with_numerals
from offhook.core.languages.backchannels import hummed_answer, is_hum, says_only, words_of
from offhook.core.languages.table import phrases

# The plain ones hold whatever follows them, unless that hedges. The others must stand alone.
_PLAIN_YES = phrases("yes, yeah, yea, yep, yup, ya, yah, aye, correct, absolutely, definitely")
_PLAIN_NO = phrases("no, nope, nah")
_YES = _PLAIN_YES | phrases(
    """sure, right, exactly, certainly, indeed, affirmative, ok, okay, alright, all right, fine,
    perfect, great, of course, go ahead, go for it, do it, please do, sounds good, sounds great,
    sounds right, all good, that's it, that works, it is, i do, i am, i would, i have, i did,
    i think so, confirm, confirmed, you got it, no problem, why not, good, true, sure thing"""
)
_NO = _PLAIN_NO | phrases(
    """negative, never, wrong, incorrect, not right, not correct, not it, not really, not quite,
    not now, not today, not at all, not yet, no way, absolutely not, definitely not, certainly not,
    of course not, i don't think so, i don't, i do not, i'm not, it isn't, it's not, don't"""
)
_COURTESIES = phrases("please, thanks, thank you, well, that's, that is, sir, ma'am, i see, sorry")
_HEDGE = re.compile(
    r"\b(?:but|except|if|unless|only|wait|hold on|hang on|actually|maybe|perhaps|almost|later|"
    r"let me|first|though|no|not|wrong)\b|n't"
)
_AGREES_AFTER_ALL = re.compile(r"^no (?:idea|one)|\b(?:yes|yeah|that's (?:right|correct|fine))\b")
_SECOND_THOUGHT = re.compile(r"\b(?:no|actually|sorry|i mean|make (?:it|that)|rather)\b", re.I)
_REFUSING = r"(?:not|no|instead of|but|except|without)"
_PLACE = re.compile(
    r"(?:the |option |number )*(?:(\d)(?:(?:st|nd|rd|th)(?: 1| option)?)?|last(?: 1)?)"
)
_CLOSE = 0.8  # how like an option a misheard one must be


class YesNo(Kind):
    """A wrong yes does the most harm, so whatever is not plain is asked again."""

    expects = "yes_no"
    max_keys = 1
    help = "Say yes or no, or press 1 for yes and 2 for no."

    def read(self, said: str) -> bool | None:
        if (bare := self.bare(said)) is not None or is_question(said):
            return bare
        first, _, rest = (text := _plain(said)).partition(" ")
        if first in _PLAIN_NO and not _AGREES_AFTER_ALL.search(text):
            return False
        return True if first in _PLAIN_YES and not _HEDGE.search(rest) else None

    def bare(self, said: str) -> bool | None:
        """The answer, if the words say nothing else."""
        if (key := said.strip(" .")) in ("1", "2"):
            return key == "1"
        if is_hum(said):
            return hummed_answer(said)
        if says_only(said, _COURTESIES):
            return None
        yes = says_only(said, _YES | _COURTESIES) and hummed_answer(said) is not False
        return True if yes else False if says_only(said, _NO | _COURTESIES) else None

    def spoken(self, value: bool) -> str:
        return "yes" if value else "no"

    def judge(self, said: str) -> float | None:
        return None if self.bare(said) is None else WHOLE


class Choice(Kind):
    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are the values, by what the caller calls them."""
        self._options = dict(options)
        self.hints = tuple(options)
        self._by_place = not any(name.isdecimal() for name in options)
        if self._by_place and len(options) <= 9:
            self.max_keys = 1
            keys = ", ".join(f"{n} for {name}" for n, name in enumerate(options, 1))
            self.help = f"You can also press {keys}."

    def read(self, said: str) -> Any:
        if is_question(said):
            return None
        found = self._named(_SECOND_THOUGHT.split(said)[-1]) or self._named(said)
        found = found or self._placed(said) or self._misheard(said)
        return self._options[found[0]] if len(found) == 1 else None

    def guessed(self, said: str) -> bool:
        if len(named := self._named(said)) != 1:
            return not self._placed(said)
        return says_more(f" {_plain(said)} ".replace(f" {_plain(named[0])} ", " "))

    def spoken(self, value: Any) -> str:
        return next(name for name, each in self._options.items() if each == value)

    def judge(self, said: str) -> float | None:
        return WHOLE if self.read(said) is not None and len(said.split()) <= 3 else None

    def _named(self, said: str) -> list[str]:
        """The options that are said and not refused. "Extra large" does not also say "large"."""
        said = re.sub(r"(?i)\bno,", "", said)  # "No, large" is not "no large"
        if len(said.split()) > 1:
            said = re.sub(r"\ba\b|^A (?=[a-z])(?!please)", "", said)  # the article is not option A
        text, found = f" {_plain(said)} ", []
        for name in sorted(self._options, key=len, reverse=True):
            if f" {_plain(name)} " not in (kept := _without_refused(text, name)):
                text = kept
            else:
                text = kept.replace(f" {_plain(name)} ", " ")
                found.append(name)
        return [] if re.search(r"\bnot\b|n't", text) else found

    def _placed(self, said: str) -> list[str]:
        place = self._by_place and _PLACE.fullmatch(_plain(said).removesuffix(" please"))
        n = int(place[1] or len(self._options)) if place else 0
        return list(self._options)[n - 1 : n] if n else []

    def _misheard(self, said: str) -> list[str]:
        if re.search(rf"\b{_REFUSING}\b|n't", text := _plain(said)):
            return []
        heard = [*text.split(), text]
        return [n for n in self._options if difflib.get_close_matches(_plain(n), heard, 1, _CLOSE)]


def _without_refused(text: str, name: str) -> str:
    return re.sub(rf" {_REFUSING} (?:the )?{re.escape(_plain(name))} ", " ", text)


def _plain(text: str) -> str:
    return " ".join(words_of(with_numerals(text)))
