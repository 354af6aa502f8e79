"""Roman numerals, which only the words around them tell from I, IV, X and XL."""

import re

from offhook.tts.text.rules.matching import Found, Rule
from offhook.tts.text.rules.speller import Speller

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_NUMERAL = r"(?=[IVX]|L[IVX])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})"
_COMPOUND = r"-(?!era\b|style\b)[a-z]"  # "X-ray", but not "World War II-era"
_EARLIER = re.compile(rf"(\w+)\.? (?:{_NUMERAL}(?:, |,? (?:and|or|to|through|y|o|al) |[–-]))*\Z")


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))


class Roman(Speller):
    def rules(self) -> list[Rule]:
        whole = rf"(?<![\w.]){_NUMERAL}(?<=[IVXL])(?![\w&]|{_COMPOUND}|\.\w|(?<=\bI)['’])"
        return [(re.compile(whole), self._numeral)]

    def _numeral(self, found: Found) -> str | None:
        numeral, cues = found[0], self._cues
        earlier = _EARLIER.search(found.before)
        word = earlier[1] if earlier else ""
        key, number = word.lower(), _value(numeral)
        if numeral == "I" and self._is_pronoun(found, word):
            return None
        if numeral == "IV" and found.word_after in cues.after_drip:
            return None
        if key in cues.series and (numeral != "XL" or key in ("bowl", "chapter", "capítulo")):
            return self._reading.cardinal(number)
        if number >= 30:
            return None  # a size
        if len(numeral) == 1 and re.match(r"\.? [A-Z][a-z]", found.after):
            return None  # an initial
        names = found.words_before[-1 if len(numeral) == 1 else -3 :]
        if word.istitle() and not cues.rulers.isdisjoint(names):
            return self._reading.regnal(number, key)
        if len(numeral) > 1 and (found.name_before or numeral not in ("IV", "XX", "VI")):
            return self._reading.cardinal(number)
        return None

    def _is_pronoun(self, found: Found, word: str) -> bool:
        if not self._cues.after_pronoun:
            return False
        following = found.word_after
        if not found.before.endswith(f"{word} ") or following in self._cues.after_pronoun:
            return True
        if not following or following in self._cues.after_numeral:
            return False
        told = found.words_before[-2:-1] in (["tell"], ["told"], ["thanks"], ["sorry"], ["hi"])
        return told or not word.istitle()
