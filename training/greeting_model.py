"""Trains the model of who answered: `python -m training.greeting_model`.

Its texts are model-written: `greetings.json` here, and the benchmark's `tune` half.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from offhook.runtime.answering.greeting_model import KINDS, SIZE, WEIGHTS, features

_HERE = Path(__file__).parent
_COPIES, _STEPS, _RATE, _DECAY = 6, 150, 0.05, 2e-4


def misheard(text: str, chance: random.Random) -> str:
    """With some words lost or cut short, and often without its question marks."""
    words = [word[: -1 if chance.random() < 0.1 else None] for word in text.split()]
    kept = " ".join(word for word in words if chance.random() > 0.12) or text
    return kept.replace("?", ".") if chance.random() < 0.3 else kept


def fit(examples: Sequence[tuple[str, int]]) -> np.ndarray:
    chance = random.Random(0)
    copies = [(misheard(text, chance), kind) for text, kind in examples for _ in range(_COPIES)]
    rows, kinds = zip(*((features(text), kind) for text, kind in [*examples, *copies]), strict=True)
    columns, lengths = np.concatenate(rows), np.array(list(map(len, rows)))
    starts, wanted = np.cumsum(lengths) - lengths, np.eye(len(KINDS))[list(kinds)]
    weights, mean, square = np.zeros((3, SIZE, len(KINDS)))
    for step in range(1, _STEPS + 1):  # by Adam
        shares = np.exp(np.add.reduceat(weights[columns], starts))
        errors = np.repeat(shares / shares.sum(axis=1, keepdims=True) - wanted, lengths, axis=0)
        slope = np.stack([np.bincount(columns, each, SIZE) for each in errors.T], axis=1)
        slope = slope / len(rows) + _DECAY * weights
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        weights -= _RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return np.array(weights, np.float16)


def labelled(texts: dict[str, list[str]]) -> list[tuple[str, int]]:
    return [(text, n) for n, kind in enumerate(KINDS) for text in texts[kind]]


if __name__ == "__main__":
    own = json.loads((_HERE / "greetings.json").read_bytes())
    tune = json.loads((_HERE.parent / "benchmarks/greetings.json").read_bytes())["tune"]
    np.savez_compressed(WEIGHTS, weights=fit(labelled(own) + labelled(tune)))
