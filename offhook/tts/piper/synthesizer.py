"""Piper voices, streamed a window at a time on the shared workers."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from offhook.core.capabilities import Capabilities
from offhook.core.errors import Failure
from offhook.core.synthesizer import AudioDelta, ReusableClause, VoiceOptions, Word
from offhook.core.workers import Workers
from offhook.media.pcm import EMPTY
from offhook.tts.phrases import Phrases
from offhook.tts.piper.inference import slack_of
from offhook.tts.piper.languages import KNOWN_VOICES, NAME, default_voice, family
from offhook.tts.piper.scheduler import use_threads
from offhook.tts.piper.vits import Text
from offhook.tts.piper.voices import Voice, load_voice, places

log = logging.getLogger(__name__)

MAX_REQUESTED = 3
"""How many voices stay loaded only because a request named them."""


class PiperSynthesizer:
    def __init__(
        self,
        voice: str | None,
        workers: Workers,
        device: str = "auto",
        *,
        language: str = "en",
        float32: bool = False,
    ) -> None:
        """Blocks until `voice`, or else the one for the server's `language`, is ready.

        `float32` turns down half precision.
        """
        self._workers = workers
        self._language = language
        self._places = places(device, workers, float32)
        self._phrases = Phrases()
        self.voices: dict[str, Voice] = {}
        """Those that are loaded, by name."""
        self._requested: list[str] = []
        self._loading = threading.Lock()
        self._loader = ThreadPoolExecutor(1, "offhook-voice-loader")  # downloads hold no worker
        self.default = self.load(voice or default_voice(language))
        if family(language) != "en" and not self.voices[self.default].speaks(language):
            log.warning("the voice %s does not speak %s, so another will", self.default, language)
            self.load(default_voice(language))
        self.sample_rate = self.voices[self.default].model.sample_rate
        """Of the default voice. Each delta carries its own."""

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            word_times=True,
            voices=tuple(dict.fromkeys([*self.voices, *KNOWN_VOICES])),
            default_voice=self.default,
            any_language=True,
            first_window=True,
            embedded=True,
        )

    def load(self, voice: str) -> str:
        """Load a Piper name or an .onnx file for good, and return the name to ask for. Blocks."""
        self._load(voice, requested=False)
        return Path(voice).stem

    def _load(self, source: str, requested: bool) -> Voice:
        name = Path(source).stem
        with self._loading:
            voice = self.voices.get(name)
            if voice is None:
                log.info("loading the voice %s", source)
                use_threads(self._workers.width)
                voice = self.voices[name] = load_voice(source, self._places)
                if requested:
                    self._requested.append(name)
            elif source != name and Path(source).expanduser() != voice.files.onnx:
                raise Failure(f"cannot load {source}: another voice is already named {name}")
            if not requested and name in self._requested:
                self._requested.remove(name)
            if len(self._requested) > MAX_REQUESTED:
                del self.voices[self._requested.pop(0)]  # streams that use it keep it alive
            return voice

    async def _voice(self, name: str) -> Voice:
        if voice := self.voices.get(name):
            return voice
        if not NAME.fullmatch(name):  # a request never opens a file
            advice = f"use {', '.join(self.voices)} or another Piper name"
            raise Failure("unknown voice", f"{name[:80]!r}; {advice}")
        return await asyncio.wrap_future(self._loader.submit(self._load, name, requested=True))

    async def _fitting(self, options: VoiceOptions) -> tuple[str, Voice]:
        """The voice asked for, unless it does not speak the language."""
        name, language = options.voice or self.default, options.language
        voice = await self._voice(name)
        # English is also what the language is when nobody has set it, so a chosen voice stays.
        chosen = options.voice or family(self._language) == "en"
        if not language or voice.speaks(language) or (chosen and family(language) == "en"):
            return name, voice
        for name, voice in list(self.voices.items()):
            if name not in self._requested and voice.speaks(language):
                return name, voice
        return (name := default_voice(language)), await self._voice(name)

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        if not 0.25 <= options.speed <= 4:
            raise Failure(f"speed must be from 0.25 to 4, not {options.speed}")
        if (options.first_window or 0) < 0:
            raise Failure(f"the first window cannot have {options.first_window} frames")
        name, voice = await self._fitting(options)
        speech = _Speech(voice, options)
        index = 0
        async for clause in clauses:
            deltas = speech.say(clause.rstrip())
            # With a seed, a clause's audio depends on the clauses before it.
            reusable = options.reusable or isinstance(clause, ReusableClause)
            if reusable and options.seed is None and not options.first_window:
                deltas = self._phrases.say((name, options.speed, clause), deltas)
            async with aclosing(deltas):
                async for delta in deltas:
                    yield replace(delta, clause=index)
            index += 1


class _Speech:
    """One stream. It works only while its reader waits, one step a window."""

    def __init__(self, voice: Voice, options: VoiceOptions) -> None:
        self.voice, self.options = voice, options
        self.first_window = options.first_window
        self.generator = torch.Generator()
        if options.seed is None:
            self.generator.seed()
        else:
            self.generator.manual_seed(options.seed % 2**64)

    async def say(self, clause: str) -> AsyncGenerator[AudioDelta, None]:
        """The caller numbers the clause, since one that was kept may come at any place."""
        sample_rate, start, at, ended = self.voice.model.sample_rate, 0, 0.0, False
        inference = self.voice.inference
        while start < len(clause):
            read = partial(self.voice.read, clause, start)
            span, ids = await self.voice.scheduler.prepare(read, slack_of(self.options))
            start = span.end
            if not span.words:
                continue
            text = Text(ids, self.voice.files.style, self.generator, self.options.speed)
            sentence = await inference.encode(text, self.options)
            times = [at + frame * inference.pace.frame_seconds for frame in sentence.starts]
            words = [Word(a, b, times[c], times[d]) for a, b, c, d in span.words]
            asked, self.first_window = self.first_window, None
            async with aclosing(inference.play(sentence, self.options, asked)) as windows:
                async for audio, final in windows:
                    ended = final and start >= len(clause)
                    yield AudioDelta(audio, sample_rate, 0, words, ended)
                    words = list[Word]()
            at += sentence.samples / sample_rate
        if not ended:
            yield AudioDelta(EMPTY, sample_rate, 0, last=True)
