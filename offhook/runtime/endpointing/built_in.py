"""The built-in turn model: a logistic regression for English, and rules for other languages.

`python -m training.turn_model` makes the weights, partly from Google's Schema-Guided Dialogue data
set (Rastogi and others, 2020). Like that set, they are under CC BY-SA 4.0.
"""

import functools
import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from offhook.core.languages import code_of, language
from offhook.core.languages.backchannels import words_of
from offhook.core.turn_model import TurnSoFar
from offhook.runtime.endpointing import rules
from offhook.runtime.endpointing.features import features

WEIGHTS = Path(__file__).with_name("weights.npz")
STEP = 1 / 32  # of log-odds, in one unit of a stored weight
_DOUBT = 0.6  # the say of the least finished reading, against the likeliest's
_RUNS_ON = re.compile(r"[.!?] \S+$|^\W*$")  # a reading that adds a stray word, or has none


def end_probability(turn: TurnSoFar) -> float:
    """It takes about a millisecond, so it runs on the event loop."""
    if code_of(turn.language) != "en":
        return rules.end_probability(turn.text, language(turn.language), turn.alternatives)
    last = words_of(turn.text)[-1:]
    others = [t for t in turn.alternatives if words_of(t)[-1:] != last and not _RUNS_ON.search(t)]
    odds = [_log_odds(text, turn.prompt) for text in (turn.text, *others)]
    return 1 / (1 + math.exp(-(odds[0] + _DOUBT * (min(odds) - odds[0]))))


def warm() -> None:
    end_probability(TurnSoFar("It is four.", "How many?"))


def _log_odds(text: str, prompt: str) -> float:
    return STEP * int(_weights()[features(text, prompt)].sum())


@functools.cache
def _weights() -> NDArray[np.int16]:
    with np.load(WEIGHTS) as file:
        return np.asarray(file["weights"], np.int16)
