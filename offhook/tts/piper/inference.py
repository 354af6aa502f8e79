"""A sentence from phoneme ids to audio, a step at a time through the scheduler."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from offhook.core.audio import Samples
from offhook.core.synthesizer import VoiceOptions
from offhook.tts.piper.fixed import FixedVits
from offhook.tts.piper.pace import FIRST, SHORTEST_FIRST, SIZES, Pace, fit
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.vits import Sentence, Text, Vits, Window

T = TypeVar("T", Text, Window)
R = TypeVar("R")

_LEVEL = 0.08  # the RMS that voices are brought to
_KNEE = 0.8


def load_model(weights: Path, device: torch.device, dtype: torch.dtype) -> Vits:
    return (FixedVits if device.type == "cuda" else Vits)(weights, device, dtype)


def slack_of(options: VoiceOptions) -> float | None:
    return options.slack() if options.slack else None


class Inference:
    def __init__(self, model: Vits, scheduler: Scheduler) -> None:
        self.model, self._scheduler = model, scheduler
        self.pace = Pace(model.hop / model.sample_rate)
        self.gain = 1.0

    def warm_up(self, text: Text) -> None:
        """Compile each window's kernels, time one, and find the gain that the voice needs. Blocks.

        Piper scales each finished sentence by its peak, which a stream cannot know in time.
        """
        # Once glibc has freed a block this large, it keeps a window's memory for the next one.
        np.empty(30 * 2**20, np.uint8)
        model, sizes = self.model, (FIRST, *SIZES)
        [sentence] = model.encode([text])
        audio = np.concatenate([model.render([(sentence, size)])[0] for size in sizes])
        self.gain = _LEVEL / max(float(audio.std()), _LEVEL / 10)
        self._render([(sentence, 24)])
        [sentence] = model.encode([text])
        for size in sizes:  # kernels are compiled for a number of threads
            if not self._scheduler.widened(partial(model.render, [(sentence, size)])):
                break

    async def encode(self, text: Text, options: VoiceOptions) -> Sentence:
        return await self._run(self.model.encode, text, options)

    async def play(
        self, sentence: Sentence, options: VoiceOptions, asked: int | None = None
    ) -> AsyncGenerator[tuple[Samples, bool], None]:
        """Audio, and whether it is the last. `asked` is the frames wanted in the first."""

        async def window(frames: int) -> Samples:
            return await self._run(self._render, (sentence, frames), options)

        audio = await window(SHORTEST_FIRST if asked and asked <= SHORTEST_FIRST else FIRST)
        while sentence.left and self._too_early(sentence, audio, asked, slack_of(options)):
            audio = np.concatenate([audio, await window(self._size(sentence, options))])
        if asked and len(audio) > (cut := asked * self.model.hop):
            yield audio[:cut], False
            audio = audio[cut:]
        yield audio, not sentence.left
        while sentence.left:
            yield await window(self._size(sentence, options)), not sentence.left

    def _too_early(
        self, sentence: Sentence, audio: Samples, asked: int | None, slack: float | None
    ) -> bool:
        """On a machine too slow for the voice, start late instead of stuttering."""
        if asked:
            return sentence.rendered < asked
        if slack is None:
            return False
        in_hand = max(slack, 0) + len(audio) / self.model.sample_rate
        return in_hand < self.pace.head_start(sentence.left)

    def _size(self, sentence: Sentence, options: VoiceOptions) -> int:
        if options.seed is not None:  # rounding depends on the cuts, so load must not
            return fit(sentence.left, 24 if sentence.rendered <= FIRST else 48)
        return self.pace.window(sentence.left, slack_of(options))

    async def _run(
        self, work: Callable[[Sequence[T]], Sequence[R]], item: T, options: VoiceOptions
    ) -> R:
        rows, exact = self.model.rows(item), options.seed is not None
        return await self._scheduler.run(work, item, slack_of(options), batch=rows, exact=exact)

    def _render(self, windows: Sequence[Window]) -> list[Samples]:
        sentence, frames = windows[0]
        steady, began = sentence.rendered and frames > SIZES[0], time.perf_counter()
        rendered = self.model.render(windows)
        if steady and len(windows) == 1:
            self.pace.record(frames, time.perf_counter() - began)
        return [limit(audio * np.float32(self.gain)) for audio in rendered]


def limit(audio: Samples) -> Samples:
    """Bend the peaks so that they never clip."""
    inside = audio.clip(-_KNEE, _KNEE)
    limited: Samples = inside + (0.99 - _KNEE) * np.tanh((audio - inside) / (0.99 - _KNEE))
    return limited
