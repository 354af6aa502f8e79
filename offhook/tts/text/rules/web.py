"""E-mail addresses, web addresses and handles, with every symbol said."""

import re

from offhook.tts.text.rules.matching import Found, Rule, rule
from offhook.tts.text.rules.speller import Speller

_ENDINGS = """com org net edu gov io ai co dev app info biz uk es mx de fr ca us au nz ie in eu ly
    me tv ar cl za health shop store online bank"""
_HOST = rf"(?:[a-zA-Z\d-]{{1,63}}\.){{1,6}}(?:{'|'.join(_ENDINGS.split())})"
_PATH = r"(?::\d{2,5})?(?:/[\w/.?=&#%~+-]*[\w/]|/)?"
_SPELT = re.compile(
    r"(?i)[^aeiouyáéíóú]+|.|(?-i:.*[a-z][A-Z][a-z]?)|io|ai|uk|ca|us|au|ie|eu|za|edu|faq|api|irs|usps|ups|id"
)


class Web(Speller):
    def rules(self) -> list[Rule]:
        return [
            rule(r"\w[\w.+'%-]{0,63}@[\w-]+(?:\.[\w-]+)+", self._address),
            rule(rf"{_HOST}{_PATH}", self._address),
            rule(rf"[\w-]+(?:\.[\w-]+)*\.[a-z]{{2,12}}(?=/\w){_PATH}", self._address),
            rule(r"(?:(?<=username is )|(?<=usuario es ))\w+(?:[.-]\w+)*", self._address),
            rule(r"@[^\W\d]\w*(?:\.\w+)*", self._address),
            rule(r"\d{1,3}(?:\.\d{1,3}){3}(?::\d{2,5})?", self._ip_address),
        ]

    def _address(self, found: Found) -> str:
        return " ".join(map(self._part, re.findall(r"[^\W\d_]+|.", found[0].rstrip("/"))))

    def _part(self, part: str) -> str:
        """Words stay words. Initials, and letters that make no word, are spelt."""
        if part.isalpha() and len(part) == 1 and part not in "aAyY":
            return part
        return self._digits(part) if _SPELT.fullmatch(part) else part

    def _ip_address(self, found: Found) -> str | None:
        parts = re.split("[.:]", found[0])[:4]
        if any(int(part) > 255 or part[:2] in ("00", "01", "02") for part in parts):
            return None  # thousands, as Spanish writes them
        return self._digits(found[0])
