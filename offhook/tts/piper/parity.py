"""Whether a device gives the CPU's audio. This needs only torch and numpy."""

import math
from pathlib import Path

import numpy as np
import torch

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.tts.piper.decoder import Carry
from offhook.tts.piper.pace import FIRST, SIZES
from offhook.tts.piper.vits import Sentence, Text, Vits

_SOUNDS_MATCH = 25  # dB, of what the encoder gives


def decibels(reference: Samples, audio: Samples) -> float:
    """How far below the reference the difference is."""
    if reference.shape != audio.shape:
        return -math.inf
    error = float(np.square(reference - audio).sum())
    if not math.isfinite(error):
        return -math.inf
    return 10 * math.log10(float(np.square(reference).sum()) / error) if error else math.inf


def needed_match(model: Vits) -> int:
    """bfloat16 keeps 8 bits of each number; float16 and CUDA's convolutions (TF32) keep 11."""
    if model.decoder.dtype == torch.float32 and model.device.type == "cpu":
        return 60
    return 25 if model.decoder.dtype == torch.bfloat16 else 35


def verify(model: Vits, weights: Path, ids: list[int]) -> None:
    """Raise unless a model that batches says a sentence as the CPU does, alone and in a batch."""
    cpu = Vits(weights, torch.device("cpu"))
    [wanted] = cpu.encode([Text(ids)])
    [reference] = cpu.render([(_unrendered(wanted), FIRST + SIZES[-1])])
    for rows in (1, 2, model.rows(Text(ids))):
        for sentence in model.encode([Text(ids)] * rows):
            if not same_sounds(wanted, sentence):
                raise OffhookError("its encoder does not agree with the CPU's")
        sentences = [_unrendered(wanted) for _ in range(rows)]
        windows = [model.render([(one, size) for one in sentences]) for size in (FIRST, SIZES[-1])]
        for parts in zip(*windows, strict=True):
            audio = np.concatenate(parts)
            if not np.isfinite(audio).all():
                raise OffhookError("its audio holds NaNs")
            length = min(len(audio), len(reference))
            match = decibels(reference[:length], audio[:length])
            if match < needed_match(model):
                raise OffhookError(f"its audio matches the CPU's to only {match:.0f} dB")


def same_sounds(wanted: Sentence, got: Sentence) -> bool:
    """Each id is compared at its own first frame, so that one rounding does not shift the rest."""
    if np.abs(np.diff(wanted.starts) - np.diff(got.starts)).max() > 1:
        return False
    ours, theirs = (one.latent[one.starts[:-1]].numpy() for one in (wanted, got))
    return decibels(ours, theirs) >= _SOUNDS_MATCH


def _unrendered(sentence: Sentence) -> Sentence:
    return Sentence(sentence.latent, sentence.starts, Carry([len(sentence.latent)]))
