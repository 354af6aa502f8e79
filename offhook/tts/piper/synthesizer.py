"""The embedded synthesizer: Piper voices, streamed a window at a time on the shared workers."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.synthesizer import AudioDelta, VoiceOptions, Word
from offhook.core.workers import Workers
from offhook.tts.piper.scheduler import FIRST, SHORTEST_FIRST, fit
from offhook.tts.piper.vits import Sentence, fastest_dtype, find_device
from offhook.tts.piper.voices import NAME, Voice

T = TypeVar("T")

MAX_GUESTS = 3
"""How many voices stay loaded only because a request named them."""


class PiperSynthesizer:
    def __init__(
        self, voice: str, workers: Workers, device: str = "auto", *, float32: bool = False
    ) -> None:
        """Blocks until `voice` is ready. `float32` turns down bfloat16 on a CPU that has it."""
        self._workers = workers
        self._device = find_device(device)
        self._dtype = torch.float32 if float32 else fastest_dtype(self._device)
        self._loaded: dict[str, Voice] = {}
        self._guests: list[str] = []
        self._loading = threading.Lock()
        self._loader = ThreadPoolExecutor(1, "offhook-voice-loader")  # downloads hold no worker
        self.default = self.load(voice)
        self.rate = self._loaded[self.default].model.rate
        """Of the default voice. Each delta carries its own."""

    @property
    def voices(self) -> list[str]:
        return list(self._loaded)

    def load(self, voice: str) -> str:
        """Load a Piper name or an .onnx file for good, and return the name to ask for. Blocks."""
        self._load(voice, guest=False)
        return Path(voice).stem

    def _load(self, source: str, guest: bool) -> Voice:
        name = Path(source).stem
        with self._loading:
            voice = self._loaded.get(name)
            if voice is None:
                _use_threads(self._workers.width)
                voice = self._loaded[name] = Voice(source, self._device, self._dtype)
                if guest:
                    self._guests.append(name)
            elif source != name and Path(source).expanduser() != voice.files.onnx:
                raise OffhookError(f"cannot load {source}: another voice is already named {name}")
            if not guest and name in self._guests:
                self._guests.remove(name)
            if len(self._guests) > MAX_GUESTS:
                del self._loaded[self._guests.pop(0)]  # streams that use it keep it alive
            return voice

    async def _voice(self, name: str) -> Voice:
        if voice := self._loaded.get(name):
            return voice
        if not NAME.fullmatch(name):  # a request never opens a file
            raise OffhookError(
                f"unknown voice {name[:80]!r}: use {', '.join(self.voices)} or another Piper name"
            )
        return await asyncio.wrap_future(self._loader.submit(self._load, name, guest=True))

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        if not 0.25 <= options.speed <= 4:
            raise OffhookError(f"speed must be from 0.25 to 4, not {options.speed}")
        if (options.first_window or 0) < 0:
            raise OffhookError(f"the first window cannot have {options.first_window} frames")
        speech = _Speech(await self._voice(options.voice or self.default), self._workers, options)
        index = 0
        async for clause in clauses:
            async with aclosing(speech.say(clause.rstrip(), index)) as deltas:
                async for delta in deltas:
                    yield delta
            index += 1


class _Speech:
    """One stream. It works only while its reader waits, one job a window."""

    def __init__(self, voice: Voice, workers: Workers, options: VoiceOptions) -> None:
        self.voice, self.workers, self.options = voice, workers, options
        self.first_window = options.first_window
        self.generator = torch.Generator()
        if options.seed is None:
            self.generator.seed()
        else:
            self.generator.manual_seed(options.seed % 2**64)

    async def say(self, clause: str, index: int) -> AsyncGenerator[AudioDelta, None]:
        rate, start, at, ended = self.voice.model.rate, 0, 0.0, False
        while start < len(clause):
            sentence, words, start = await self._run(
                partial(self.voice.encode, clause, start, at, self.generator, self.options.speed)
            )
            if sentence is None:
                continue
            async with aclosing(self._play(sentence)) as windows:
                async for audio, final in windows:
                    ended = final and start >= len(clause)
                    yield AudioDelta(audio, rate, index, words, ended)
                    words = list[Word]()
            at += sentence.samples / rate
        if not ended:
            yield AudioDelta(np.zeros(0, np.float32), rate, index, last=True)

    async def _play(self, sentence: Sentence) -> AsyncGenerator[tuple[Samples, bool], None]:
        """A sentence's audio, and whether that is the last of it."""
        asked, self.first_window = self.first_window, None
        short = asked and asked <= SHORTEST_FIRST
        audio = await self._render(sentence, SHORTEST_FIRST if short else FIRST)
        while sentence.left and self._too_early(sentence, audio, asked):
            audio = np.concatenate([audio, await self._render(sentence, self._size(sentence))])
        if asked and len(audio) > (cut := asked * self.voice.model.hop):
            yield audio[:cut], False
            audio = audio[cut:]
        yield audio, not sentence.left
        while sentence.left:
            yield await self._render(sentence, self._size(sentence)), not sentence.left

    def _too_early(self, sentence: Sentence, audio: Samples, asked: int | None) -> bool:
        """On a machine too slow for the voice, start late instead of stuttering."""
        if asked:
            return sentence.rendered < asked
        if (slack := self._slack()) is None:
            return False
        in_hand = max(slack, 0) + len(audio) / self.voice.model.rate
        return in_hand < self.voice.pace.head_start(sentence.left)

    def _size(self, sentence: Sentence) -> int:
        if self.options.seed is not None:  # rounding depends on the cuts, so load must not
            return fit(sentence.left, 24 if sentence.rendered <= FIRST else 48)
        return self.voice.pace.window(sentence.left, self._slack())

    def _slack(self) -> float | None:
        return self.options.slack() if self.options.slack else None

    async def _render(self, sentence: Sentence, frames: int) -> Samples:
        return await self._run(partial(self.voice.render, sentence, frames))

    async def _run(self, job: Callable[[], T]) -> T:
        def on_worker() -> T:
            _use_threads(self.workers.width)
            return job()

        return await self.workers.run(on_worker, self._slack())


def _use_threads(count: int) -> None:
    """torch keeps this setting for each thread, and changing it empties its kernel cache."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
