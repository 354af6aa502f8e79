"""What is typed into the viewer's search box, and how it is found in a call's text."""

import re
import unicodedata

_ACCENTS = re.compile("[\u0300-\u036f]")
_IN_A_NUMBER = re.compile(r"[ ().+-](?<=\d.)[ ().-]*(?=\d)|[(+]+(?=\d)")
_DECIMAL = re.compile(r"(?<![\d.-])(\d+)\.(?=\d{1,2}(?!\d|[.-]\d))")
_TERM = re.compile(r'["“”]([^"“”]*)["“”]?|(\S+)')
_NATIONAL = re.compile(r"0([1-9]\d{7,})")
_COUNTRY = r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d"
_INTERNATIONAL = re.compile(rf"(?=\d{{10}})(?:00|011)?({_COUNTRY})0?(\d{{7,}})")
_EXCERPT = 120  # characters


def fold(text: str) -> str:
    """Without case, accents, or the punctuation of a phone number. Lines stay as they are."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold().replace("’", "'")
    return _IN_A_NUMBER.sub("", _DECIMAL.sub("\\1\u00b7", plain))


def _find(term: str, folded: str) -> int:
    """Like `str.find`, but a phone number may have or lack its country's code and its zeros."""
    at = folded.find(term)
    if at < 0 and (number := _NATIONAL.fullmatch(term)):
        at = folded.find(number[1])
    if at < 0 and (number := _INTERNATIONAL.fullmatch(term)) and number[2] in folded:
        found = re.search(rf"(?:{number[1]}|(?<!\d))0?{number[2]}", folded)
        at = found.start() if found else -1
    return at


class Search:
    """Words and "quoted phrases" that must all be there. `tool:NAME` is a tool that was used."""

    def __init__(self, typed: str) -> None:
        typed = " ".join(typed.split())
        terms = [phrase or word for phrase, word in _TERM.findall(fold(typed))]
        apart = (fold(phrase or word) for phrase, word in _TERM.findall(typed))
        self._apart = [term for term in apart if not term.startswith("tool:")]
        self._tools = [term.removeprefix("tool:") for term in terms if term.startswith("tool:")]
        self._words = [term for term in terms if term and not term.startswith("tool:")]

    def matches(self, folded: str, tools: set[str]) -> bool:
        """Digits with spaces between them may be one number or several."""
        readings = self._words, self._apart
        found = any(all(_find(word, folded) >= 0 for word in words) for words in readings)
        return found and all(
            any(tool.startswith(wanted) for tool in tools) for wanted in self._tools
        )

    def excerpt(self, text: str, folded: str) -> str | None:
        """The part of a matching text in which the first of the terms stands."""
        terms = [*self._words, *filter(None, self._tools)]
        if not terms or (at := _find(terms[0], folded)) < 0:
            return None
        line = text.split("\n")[folded.count("\n", 0, at)]
        start = max(0, at - folded.rfind("\n", 0, at) - _EXCERPT // 3)
        return ("…" if start else "") + line[start : start + _EXCERPT]
