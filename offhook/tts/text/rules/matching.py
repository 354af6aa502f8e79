"""The parts that rules are made of, and what a rule can see around its match."""

import re
from collections.abc import Callable, Iterable
from re import Match

from offhook.core.languages.table import Cues

Say = Callable[[Match[str]], str | None]
"""Gives the spoken form, or declines with None."""
Rule = tuple[re.Pattern[str], Say]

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


def rule(pattern: str, say: Say) -> Rule:
    """A rule that matches only whole words and numbers."""
    return re.compile(f"{_START}(?:{pattern}){_END}"), say


def any_of(options: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(options, key=len, reverse=True))) or "(?!)"


def before(found: Match[str]) -> str:
    """What precedes the match in its sentence."""
    return _SENTENCE_END.split(found.string[max(0, found.start() - _REACH) : found.start()])[-1]


def after(found: Match[str]) -> str:
    return found.string[found.end() : found.end() + _REACH]


def words_before(found: Match[str]) -> list[str]:
    return re.findall(r"\w+", before(found).lower())


def word_before(found: Match[str]) -> str:
    return "".join(words_before(found)[-1:])


def word_after(found: Match[str]) -> str:
    """The next word in lower case, if only a space comes between."""
    word = re.match(r" (\w+)", after(found))
    return word[1].lower() if word else ""


def name_before(found: Match[str]) -> str:
    """The word just before, if it has a capital that is not owed to opening the sentence."""
    name = re.search(r"[\w,.] ([A-Z][\w'’]*[a-z]) \Z", before(found))
    return name[1] if name else ""


def cue_before(found: Match[str], links: frozenset[str]) -> str:
    """The nearest earlier word that is no link, and no other code of the same list."""
    words = reversed(words_before(found))
    return next((w for w in words if w not in links and not re.search(r"\d.|.\d", w)), "")


def counts(found: Match[str]) -> bool:
    """Whether what looks like a plural follows."""
    return bool(_PLURAL.match(after(found)))


def code_cue(found: Match[str], cues: Cues) -> str:
    """The word that makes the match a code, if there is one."""
    left, cue = before(found).lower(), cue_before(found, cues.links)
    if cue in cues.codes or (cue == "four" and "last" in left):
        return cue if cue in cues.codes else "digits"
    clause = ""
    if re.search(r"(?:\b(?:is|es)|:) \Z", left):  # "The number for your booking is 4821."
        clause = re.split(r"[,;]| and | y ", left)[-1]
    elif _READ_BACK.fullmatch(left) and not counts(found):  # "And your PIN? I have 4821."
        clause = found.string[: found.start()].lower()
    named = re.findall(r"\w+", re.sub(r"\b(?:number of|ends|ending|of|have)\b", "", clause))
    if cues.amounts.isdisjoint(named):
        cue = next((word for word in named if word in cues.codes), cue)
    return cue if cue in cues.codes | cues.coded else ""
