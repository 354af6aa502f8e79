"""Numbers that are read digit by digit: those of phones, cards, orders and accounts.

Five or more digits with no separator are read so too, unless the number is round or the sentence
shows it to be an amount.
"""

import re

from offhook.tts.text.rules.matching import Found, Rule, rule
from offhook.tts.text.rules.speller import Speller

_GROUPED = r"(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,4}\) ?)?\d{1,12}(?:[ .-]\d{2,8}){0,7}"
_ROUND_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?: \d{3}){0,3} 000")
_LOOSE = {"of", "have", "has", "had", "about", "under", "over"}  # cues only beside their number


class Digits(Speller):
    def shaped_rules(self) -> list[Rule]:
        """What is known by its shape, and has parts that other rules would misread."""
        return [
            rule(r"\d\d-\d\d-\d\d", self._sort_code),
            rule(r"(?:(?:[Xx*]{2,12}[ -]?){1,4}|\.\.\.|…|x)(?P<last>\d{3,5})", self._masked),
            rule(r"(?P<digits>(?:1-)?8\d\d)-(?P<word>[A-Z][A-Z\d-]{5,9})", self._vanity),
            rule(r"[*#]\d{1,8}#?|\d{1,8}#", self._keys),
        ]

    def rules(self) -> list[Rule]:
        return [
            rule(rf"(?P<number>{_GROUPED})(?:,? ?x(?P<extension>\d{{1,5}}))?", self._grouped),
            rule(r"\d{1,40}(?:[-–]\d{1,20}){1,30}", self._hyphenated),
            rule(r"\d{3,200}", lambda run: self._spelt(run[0]) if self._is_code(run) else None),
        ]

    def _sort_code(self, found: Found) -> str | None:
        return self._spelt(found[0]) if found.code_cue(self._cues) in self._cues.codes else None

    def _masked(self, found: Found) -> str | None:
        if re.match(r"x\d", found[0]) and found.word_before not in self._cues.cards:
            return None  # an extension
        said, ending = self._spelt(found["last"]), self._words["ending in"]
        return said if ending.split()[0] in found.words_before[-2:] else f"{ending} {said}"

    def _vanity(self, found: Found) -> str:
        return f"{self._spelt(found['digits'])}, {found['word'].replace('-', ' ').lower()}"

    def _keys(self, found: Found) -> str | None:
        if not (found[0].endswith("#") or found.word_before in self._cues.keys):
            return None
        return " ".join(self._words.get(key) or self._digits(key) for key in found[0])

    def _grouped(self, found: Found) -> str | None:
        text = found["number"]
        groups = re.findall(r"\d+", text)
        sizes = tuple(map(len, groups))
        cued = bool(found.code_cue(self._cues)) and not found.counts
        if text[0] in "+(":
            sure = sum(sizes) >= 7
        elif len(groups) == 1:
            sure = sizes[0] >= 7 and bool(found["extension"])
        elif "." in text:
            sure = sizes[-3:] == (3, 3, 4)
        elif len(groups) == 2:
            round_range = groups[0].endswith("0") and groups[1].endswith("00")
            sure = sizes == (3, 4) and "-" in text and not round_range
            sure |= sum(sizes) >= 6 if cued else text[0] == "0" and sum(sizes) >= 9
        else:
            thousands = set(sizes[1:]) == {3} and groups[-1] == "000"
            sure = cued or (sum(sizes) >= 9 and not thousands and ("-" in text or max(sizes) > 2))
        if not sure:
            return self._quantity(text) if _ROUND_THOUSANDS.fullmatch(found[0]) else None
        said = self._spelt(" ".join(groups))
        if found["extension"]:
            said += f", {self._words['extension']} {self._digits(found['extension'])}"
        return f"{self._words['plus']} {said}" if text[0] == "+" else said

    def _hyphenated(self, found: Found) -> str | None:
        """What cannot be a range, such as ZIP+4: it falls, or has more than two parts."""
        if re.fullmatch(r"\d(?:-\d){2,}", found[0]):
            return self._spelt(found[0])
        first, second, *more = re.findall(r"\d+", found[0])
        no_range = more or int(first) > int(second) or len(second) - len(first) > 1
        long = len(first + second + "".join(more)) >= 8 and not found[0].endswith("000")
        listed = found.word_before in self._cues.codes | self._cues.coded and len(found[0]) > 4
        is_code = (no_range and long) or (listed and not found.counts)
        return self._spelt(found[0]) if is_code else None

    def _is_code(self, found: Found) -> bool:
        text, cues = found[0], self._cues
        if text[0] == "0" or len(text) > 15 or found.before.endswith("#"):
            return True
        cue, is_round = found.code_cue(cues), text.endswith("00")
        counted = found.counts or found.word_after in self._reading.scales
        beside = found.word_before == cue
        if cue in cues.codes:  # "the code 4821 expires", but not "it ends in 120 days"
            return not counted or beside or (len(text) > 3 and not is_round)
        if cue and counted:  # "order 4821 ships", but not "order 250 cups"
            return beside and (len(text) > 4 or not text.endswith("0") or cue == "flight")
        if cue:
            return beside or not is_round or len(text) > 4
        if found.word_after in cues.after_codes or (text == "911" and not counted):
            return True
        if len(text) >= 9:
            return not text.endswith("000")
        amount = {found.cue_before(cues.links), found.word_before} & cues.amounts
        amount |= set(found.words_before) & cues.amounts - _LOOSE
        rate = re.match(r" (?:per|a|an|each|square|por|al) ", found.after)
        return len(text) >= 5 and not (is_round or counted or amount or rate)
