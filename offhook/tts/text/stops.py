"""Whether a full stop ends a sentence, judged from the words on both sides of it."""

import re
from collections.abc import Callable
from enum import Enum, auto

from offhook.core.languages import Language

NEXT_WORD = re.compile(r"[\w'’]{0,24}\.?")
_WORD = re.compile(r"[\w°º'’]+(?:[./-][\w°º'’]+)*")
_DOTTED = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]{1,2}")
_NO_VOWEL = re.compile(r"[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]{1,4}")


class Stop(Enum):
    """What must follow a word's full stop for the sentence to be over."""

    ANYTHING = auto()  # an ordinary word
    NO_NUMBER = auto()  # "no.", "fig.": words that are abbreviations only before a number
    NO_NOUN = auto()  # "12.", which is an ordinal in much of Europe
    CAPITAL = auto()  # "etc.", "plan B."
    OPENER = auto()  # "U.S.", "Inc.", an initial: a name may go on with a capital
    NEVER = auto()  # "Mr.", "e.g."

    def ends_sentence(self, first: str, word: Callable[[], str], language: Language) -> bool:
        """Judge a doubtful stop by the next character, and only if need be by the next word."""
        if first in ("¿", "¡"):
            return True
        if self is Stop.NEVER or first.islower():
            return False
        if self is Stop.NO_NOUN:
            return not first.isupper() or word().lower().rstrip(".") not in language.after_ordinals
        if not first.isalpha():
            return self is Stop.NO_NUMBER and not (first.isdigit() or first == "#")
        if not first.isupper():  # a script without capitals
            return self is not Stop.OPENER
        if self is Stop.OPENER:
            return opens_sentence(word(), language)
        # "Fig. B", "Vol. IV", "5 p.m. EST" and "9 a.m. Monday" go on.
        key = word().rstrip(".")
        if opens_sentence(word(), language):
            return True
        short_capitals = key.isupper() and len(key) <= 4
        return not short_capitals and key.lower() not in language.calendar | language.name_tails


def last_words(text: str) -> list[str]:
    """The last few words of `text`. The final one is empty unless a word ends the text."""
    words = _WORD.findall(text[-48:])
    return words if words and text.endswith(words[-1]) else [*words, ""]


def stop_after(sentence: str, language: Language) -> Stop:
    """The kind of the full stop that follows `sentence`."""
    *earlier, word = last_words(sentence)
    previous = earlier[-1] if earlier else ""
    key = word.lower()
    if key in language.connectives:
        return Stop.NEVER
    if key in language.titles:
        # "Elm Dr.", "5th St.", "20 ms." and "the Dr." can end a sentence.
        named = len(earlier) > 1 and previous.istitle() and previous.lower() not in language.titles
        counted = word.islower() and previous[:1].isdigit()
        common = not word.istitle() or (previous[-2:-1].isalpha() and previous[0].isdigit())
        article = previous.lower() in language.articles
        return Stop.OPENER if named or counted or common or article else Stop.NEVER
    if key in ("a.m", "p.m") or (key == "m" and previous in ("a", "p")):
        # "At 5 a.m. Mr. Lee left": an opening phrase is no sentence.
        opening = 1 < len(earlier) <= 3 and earlier[0].lower() in language.joiners
        return Stop.NEVER if opening else Stop.CAPITAL
    unit = re.sub(r".*\d(?:.*/)?", "", key)  # of "$9/mo." or "5lbs."
    inches = unit == "in" and (unit != key or previous[-1:].isdigit())
    measure = key in language.name_parts and previous.isdigit()  # "6 ft."
    if inches or measure or unit in language.abbreviations:
        return Stop.CAPITAL
    if key in language.numbered:
        return Stop.NO_NUMBER
    if len(word) == 1 and word.lower() != word.upper():
        labelled = previous.lower() in language.labels or previous.isdigit() or "a" <= word <= "z"
        labelled |= previous in ("a", "an") and previous in language.articles  # "got an A."
        labelled &= not (word in "NSEW" and previous.isdigit())  # "100 N. Main St."
        return Stop.CAPITAL if labelled or (word == "I" and previous.islower()) else Stop.OPENER
    if key in language.name_parts or _DOTTED.fullmatch(word):
        return Stop.OPENER
    if len(word) <= 2 and word.isdigit():
        return Stop.NO_NOUN
    return Stop.CAPITAL if _NO_VOWEL.fullmatch(word) else Stop.ANYTHING


def opens_sentence(word: str, language: Language) -> bool:
    """Whether `word`, given with its full stop if it has one, is seldom part of a name."""
    if not word[:1].isupper() or re.fullmatch(r"\w\.", word):
        return False
    stem = re.split(r"['’.]", word)[0]
    if len(stem) > 1 and stem.isupper() and stem != "OK":
        return False
    key = word.lower().replace("’", "'").rstrip(".")
    titled = word.endswith(".") and key in language.titles
    return titled or key.endswith("n't") or stem.lower() in language.openers
