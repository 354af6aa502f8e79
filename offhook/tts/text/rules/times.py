"""Times of day."""

import re

from offhook.tts.text.rules.matching import Found, Rule, any_of, rule
from offhook.tts.text.rules.speller import Speller

HALF = r"[AaPp](?:\. ?[Mm]\b\.?|[Mm]\b)"
_TIME = rf"(?:[01]?\d|2[0-4])(?:\.[0-5]\d(?= ?{HALF}| ?[-–])|(?::[0-5]\d){{0,2}})"


class Times(Speller):
    def rules(self) -> list[Rule]:
        return [
            rule(
                rf"(?:(?P<a>{_TIME}) ?(?P<a_half>{HALF})? ?[-–] ?)?"
                rf"(?P<b>{_TIME})(?: ?(?P<b_half>{HALF})| ?(?:h|hrs)\b)?"
                rf"(?: (?P<zone>{any_of(self._reading.zones)}))?",
                self._time,
            ),
            rule(r"(?P<hour>[01]?\d|2[0-3])\.(?P<minute>00|15|30|45)(?! ?[%°€])", self._dotted),
        ]

    def _time(self, found: Found) -> str | None:
        if ":" not in found["b"] and not found["b_half"]:
            return None
        said = []
        for time, half in ((found["a"], found["a_half"]), (found["b"], found["b_half"])):
            if not time:
                continue
            hour, minute, second = map(int, re.split("[:.]", f"{time}:0:0")[:3])
            if time.isdigit() and not half:
                said.append(self._reading.cardinal(hour))
                continue
            said.append(self._reading.clock(hour, minute, (half or "")[:1].lower()))
            if second:
                said[-1] += f" {self._words['and']} {self._named(second, self._reading.units['s'])}"
        zone = f" {self._reading.zones[found['zone']]}" if found["zone"] else ""
        return self._range(*said) + zone

    def _dotted(self, found: Found) -> str | None:
        """ "At 9.30", where the day comes first in dates."""
        cued = self._reading.day_first and found.word_before in ("at", "until", "till", "las")
        priced = not self._cues.amounts.isdisjoint(found.words_before)
        if not cued or priced or found.word_after in self._reading.units.keys() - {"in"}:
            return None
        return self._reading.clock(int(found["hour"]), int(found["minute"]), "")
