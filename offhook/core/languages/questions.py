"""Whether the agent has asked something, and, in English, what kind of answer it wants."""

import re
from typing import NamedTuple

from offhook.core.languages import code_of, language
from offhook.core.languages.backchannels import words_of
from offhook.core.languages.table import Talk
from offhook.core.recogniser import Expected

_SENTENCE = re.compile(r"(?:[^.!?。！？؟]|\.(?=\w))*(?:[.!?。！？؟]+|$)")
_STILL_OPEN = 18  # words after which a question has been left behind

_TAG = re.compile(r"\b(?:right|correct|ok|okay|alright|yes or no)\W*$|say yes|confirm\W*$")
_POLAR = re.compile(r"\W*(?:(?:and|so|now|ok|okay|also|then|great|sorry)\W+)*(\w+)")
_AUXILIARIES = frozenset(
    words_of("is are was were am do does did have has can could shall should will would may want")
)
_REQUEST = re.compile(
    r"\b(?:what|which|when|where|how|who)\b|\b(?:i|we) (?:please |just )?(?:have|get|take|ask)\b"
    r"|\byou (?:please |just |also |happen to )?(?:give|tell|read|spell|repeat|confirm|verify|"
    r"provide|say|share|enter|state|know|remember|have (?:your|the|an?) )"
)
_NUMBERED = (
    r"account|order|reference|policy|member(?:ship)?|booking|tracking|confirmation|customer|"
    r"serial|ticket|invoice|claim|case|routing|licen[sc]e|passport|record|loyalty|reservation"
)
_KINDS = {  # the first that matches wins
    "spelling": r"\bspel[lt]|letter by letter",
    "email": r"\be-?mail",
    "card": r"card number|long number|number on (?:\w+ ){0,3}card",
    "phone": r"\b(?:(?:tele)?phone|mobile|cell|callback|contact|fax|best|good|my|your) number"
    r"|your (?:phone|mobile|cell)\b|number (?:\w+ ){1,3}(?:reach|call|text)"
    r"|(?:call|reach) me (?:at|on)",
    "zip": r"\bzip\b|postal code",
    "social": r"social security|\bssn\b",
    "pin": r"\bpin\b|passcode",
    "security": r"\bcv[vc]|security code",
    "number": rf"\b(?:{_NUMBERED}) (?:number|id|reference|code)|post ?code"
    r"|\b(?:id|digits|iban|vin)\b|meter reading|\byour \w+(?: \w+)? number",
    "code": r"(?<!error )(?<!dress )(?<!area )\bcode\b",
    "birth": r"\bbirth(?!place)|\bwhen .*\bborn\b|\bdob\b",
    "address": r"\baddress\b",
    "name": r"name\b|who(?:m| am i| is calling)",
    "count": r"how (?:many|old)|\bdigit\b|\bscale\b|\brate\b|(?:a|which) number"
    r"|number (?:from|between)",
    "amount": r"how much|\bamount\b",
    "time": r"\btime\b",
    "date": r"\b(?:date|day|when)\b",
    "open": r"\b(?:help|assist|do for you|calling about|brings you)\b",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _KINDS.items()}
_DICTATED = ("card", "phone", "zip", "social", "pin", "security", "number", "code")
_COUNTS = words_of(
    """one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen"""
)
_ANY_COUNT = "|".join([r"\d\d?", *_COUNTS])
_LENGTH = re.compile(rf"\b(?:(?:last|first) ({_ANY_COUNT})\b|({_ANY_COUNT})[- ]digit)")


class Wanted(NamedTuple):
    kind: str
    """A key of `_KINDS`, or else "yes_no", "other" for any other question, or "none"."""
    length: int = 0
    """How many digits, if the question says."""

    @property
    def dictated(self) -> bool:
        return self.kind in _DICTATED


def last_question(prompt: str, talk: Talk) -> str:
    """The last whole sentence that asks for something, unless much has been said since."""
    after = 0
    for sentence in reversed(_SENTENCE.findall(prompt)):
        words = words_of(sentence)
        request = talk.request and re.search(talk.request, " ".join(words))
        if set(sentence) & set("?？؟") or (request and sentence.endswith(tuple(".!。！"))):
            return str(sentence).strip()
        if (after := after + len(words)) > _STILL_OPEN:
            break
    return ""


def wanted(prompt: str) -> Wanted:
    if not (question := last_question(prompt, language("en").talk).lower()):
        return Wanted("none")
    opening = _POLAR.match(question)
    polar = opening and opening[1] in _AUXILIARIES and not _REQUEST.search(question)
    if polar or _TAG.search(question) or "anything else" in question:
        return Wanted("other" if " or " in question.replace("yes or no", "") else "yes_no")
    # "I need your card number. Could you read it out?" names it a sentence earlier.
    about = question if named(question) else prompt.lower()[-120:]
    stated = _LENGTH.search(about) or _LENGTH.search(prompt.lower()[-120:])
    count = (stated[1] or stated[2]) if stated else "0"
    length = int(count) if count.isdecimal() else _COUNTS.index(count) + 1
    found = Wanted(named(about) or "other", length)
    if found.dictated or about is question:
        return found if found.dictated else Wanted(found.kind)
    return Wanted(found.kind if re.search(r"\b(?:it|that)\b|go ahead", question) else "other")


def named(text: str) -> str | None:
    """The kind of value that a text in lower case speaks of."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(text)), None)


def expects(prompt: str, tag: str) -> Expected | None:
    """What a recogniser should listen for."""
    if code_of(tag) != "en":
        return None
    found = wanted(prompt)
    if found.dictated or found.kind == "count":
        return "digits"
    if found.kind == "spelling":
        return "letters"
    return "yes_no" if found.kind == "yes_no" else None
