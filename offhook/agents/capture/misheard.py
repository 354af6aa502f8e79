"""Mends what a recogniser makes of a spelt name.

Each rule needs other signs that the caller is spelling that way, since its words are also names.
"""

import difflib
import re

from offhook.core.languages.spoken_forms import ALPHABET

_AS_IN = re.compile(
    r"\b(?:(?:(?:\w,?|\w{2,3})(?: as| is|['’]s) (?:in|an?)|(?:\w\.? )?\w*[ae]z[ie]n(?= \w{3}))"
    r"|\w like in|(?:^|(?<=[,.] ))as in)(?= )",
    re.IGNORECASE,
)
_N = re.compile(
    r"(?:^\W*|(?<=\b\w)\W+)(?:(?:[Aa]nd|[Ii]n)(?=\W+\w\W+\w\b)|(?:[AaIi]n|[Aa]nd)(?=\W+[A-Z]{2}))"
    r"|^[Aa]nd(?= \w\W*$)"
)
_I_M = re.compile(r"(?<=\b\w)\W+I am\b(?=\W*$|\W+\w\b)")
_LIKE, _LIKE_AT_AN_END = 0.6, 0.75  # "thank you" and the name itself come at the ends


def as_in(said: str) -> str:
    """ "L as in" is also written "L is in", "L as an" or "Alazin", or loses its letter."""
    return _AS_IN.sub("x as in", said) if re.search(r"(?i)\bas in\b", said) else said


def letters(said: str) -> str:
    """Among letters, "and" is N and "I am" is I, M. But "and" before the last one is the word."""
    return _I_M.sub(" i m", _N.sub(" n", said))


def nato(tokens: list[str]) -> list[str]:
    """Where half of them are of the NATO alphabet, "Gulf" and "Lehman" are too."""
    exact = [n for n, token in enumerate(tokens) if token.lower() in ALPHABET]
    if not exact or 2 * len(exact) < len(tokens):
        return tokens
    spelt = "".join(tokens[n][0] for n in exact).lower()

    def mended(n: int, word: str) -> list[str]:
        like = _LIKE if exact[0] < n < exact[-1] else _LIKE_AT_AN_END
        doubted = len(word) > 3 and word != spelt
        return difflib.get_close_matches(word, ALPHABET, 1, like) if doubted else []

    return [(mended(n, token.lower()) or [token])[0] for n, token in enumerate(tokens)]
