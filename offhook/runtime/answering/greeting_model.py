"""How likely a greeting's words are to be a person's, a voicemail's, a menu's or a screener's.

It is a logistic regression, made by `training/greeting_model.py`. Pieces of words are among its
features, so that a word which is misheard still counts.
"""

import re
import zlib
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from offhook.core.call import AnsweredBy

KINDS: tuple[AnsweredBy, ...] = ("person", "voicemail", "menu", "screener")
SIZE = 2**14
WEIGHTS = Path(__file__).with_name("weights.npz")
_NUMBER = re.compile(r"\b(?:\d+|zero|one|two|three|four|five|six|seven|eight|nine)\b")
_ACCENTS = str.maketrans("áàéèíóúüñ", "aaeeiouun", "'\u2019")
_LONGEST = 80  # words that are read


def plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower().translate(_ACCENTS)))


def features(text: str) -> list[int]:
    words = _NUMBER.sub("#", plain(text)).split()[:_LONGEST]
    found = [*words, *map(" ".join, pairwise(["^", *words, "$"]))]
    found += [f"~{f' {word} '[at : at + 4]}" for word in words for at in range(len(word) - 1)]
    found += [f">{count}" for count in (-1, 2, 4, 6, 9, 12, 16, 20) if len(words) > count]
    found += ["?"] * ("?" in text) + ["?$"] * text.rstrip().endswith("?")
    return sorted({zlib.crc32(each.encode()) % SIZE for each in found})


@lru_cache(256)  # it is asked every 20 ms
def odds(text: str) -> dict[AnsweredBy, float]:
    scores = _weights()[features(text)].sum(axis=0)
    shares = np.exp(scores - scores.max())
    return dict(zip(KINDS, (shares / shares.sum()).tolist(), strict=True))


@cache
def _weights() -> np.ndarray:
    weights: np.ndarray = np.load(WEIGHTS)["weights"].astype(np.float32)
    return weights
