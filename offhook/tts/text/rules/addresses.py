"""Street addresses, states and the numbers of rooms and seats."""

import re

from offhook.tts.text.rules.matching import Found, Rule, any_of, rule
from offhook.tts.text.rules.speller import Speller

_NAME = r"(?:[A-Z][\w'’.-]*|\d{1,3}(?:st|nd|rd|th))"
_WAYS = "Way|Broadway|Loop|Row|Close|Alley|Real|Common|Walk|Pike|Crossing"
# Without a postal code, these are as likely to be a word, a degree or a city.
_DOUBTFUL = ("OK", "ID", "MD", "PA", "MS", "MA", "LA", "VA", "CT", "PR", "MB", "PE", "AB")
_WORDS = ("ID", "OK", "PR", "OR", "IN", "ON")  # these need a town even with one
_REPLIES = ("yes", "no", "sure", "okay", "well", "thanks", "sorry", "great", "oh", "so", "also")


class Addresses(Speller):
    def rules(self) -> list[Rule]:
        places = self._reading.places
        street = any_of({*places.streets, *places.streets.values()})
        compass, part = any_of(places.directions), any_of(places.parts)
        self._road = re.compile(rf"(?: {_NAME}){{1,4}} (?:{street}|{_WAYS})\b| Broadway")
        self._house = re.compile(rf"\b\d+[A-Z]?(?: {_NAME}){{1,4}} \Z")
        self._street = re.compile(rf"\b(?:{street})\.?,? \Z")
        self._more = re.compile(rf" (?:{part}|{any_of(places.parts.values())}|Unit|{compass})\b")
        label = rule(
            r"(?P<row>[A-Z]-?)?(?P<number>\d{1,4})(?:-?(?P<letter>[A-Z])(?:[-–](?P<last>\d{1,3}[A-Z]))?)?",
            self._label,
        )
        if not places.streets:
            return [label]
        return [
            rule(
                rf"(?P<state>{any_of(places.states)})"
                r"(?:,? (?P<code>\d{5}(?:[-–]\d{4})?|\d{4})|(?P<canada>(?= [A-Z]\d[A-Z])))?",
                self._state,
            ),
            rule(rf"(?P<short>{any_of(places.streets)})(?:\.|\b)", self._street_or_title),
            rule(rf"(?P<short>{compass})(?:\.|\b)", self._compass_point),
            rule(
                rf"(?P<short>{part})\.?(?= #?(?:\d|[A-Z]\d*\b))",
                lambda found: places.parts[found["short"]],
            ),
            rule(r"(?P<number>\d{1,5})(?:(?P<letter>[A-Z])|-(?P<lot>\d\d))?", self._house_number),
            rule(r"(?<=\d(?:st|nd|rd|th) )Fl\.?", lambda _: places.parts["Fl"]),
            rule(r"\d{1,3}/\d{1,4}", self._flat),
            label,
        ]

    def _state(self, found: Found) -> str | None:
        state, code, canadian = found["state"], found["code"], found["canada"] is not None
        town = re.search(r"\b([A-Z][\w.]*[a-z.])(,?) \Z", found.before)
        if found.word_before in self._cues.coded | self._cues.codes:
            return None  # "Order ID 12345"
        if code and len(code) == 4:  # Australia
            sure = len(state) == 3 or bool(town and state == "WA")
        elif code:
            sure = bool(town and (town[2] or state != "ID")) or state not in _WORDS
        elif canadian:
            sure = True
        else:
            placed = {"in", "to", "from", "near", "at"}.intersection(found.words_before[-4:-1])
            sure = bool(town and town[2]) and (state not in _DOUBTFUL or bool(placed))
            sure &= found.word_before not in _REPLIES
            sure &= not re.match(r" [A-Z]{2}| \d", found.after)
            sure &= not (state == "OK" and found.after[:1] == "?")
            sure &= not {"dr", "doctor"}.intersection(found.words_before[-3:])
        if not sure:
            return None
        name = self._reading.places.states[state]
        if code and len(code) == 4 and state == "WA":
            name = "Western Australia"
        return f"{name}, {self._spelt(code)}" if code else name + "," * canadian

    def _street_or_title(self, found: Found) -> str | None:
        """ "St." and "Dr." stand before a name as Saint and Doctor, and after one as a street."""
        places, short = self._reading.places, found["short"]
        left, right = found.before, found.after
        named = re.search(rf"\b{_NAME} \Z", left) and found.word_before not in self._cues.articles
        numbered = bool(self._house.search(left)) and not re.search(r"\d [AP]\.?M\b", left)
        name_follows = bool(re.match(r" [A-ZÀ-Þ]", right)) and not self._more.match(right)
        if short not in places.before_names:
            sure = named or short in ("Ave", "Blvd", "Rd", "Hwy", "Pkwy")
            return places.streets[short] if sure else None
        saint = short == "St" and found.word_after in places.saints
        street = found.name_before or re.search(r"\d(?:st|nd|rd|th) \Z", left)
        if short == "St" and name_follows and (numbered or street) and not saint:
            return places.streets[short]
        if named and not name_follows:
            return places.streets[short]
        if short == "Dr" and name_follows:
            # Only before a town is it a street, and every voice reads "Dr. Lee".
            town = numbered and re.match(r"(?: [A-Z]\w+){1,3},", right)
            return places.streets[short] if town and not self._on_a_day(found) else None
        return places.before_names[short] if name_follows or short == "Dr" else None

    def _on_a_day(self, found: Found) -> bool:
        return found.word_before.title() in self._reading.months + self._reading.weekdays

    def _compass_point(self, found: Found) -> str | None:
        left, right = found.before, found.after
        numbered = re.search(r"\b\d{2,5} \Z", left) and re.match(r" (?:[A-Z][a-z]|\d+[a-z])", right)
        leads = numbered or (self._road.match(right) and not found.name_before)
        trails = self._street.search(left) and not re.match(r" ?\d", right)
        return self._reading.places.directions[found["short"]] if leads or trails else None

    def _house_number(self, found: Found) -> str | None:
        dated = self._on_a_day(found) and len(found["number"]) <= 2
        if dated or not self._road.match(found.after) or re.match(r" [AP]\.?M\b", found.after):
            return None
        if lot := found["lot"]:  # "151-20 Baisley Boulevard", but not "8-10 Paul Street"
            falls = int(lot) < int(found["number"])
            return f"{self._numbered(found)}, {self._reading.label(int(lot))}" if falls else None
        return self._numbered(found) if len(found[0]) > 2 or found["letter"] else None

    def _flat(self, found: Found) -> str | None:
        """ "3/45 Smith St", as Australia writes it."""
        said = found[0].replace("/", f" {self._reading.symbols['/']} ")
        return said if self._road.match(found.after) else None

    def _label(self, found: Found) -> str | None:
        cue = found.cue_before(self._cues.links | {"number", "número"})
        if cue not in self._cues.labels or re.match(r" ?[%€°]| [AaPp]\.?[Mm]\b", found.after):
            return None
        if found[0].isdecimal():
            beside = found.word_before in (cue, "number", "número", "and", "or")
            beside |= found.word_before == "is" and not found.word_after
            if len(found[0]) < 3 or not beside or found.counts:
                return None
        if last := found["last"]:  # "seats 14A-14C"
            end = f"{self._reading.label(int(last[:-1]))} {last[-1]}"
            return self._range(self._numbered(found), end)
        return self._numbered(found)

    def _numbered(self, found: Found) -> str:
        number = found["number"]
        by_digit = len(number) > 4 or number[0] == "0"
        said = self._digits(number) if by_digit else self._reading.label(int(number))
        row = (found.get("row") or "")[:1]
        return f"{row} {said} {found['letter'] or ''}".strip()
