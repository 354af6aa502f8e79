"""What is read character by character: phone numbers, postal codes, references and the like."""

import re
from re import Match

from offhook.tts.text.rules.matching import (
    Rule,
    after,
    before,
    counts,
    cue_before,
    rule,
    word_after,
    word_before,
    words_before,
)
from offhook.tts.text.rules.speller import Speller

_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d|[A-Z]\d[\dW] [A-Z][A-Z\d]{2}\d"
_IBAN = r"[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?"
_PHONE = r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,4}\) ?)?\d{1,12}(?:[ .-]\d{2,8}){0,5}"
_SYLLABLES = re.compile(
    r"(?:S?[CPT][HLR]?|[BFG][LR]?|DR|S[HKLMNW]|QU|WH|[DHJKLMNRSVWYZ])?[AEIOUY]{1,2}"
    r"(?:(?:[LMNRS]?[B-DF-HJ-NP-TV-Z][HLR]?|CK)[AEIOUY]{1,2}){0,6}"
    r"(?:[LMNRS]?[B-DF-GK-NPR-TW-Z]H?|CK|FF|FT|GHT|RST)?S?"
)


def _is_word(letters: str) -> bool:
    """Whether these letters can be pronounced."""
    return len(letters) >= 4 and bool(_SYLLABLES.fullmatch(letters.upper()))


class Codes(Speller):
    def shaped_rules(self) -> list[Rule]:
        """Codes that are known by their shape, and whose parts other rules would misread."""
        return [
            rule(f"{_IBAN}|{_POSTCODE}", lambda found: self._spelt(found[0])),
            rule(r"\d\d-\d\d-\d\d", self._cued),
            rule(r"(?:[Xx*]{2,12}[ -]?){1,4}(?P<last>\d{3,5})", self._masked),
            rule(r"(?P<digits>(?:1-)?8\d\d)-(?P<word>[A-Z][A-Z\d-]{5,9})", self._vanity),
            rule(r"(?P<key>[*#])(?P<digits>\d{1,4})(?P<end>#)?", self._keys),
        ]

    def rules(self) -> list[Rule]:
        return [
            rule(
                r"[A-Z\d]{2,30}(?:[ -](?![AP]M\b)[A-Z\d]{2,12}){1,7}(?: [B-HJ-Z]\b)?", self._spaced
            ),
            rule(r"#?[A-Za-z\d]{1,40}(?:[_/-][A-Za-z\d]{1,20}){0,7}", self._mixed),
            rule(rf"(?P<number>{_PHONE})(?: ?x(?P<extension>\d{{1,5}}))?", self._phone),
            rule(r"\d{1,40}(?:[-–]\d{1,20}){0,7}", self._number),
        ]

    def _cue(self, found: Match[str]) -> str:
        """The word that makes this a code, if there is one."""
        cues, words = self._cues, words_before(found)
        cue = cue_before(found, cues.links)
        if cue == "four" and "last" not in words:
            return ""
        if cue in cues.codes:
            return cue
        # "The number for your booking is 4821", but not "the number of seats is 120".
        if words[-1:] in (["is"], ["es"]) or before(found).rstrip().endswith(":"):
            clause = re.split(r"[,;]| and | y ", before(found).lower())[-1]
            named = re.sub(r"\b(?:number of|four|ends|ending)\b", "", clause)
            named_words = re.findall(r"\w+", named)
            if cues.amounts.isdisjoint(set(named_words) - {"of", "have"}):
                cue = next((word for word in named_words if word in cues.codes), cue)
        return cue if cue in cues.codes | cues.coded else ""

    def _cued(self, found: Match[str]) -> str | None:
        return self._spelt(found[0]) if self._cue(found) in self._cues.codes else None

    def _masked(self, found: Match[str]) -> str:
        said = self._spelt(found["last"])
        ending = self._words["ending in"]
        return said if ending.split()[0] in words_before(found)[-2:] else f"{ending} {said}"

    def _vanity(self, found: Match[str]) -> str:
        return f"{self._spelt(found['digits'])}, {found['word'].replace('-', ' ').lower()}"

    def _keys(self, found: Match[str]) -> str | None:
        if found["key"] == "#" and word_before(found) not in ("dial", "press", "marque", "pulse"):
            return None
        if found["key"] == "*" and before(found).rstrip()[-1:].isdigit():
            return None
        end = f" {self._words['#']}" if found["end"] else ""
        return f"{self._words[found['key']]} {self._digits(found['digits'])}{end}"

    def _spaced(self, found: Match[str]) -> str | None:
        """A code written in groups, such as "BA 2490" or "1Z 999 AA1 01"."""
        groups = found[0].split()
        if len(groups) < 2 or not re.search(r"[A-Z]", found[0]) or not re.search(r"\d", found[0]):
            return None
        cues = self._cues.codes | self._cues.coded
        if any(group.isalpha() and (_is_word(group) or group.lower() in cues) for group in groups):
            return None
        flight = re.fullmatch(r"[A-Z]{2} \d{3,4}", found[0]) and "flight" in words_before(found)
        return self._spelt(found[0]) if flight or self._cue(found) else None

    def _mixed(self, found: Match[str]) -> str | None:
        """Letters with digits, or capitals alone after a word such as "code"."""
        code = found[0].removeprefix("#")
        runs = re.findall(r"[A-Za-z]+|\d+", code)
        letters = [run for run in runs if run.isalpha()]
        if not letters or (len(letters) == len(runs) and not code.isupper()):
            return None
        cue, cues = self._cue(found), self._cues
        offer = not cues.offers.isdisjoint(words_before(found))
        if len(letters) == len(runs):
            if cue not in cues.codes or len(code) < 5 or before(found).isupper():
                return None
            locator = len(code) == 6 and not offer
            return self._spelt(code) if locator or not all(map(_is_word, runs)) else None
        if re.fullmatch(
            r"\d+(?:st|nd|rd|th|s|er)(?:-[a-z]+)*|v\d+|\d+(?:-\d+)?(?:[-/][A-Z]?[a-z]{2,})+", code
        ):
            return None  # "21st", "30-day"
        digits, size = sum(map(str.isdigit, code)), sum(map(len, runs))
        if not cue and found[0] == code:
            if size <= 3 or (len(runs) <= 2 and digits <= 2):
                return None  # "B2B", "COVID-19"
            if not code.isupper() and any(map(_is_word, letters)):
                return None  # "Office365"
        if all(map(_is_word, letters)) and len(runs) <= 3 and (offer or size != 6):
            said = " ".join(self._in_a_phrase(run) for run in runs)
        else:
            said = self._spelt(code)
        named = found[0] != code and word_before(found) != self._words["number"]
        return f"{self._words['number']} {said}" if named else said

    def _in_a_phrase(self, run: str) -> str:
        if run.isalpha():
            return run.lower()
        if run[0] != "0" and (len(run) <= 2 or run == "100"):
            return self._reading.cardinal(int(run))
        return self._reading.year(int(run)) if re.fullmatch(r"20\d\d", run) else self._spelt(run)

    def _phone(self, found: Match[str]) -> str | None:
        """A number in groups, such as that of a phone or a card."""
        text = found["number"]
        groups = re.findall(r"\d+", text)
        sizes = tuple(map(len, groups))
        cued = bool(self._cue(found)) and not counts(found)
        if text[0] in "+(":
            sure = sum(sizes) >= 7
        elif len(groups) == 1:
            sure = sizes[0] >= 7 and bool(found["extension"])
        elif len(groups) == 2:
            round_range = groups[0].endswith("0") and groups[1].endswith("00")
            sure = sizes == (3, 4) and "-" in text and (cued or not round_range)
            sure |= "." not in text and (
                sum(sizes) >= 6 if cued else text[0] == "0" and sum(sizes) >= 9
            )
        elif "." in text:
            sure = sizes[-3:] == (3, 3, 4)
        else:
            thousands = set(sizes[1:]) == {3} and groups[-1] == "000"
            sure = cued or (sum(sizes) >= 9 and not thousands and ("-" in text or max(sizes) > 2))
        if not sure:
            return None
        said = self._spelt(" ".join(groups))
        if found["extension"]:
            said += f", {self._words['extension']} {self._digits(found['extension'])}"
        return f"{self._words['plus']} {said}" if text[0] == "+" else said

    def _number(self, found: Match[str]) -> str | None:
        return self._spelt(found[0]) if self._is_code(found) else None

    def _is_code(self, found: Match[str]) -> bool:
        text, cues = found[0], self._cues
        groups = re.findall(r"\d+", text)
        if len(text) < 3:
            return False
        if len(groups) > 1:
            zip_code = re.fullmatch(r"\d{5}.\d{4}", text)
            long = sum(map(len, groups)) >= 8 and (
                len(groups) > 2 or len(groups[0]) != len(groups[1])
            )
            return bool(zip_code or (long and not text.endswith("00")))
        if text[0] == "0" or len(text) > 15 or before(found).endswith("#"):
            return True
        cue, is_round = self._cue(found), text.endswith("00")
        counted = counts(found) or word_after(found) in self._reading.scales
        if cue in cues.codes:  # "the code 4821 expires", but not "it ends in 120 days"
            return not counted or (word_before(found) == cue or (len(text) > 3 and not is_round))
        if cue:
            beside = word_before(found) == cue
            if counted:
                return beside and (len(text) > 4 or not text.endswith("0") or cue == "flight")
            return beside or not is_round or len(text) > 4
        if len(text) >= 9:
            return not text.endswith("000")
        amount = not cues.amounts.isdisjoint(
            [cue_before(found, cues.links), *words_before(found)[-1:]]
        )
        rate = re.match(r" (?:per|a|an|each|square|por|al) ", after(found))
        return len(text) >= 5 and not (is_round or counted or amount or rate)
