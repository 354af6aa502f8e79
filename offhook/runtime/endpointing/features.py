"""What the English turn model sees of a turn. Any change here needs the model trained again."""

import re
import zlib
from collections.abc import Iterator

from offhook.core.languages import spoken_forms
from offhook.core.languages.backchannels import HESITATION, hummed_answer
from offhook.core.languages.questions import Wanted, named, wanted

SIZE = 2**18

_TOKEN = re.compile(r"[$£€]\d[\d,.]*\d|\d\d?:\d\d\b|[ap]\.m\b|[^\W_]+(?:'[^\W_]+)*|[@%]", re.I)
_SHAPES = {
    "<money>": r"[$£€].*",
    "<clock>": r"\d+:\d+",
    "<ampm>": r"[ap]\.?m|\d+[ap]m",
    "<nth>": r"\d+(?:st|nd|rd|th)",
    "<year>": r"(?:19|20)\d\d",
    "<small>": r"\d\d?|zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen",
    "<number>": r"\d+",
    "<mixed>": r"\w*\d\w*",
    "<letter>": r"[b-hj-z]",
    "<month>": r"january|february|march|april|june|july|august|september|october|november|december",
    "<weekday>": r"(?:mon|tues|wednes|thurs|fri|satur|sun)day",
    "<um>": HESITATION.pattern,
}
_SHAPE = re.compile("|".join(f"({pattern})" for pattern in _SHAPES.values()))
_ENDING = re.compile(r"(\.\.\.|…|[-–—,;:.!?])?[\"'”’)]*$")
_MARKS = {"…": "...", "–": "...", "—": "...", "-": "...", ";": ",", ":": ",", "!": "."}
_ASKS_WHAT = {"what", "who", "where", "which", "how", "when", "why"}
_FILLERS = re.compile(rf"\b(?:{HESITATION.pattern})\b", re.IGNORECASE)
_INTRODUCTION = re.compile(
    r"(?:\W*\b(?:hi|hello|hey|good \w+|yes|yeah|okay|oh|well|so|u[hm]+|there)\b"
    r"(?: (?-i:[A-Z])\w+)??)*"
    r"(?:\W*\b(?:my name(?: is|'s)|this is|it's|i'm|i am)(?: (?-i:[A-Z])[\w'-]*\.?){1,3})?\W*",
    re.IGNORECASE,
)
_SPELLING = re.compile(r"\b(?:as in|for|like|double)\b|\b[A-Z]+\W*$")
_BEGUN = {  # whether the answer looks like such a value, or the start of one
    "birth": r"(?i)\d|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|"
    r"the \w+(?:st|nd|rd|th)\b)",
    "address": r"(?i)\d|\b(?:street|road|avenue|"
    r"zero|one|two|three|four|five|six|seven|eight|nine)\b",
    "email": r"(?i)@|\w\.\w|\b(?:at|dot|underscore)\b|"
    r"^(?:it's |\W)*(?!no\b|why|sorry|pardon)\w+\W*$",
}
_PARTS = {  # of the answers that come in several
    "birth": {
        "month": r"(?i)\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
        "year": r"\b(?:19|20)\W{0,2}\d\d\b|\d\D+\d+\D+\d\d\b|\d{6}"
        r"|(?i:(?:teen|twenty|thousand) \w+)",
    },
    "address": {
        "street": r"(?i)\b(?:street|st|road|rd|avenue|ave|drive|lane|way|court|boulevard|place)\b",
        "zip": r"\D{8}.*\b(?:\d\W{0,2}){5}$",
    },
    "email": {"at": r"(?i)@|\bat\b", "dot": r"(?i)(?:@|\bat ).*(?:\.|dot )(?!co\b)[a-z]{2,4}\W*$"},
}


def features(text: str, prompt: str) -> list[int]:
    """Places among the weights."""
    names = {*_features(text.strip()[-240:].replace("’", "'"), prompt)}
    return [zlib.crc32(name.encode(errors="replace")) % SIZE for name in names]


def _features(text: str, prompt: str) -> Iterator[str]:
    """A value that is being dictated is judged by its form, and anything else by its words."""
    asked, written = wanted(prompt), _TOKEN.findall(text) or [""]
    if (
        hummed_answer(text) is not None
        and _shape(written[0].lower()) == "<um>"
        and len(written) < 4
    ):
        written = ["yes"]
    words = [_shape(word.lower()) for word in written]
    ending = _ENDING.search(text)
    mark = _MARKS.get(mark := (ending and ending[1]) or "", mark)
    # The caller may name a value that the agent did not ask for: "the zip code is 700".
    own = Wanted(named(" ".join(written[-22:]).lower()) or "none")
    value = own if own.dictated and not asked.dictated else asked
    digits, length = _last_digits(text), _bucket(len(words))
    letters = len(written[-1]) == 1 and len(written) > 1 and len(written[-2]) == 1 and not digits
    options = re.findall(r"(\w+),? or (\w+)", prompt[-120:].lower())
    if len(words) == 1 and any(written[0].lower() in pair for pair in options):
        yield "offered"
    elif digits and asked.kind == "yes_no" and re.search(r"(?:\d\W{0,2}){5}", prompt[-120:]):
        yield "correction"
    elif digits and (
        value.dictated or (len(digits) > 2 and value.kind in ("none", "open", "other"))
    ):
        yield from _number(
            digits, value, bare=sum(word[:1] != "<" for word in words if word != "one") < 1
        )
    elif letters or (value.kind == "spelling" and (length < 5 or _SPELLING.search(text))):
        yield "spelling"
    elif value.kind in _PARTS and re.search(_BEGUN[value.kind], text):
        has = [part for part, pattern in _PARTS[value.kind].items() if re.search(pattern, text)]
        yield from (
            f"{value.kind} has {has}",
            f"{value.kind} has {has} {words[-1][:1] == '<' and words[-1]}",
        )
    elif value.dictated and len(words) <= 2:
        yield from ("lead-in", f"lead-in {words[0]}")
    elif len(words) <= 10 and _INTRODUCTION.fullmatch(text) and value.kind in ("none", "open"):
        yield from (f"introduction {len(words) > 3}", f"introduction {words[-1]} {mark}")
    else:
        yield from _wording(text, words, mark, value.kind)


def _number(digits: str, value: Wanted, bare: bool) -> Iterator[str]:
    count, first = min(len(digits), 17), digits[0]
    if value.length:
        yield f"enough {max(-1, min(1, count - value.length))}"
    elif value.dictated:
        yield from (f"digits {value.kind}", f"digits {value.kind} {count}")
        yield f"digits {value.kind} {count} from {first if first in '013' else ''}"
    else:
        yield f"digits {count} {bare}"


def _wording(text: str, words: list[str], mark: str, kind: str) -> Iterator[str]:
    third, second, last = ["", "", *words][-3:]
    sentence = _TOKEN.findall(re.split(r"(?<=\w\w[.!?]) ", text)[-1].lower()) or [""]
    name = len(sentence) > 1 and _TOKEN.findall(text)[-1].istitle()
    what = mark == "?" and any(word.partition("'")[0] in _ASKS_WHAT for word in sentence)
    yield from ("bias", f"last {last}", f"two {second} {last}", f"three {third} {second} {last}")
    yield from (f"after {second} {name}", f"name {name} {len(last) == 1 or last == '<letter>'}")
    yield from (f"mark {mark}", f"what {what}", f"what {what} {last}")
    yield f"opens {_shape(sentence[0])} {_bucket(len(sentence))}"
    yield from (f"asked {kind} {min(len(words), 3)}", f"asked {kind} last {last}")
    if len(words) <= 3:
        yield from (f"whole {words}", f"whole {words} {kind}")


def _shape(word: str) -> str:
    found = _SHAPE.fullmatch(word)
    return [*_SHAPES][found.lastindex - 1] if found and found.lastindex else word


def _bucket(count: int) -> int:
    return min(count, 4) + (count > 6) + (count > 10)


def _last_digits(text: str) -> str:
    """Those of the number that the text ends with, however it is written."""
    words = spoken_forms.words(_FILLERS.sub("", text[-120:]))
    numbers = [*spoken_forms.numbers(words, spoken_forms.number_words("en"))]
    return numbers[-1].digits if numbers and numbers[-1].end == words[-1].end else ""
