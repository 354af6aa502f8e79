"""Whisper writes something for any sound. These checks hold its text against the audio.

Its own no-speech probability cannot do that alone: a small model rates a real "eight" as less
like speech than a fan.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from offhook.core.audio import STT_RATE, Samples
from offhook.media import vad

_SOUND_EFFECT = re.compile(r"\[[^\]]*\]|\([^)]*\)|\*[^*]*\*|[♪♫]")
_LONGEST_LOOP = 64  # tokens


@dataclass(frozen=True)
class VoicedSeconds:
    """How many seconds of a clip are probably speech, and how many clearly are."""

    probable: float
    clear: float

    @classmethod
    def of(cls, probabilities: Samples) -> "VoicedSeconds":
        step = vad.HOP / STT_RATE
        return cls(
            float((probabilities > 0.35).sum()) * step, float((probabilities > 0.85).sum()) * step
        )


def ranked(totals: Sequence[tuple[list[int], float]]) -> list[tuple[list[int], float]]:
    """A beam search's results with their whole log-probabilities, the best first.

    Saying a sentence again is easy to predict, so it lifts the mean log-probability that beams
    are ranked by. Here a token counts towards the length only once.
    """
    return sorted(totals, key=lambda beam: -beam[1] / len(set(beam[0])) if beam[0] else math.inf)


def spoken(text: str) -> str:
    """The text without notes such as "[Music]"; empty if no word is left."""
    text = " ".join(_SOUND_EFFECT.sub(" ", text).split())
    return text if any(character.isalnum() for character in text) else ""


def is_invented(text: str, voiced: VoicedSeconds, log_probability: float, no_speech: float) -> bool:
    """The less sure the model is, the more clear speech its words need behind them."""
    words = len(text.split())
    if voiced.clear >= 0.6:
        return False
    if words > 2 + 7 * voiced.probable:
        return True
    doubtful = log_probability < -1.0 or no_speech > 0.5
    return doubtful and voiced.clear <= 0.15 * (words - 1)


def repeats_itself(text: str, voiced: VoicedSeconds) -> bool:
    """Whether it is one thing said twice, or repeats faster than people speak: worth a retry."""
    words = re.findall(r"\w+", text.casefold())
    half = len(words) // 2
    if half and words[:half] == words[half:]:  # too short to judge by pace, as in "9 9"
        return True
    runs = list(zip(words, words[1:], words[2:], strict=False))
    return len(words) > 3 + 5 * voiced.probable and len(set(runs)) < 0.75 * len(runs)


def without_loop(tokens: Sequence[int]) -> list[int]:
    """A decode that never ended, with the cycle that it ended in left only once."""
    keep = len(tokens)
    for period in range(1, min(_LONGEST_LOOP, len(tokens) // 2) + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= max(period, 4):
            keep = min(keep, end)
    return list(tokens[:keep])
