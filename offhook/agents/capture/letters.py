"""Spelled names, and email addresses."""

import re
from collections.abc import Iterator

from offhook.agents.capture import misheard
from offhook.agents.capture.choices import YesNo
from offhook.agents.capture.edits import edited
from offhook.agents.capture.kind import PERHAPS_MORE, UNFINISHED, WHOLE, Kind
from offhook.agents.capture.numerals import with_numerals
from offhook.core.languages.backchannels import HESITATION
from offhook.core.languages.spoken_forms import ALPHABET
from offhook.core.languages.table import pairs

_NAMES = pairs(
    """ay: a; bee: b; be: b; see: c; sea: c; dee: d; ef: f; eff: f; gee: g; aitch: h; haitch: h;
    eye: i; jay: j; kay: k; el: l; ell: l; em: m; en: n; oh: o; pee: p; pea: p; cue: q; queue: q;
    are: r; ar: r; ess: s; es: s; tee: t; tea: t; you: u; vee: v; ex: x; why: y; zee: z; zed: z"""
)
_SIGNS = {"apostrophe": "'", "hyphen": "-", "dash": "-", "space": " "}
_EMAIL_SIGNS = {"at": "@", "dot": ".", "period": ".", "point": ".", "underscore": "_", "plus": "+"}
_EMAIL_SIGNS |= {"hyphen": "-", "dash": "-", "minus": "-"}
_TOKEN = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_AS_IN = re.compile(r"\b(?:\w+,? as in (?:an? |the )?|\w (?:for|like) )(\w)[\w-]*", re.I)
_LINK = re.compile(r"\b(?:and|then)\b(?! I [a-z]{2})")  # but "and I think" ends a spelling
_REPEAT = re.compile(r"\b(double|triple)[ -](\w+)", re.IGNORECASE)
_UNSAID = re.compile(
    rf"\b(?:capital|uppercase|lowercase|letter|(?-i:{HESITATION.pattern}))\b", re.I
)
_LEAD_IN = re.compile(
    r"^(?:\W*\b(?:yes|yeah|sure|ok|okay|no|sorry|so|well|it's|it is|that's|that is|use|try|"
    r"(?:you can )?(?:send|e-?mail) (?:it|that|me) (?:to|at)|"
    r"(?:my|the) (?:\w+ )?(?:(?:sur)?name|e-?mail|address)(?: is|'s))(?=[\s,.!:]+\s|\s))*\W*",
    re.IGNORECASE,
)
_I_AM = re.compile(r"^\W*(?:(?:hi|hello)\W+)?I am\b", re.I)
_EMAIL = re.compile(r"[a-z0-9][\w+-]*(?:\.[\w+-]+)*@(?:[a-z0-9-]+\.)+[a-z]{2,}", re.ASCII)


def _expanded(said: str) -> str:
    """ "D as in boy, double L" is "b, L L": the word is heard better than the letter."""

    def repeat(found: re.Match[str]) -> str:
        if found[0].lower() == "double you":
            return "w"
        return " ".join([found[2]] * (2 if found[1].lower() == "double" else 3))

    text = _AS_IN.sub(r"\1", said.replace("’", "'"))
    return _REPEAT.sub(repeat, _UNSAID.sub("", re.sub(r"(?i)\bx-ray", "x", text)))


def _tokens(said: str) -> list[str]:
    text = misheard.letters(_expanded(misheard.as_in(said)))
    return misheard.nato(_TOKEN.findall(_LINK.sub("", text)))


def _runs(said: str) -> Iterator[str]:
    """Each stretch of spelling. "You" and "are" are letters only beside some that surely are."""
    run, sure = "", 0
    for token in [*_tokens(said), "end"]:
        word = token.lower()
        if word in ALPHABET or (word.isalpha() and (len(word) == 1 or token.isupper())):
            run, sure = run + (word[0] if word in ALPHABET else word), sure + 1
        elif word in _NAMES or (word in _SIGNS and run):
            run += _NAMES.get(word) or _SIGNS[word]
        else:
            if sure or len(run) > 3:
                yield run.strip(" -")
            run, sure = "", 0


def _letters(said: str) -> str:
    name, _, rest = said.replace(",", " ").replace(".", " ").partition(" ")
    if len(name) > 2 and name.lower() in _runs(rest):  # "Mike, M I K E" has no letter Mike
        return name.lower()
    return max(reversed(list(_runs(said))), key=len, default="")


def _aloud(text: str, signs: dict[str, str]) -> str:
    names = {sign: name for name, sign in reversed(signs.items())}
    return ", ".join(names.get(character, character.upper()) for character in text)


class Spelling(Kind):
    """A name that is spelt out, for `call.ask`. Each of its parts gets a capital."""

    confirm = True
    expects = "letters"
    help = "Please spell it, letter by letter. You can say, B as in boy."

    def read(self, said: str) -> str | None:
        agrees = (
            re.match(r"(?i)\W*(?:yes|yeah|yep|no|nope)\b", said) and YesNo().bare(said) is not None
        )
        said = _I_AM.sub("", _LEAD_IN.sub("", said)).strip()
        if len(letters := _letters(said)) > 1:
            return letters.title()
        if agrees:  # which answers some other question
            return None
        plain = re.fullmatch(r"[^\W\d_]{2,}(?:['-][^\W\d_]+)*|[^\W\d_]'\w+", said.strip(" .!"))
        return plain[0].title() if plain else None

    def guessed(self, said: str) -> bool:
        return len(_letters(said)) < 2

    def corrected(self, value: str, said: str) -> str | None:
        if new := edited(value.lower(), said, _letters):
            return new.title()
        whole = len(_letters(said)) >= max(3, len(value) - 1) and not re.search(
            r" (not|with) ", said
        )
        return self.read(said) if whole else None

    def spoken(self, value: str) -> str:
        return f"{value}, spelt {_aloud(value, _SIGNS)}"  # letters alone are easy to mishear

    def judge(self, said: str) -> float | None:
        return PERHAPS_MORE  # nothing tells that a name is over


class Email(Kind):
    """An email address, for `call.ask`."""

    confirm = True
    help = "Please spell it, with at and dot where they come."

    def read(self, said: str) -> str | None:
        if written := _EMAIL.search(said.lower()):
            before = _LEAD_IN.sub("", said[: written.start()])
            if not before or re.search(r"\b(?:is|to|use|try) $", before):
                return written[0]
        text = _expanded(_LEAD_IN.sub("", said))
        text = re.sub(
            r"\b\w(?:(?:-\w\b){2,}|(?:\.\w\b){2,})", lambda m: re.sub(r"\W", " ", m[0]), text
        )
        text = re.sub(r"[,!?]|\.(?= |$)|\b(?:all one word|please|thanks|thank you)\b", " ", text)
        words = re.sub(
            r"((?:\.|dot )(?:com|net|org|edu|gov)) (?!dot).*", r"\1", with_numerals(text)
        ).split()
        found = _EMAIL.fullmatch("".join(_EMAIL_SIGNS.get(word, word) for word in words))
        return found[0] if found else None

    def guessed(self, said: str) -> bool:
        return not _EMAIL.fullmatch(said.strip().lower())

    def corrected(self, value: str, said: str) -> str | None:
        name, _, domain = value.partition("@")
        if new := edited(name, said, _letters):
            return f"{new}@{domain}"
        rest = re.sub(r"^at ", "", _LEAD_IN.sub("", said))
        return self.read(f"{name}@ {rest}") if rest != _LEAD_IN.sub("", said) else self.read(said)

    def spoken(self, value: str) -> str:
        name, _, domain = value.partition("@")
        return f"{_aloud(name, _EMAIL_SIGNS)}, at {domain.replace('.', ' dot ')}"

    def judge(self, said: str) -> float | None:
        if not (address := self.read(said)):
            return UNFINISHED if len(said) > 3 else None
        return PERHAPS_MORE if address.endswith((".co", ".ac")) else WHOLE
