"""Real callers: turns of real calls, and digits by real speakers. The halves share no speaker."""

import json
import random
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.material import Clip, Half
from offhook.client.caller import SAMPLE_RATE
from offhook.core.audio import Samples
from offhook.media import files
from offhook.media.pcm import silence

DICTATION_PAUSE = 1.2
_LONGEST_PAUSE = 1.5  # seconds; what a caller says after a longer one counts as a new turn
_BETWEEN_DIGITS = 0.05
_NOT_WORDS = re.compile(r"\[\w+\]|<unk>")
_ASKS = re.compile(r"(?:^| and )(?:what|which|how|can you|is there)\b|\b(?:how can i|can you)\b")
_NUMBERS = (
    ("What's a good phone number for you?", (3, 3, 4)),
    ("Now I need the long number on your card.  Could you read it out?", (4, 4, 4, 4)),
    ("Do you have your order number handy?", (3, 3, 3)),
    ("Please read me the six-digit code that we sent you.", (2, 2, 2)),
    ("And your zip code?", (1, 1, 1, 1, 1)),
)


def call_turns(speech: Path, half: Half) -> list[Clip]:
    """The callers' turns, each with the agent's sentence before it."""
    calls = json.loads((speech / "calls.json").read_bytes())
    names = sorted(calls)
    chosen = {"tune": names[: len(names) // 2], "report": names[len(names) // 2 :], "all": names}
    return [turn for name in chosen[half] for turn in _turns(speech, name, calls[name])]


def _turns(speech: Path, name: str, segments: list[dict]) -> Iterator[Clip]:
    audio = files.read(speech / "calls" / f"{name}-caller.flac", SAMPLE_RATE)
    turns: list[tuple[str, list[tuple[float, float, str]]]] = []
    prompt, going_on = "", False
    for segment in segments:
        text = " ".join(_NOT_WORDS.sub("", segment["text"]).split())
        start = segment["start_ms"] / 1000
        if segment["role"] == "agent" and len(text.split()) > 1:  # and no backchannel
            prompt, going_on = _punctuated(text), False
        elif segment["role"] == "caller" and text:
            if not going_on or start - turns[-1][1][-1][1] > _LONGEST_PAUSE:
                turns.append((prompt, []))
            turns[-1][1].append((start, start + segment["duration_ms"] / 1000, text))
            going_on = True
    for prompt, parts in turns:
        starts, ends, texts = zip(*parts, strict=True)
        samples = audio[round(starts[0] * SAMPLE_RATE) : round(ends[-1] * SAMPLE_RATE)]
        pauses = tuple((e - starts[0], s - e) for e, s in zip(ends, starts[1:], strict=False))
        yield Clip(f"{name} {starts[0]:.0f} s", samples, " ".join(texts), (), prompt, pauses)


def _punctuated(text: str) -> str:
    """The transcripts have no punctuation. Only an agent's last question is kept."""
    if asks := list(_ASKS.finditer(text)):
        return f"{text[asks[-1].start() :].strip().capitalize()}?"
    return f"{text.capitalize()}."


def lone_digits(speech: Path, half: Half, count: int) -> list[Clip]:
    paths = _digit_files(speech, half)
    return [
        Clip(path.name, files.read(path, SAMPLE_RATE), path.name[0], (), "What is the next digit?")
        for path in random.Random(0).sample(paths, min(count, len(paths)))
    ]


def dictations(speech: Path, half: Half, count: int) -> list[Clip]:
    """Numbers of several kinds, put together from one speaker's digits."""
    paths, rng, clips = _digit_files(speech, half), random.Random(0), []
    speakers = sorted({path.name.split("_")[1] for path in paths})
    for n in range(count):
        speaker, (prompt, sizes) = speakers[n % len(speakers)], _NUMBERS[n % len(_NUMBERS)]
        own = [path for path in paths if path.name.split("_")[1] == speaker]
        groups = [rng.choices(own, k=size) for size in sizes]
        text = " ".join(path.name[0] for group in groups for path in group)
        sounds = [[files.read(path, SAMPLE_RATE) for path in group] for group in groups]
        parts = [_joined(group, _BETWEEN_DIGITS) for group in sounds]
        clips.append(with_pauses(f"{speaker} {text}", parts, text, prompt))
    return clips


def with_pauses(name: str, parts: list[Samples], text: str, prompt: str) -> Clip:
    ends = accumulate(len(part) / SAMPLE_RATE + DICTATION_PAUSE for part in parts[:-1])
    pauses = tuple((end - DICTATION_PAUSE, DICTATION_PAUSE) for end in ends)
    return Clip(name, _joined(parts, DICTATION_PAUSE), text, (), prompt, pauses)


def _joined(parts: list[Samples], gap: float) -> Samples:
    between = silence(round(gap * SAMPLE_RATE))
    return np.concatenate([piece for part in parts for piece in (between, part)][1:])


def _digit_files(speech: Path, half: Half) -> list[Path]:
    paths = sorted((speech / "more-digits").glob("*.wav"))
    first = min(path.name.split("_")[1] for path in paths)
    tune = half == "tune"
    return [p for p in paths if half == "all" or (p.name.split("_")[1] == first) == tune]
