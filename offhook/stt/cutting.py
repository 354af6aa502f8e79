"""Where to cut long speech, and how to join the texts of the pieces."""

from collections.abc import Iterable

import numpy as np

from offhook.core.audio import STT_RATE, Samples
from offhook.core.languages import code_of

_STEP = STT_RATE // 100
_UNSPACED = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})


def samples(seconds: float) -> int:
    return round(seconds * STT_RATE)


def best_cut(audio: Samples, earliest: int, latest: int) -> int:
    """The middle of the best pause between two positions, or failing that the quietest point.

    The hush before a "t" or "k" inside a word is as deep as a pause but shorter, so quiet is
    judged over several spans at once.
    """
    steps = audio[: len(audio) // _STEP * _STEP].reshape(-1, _STEP)
    power = np.einsum("ij,ij->i", steps, steps)
    power += power.mean() * 1e-4 + 1e-12  # below this, length counts and depth does not
    loudness = sum(np.log(np.convolve(power, np.ones(span), "same")) for span in (5, 15, 31))
    first = earliest // _STEP
    return (first + int(np.argmin(np.asarray(loudness)[first : latest // _STEP]))) * _STEP


def spaced(language: str | None) -> bool:
    """Whether the language is written with spaces between words."""
    return code_of(language) not in _UNSPACED


def join(texts: Iterable[str], language: str | None) -> str:
    return (" " if spaced(language) else "").join(text for text in texts if text)


def after(piece: str, whole: str) -> str:
    """What a reading of a whole clip has beyond a reading of its first piece."""
    return " ".join(whole.split()[len(piece.split()) :])
