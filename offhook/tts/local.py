"""The embedded synthesizer. A voice's name says which model speaks, and each loads on first use."""

import asyncio
import importlib.util
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from offhook.core.capabilities import Capabilities, capabilities_of
from offhook.core.coroutines import only
from offhook.core.errors import Failure, OffhookError
from offhook.core.functions import invoke
from offhook.core.languages import code_of
from offhook.core.synthesizer import AudioDelta, ReusableClause, VoiceOptions
from offhook.core.workers import Workers
from offhook.engines.spec import EngineSpec
from offhook.tts import kokoro_voices
from offhook.tts.phrases import Phrases
from offhook.tts.piper.languages import KNOWN_VOICES, NAME
from offhook.tts.voice_store import VoiceStore

if TYPE_CHECKING:
    from offhook.tts.kokoro import Kokoro

log = logging.getLogger(__name__)

# Kokoro is the default where its first words come this soon, which fewer threads cannot do.
KOKORO_WITHIN, KOKORO_THREADS = 0.2, 8
_FIRST_CLAUSE = "Sure, what size?"
NEEDS_POCKET = "voice cloning needs Pocket TTS; in offhook's folder, run pip install '.[cloning]'"
_LOADED = WeakValueDictionary[tuple[str, Workers], asyncio.Future[Any]]()
"""Calls may name many voices of one model, each as an engine of its own."""


async def create(spec: EngineSpec, workers: Workers) -> "LocalVoices":
    voices = LocalVoices(spec, workers)
    await voices.start()
    return voices


class LocalVoices:
    def __init__(self, spec: EngineSpec, workers: Workers) -> None:
        self._spec, self._workers = spec, workers
        self._store, self._phrases = VoiceStore(spec.settings), Phrases()
        self._default: str | None = None  # unless it is Piper's
        self._models: dict[str, asyncio.Future[Any]] = {}

    async def start(self) -> None:
        """Load and warm the default voice."""
        provider, voice = self._spec.provider, self._spec.voice
        if provider == "kokoro" and not kokoro_voices.blend_of(
            voice := voice or self._kokoro_default()
        ):
            names = ", ".join(kokoro_voices.NAMES)
            raise OffhookError(f"Kokoro has no voice {voice!r}; there are {names}")
        if provider == "pocket" and not (voice and self._store.has(voice)):
            raise OffhookError(f"{self._spec.flag} pocket:NAME needs the name of an uploaded voice")
        if provider == "embedded" and not voice and await self._kokoro_keeps_up():
            voice = kokoro_voices.DEFAULT
        if not (voice and provider != "piper" and self._is_not_pipers(voice)):
            await self._model("piper")
            return
        self._default = voice
        async for _ in self.stream(only("Hi."), VoiceOptions()):
            pass

    @property
    def capabilities(self) -> Capabilities:
        loading = self._models.get("piper")
        loaded = loading and loading.done() and not loading.exception()
        piper = capabilities_of(loading.result() if loading and loaded else None)
        return Capabilities(
            word_times=True,
            voices=(*(piper.voices or KNOWN_VOICES), *kokoro_voices.NAMES),
            default_voice=self._default or piper.default_voice,
            any_language=True,
            first_window=True,
            embeddings=True,
            cloning=importlib.util.find_spec("pocket_tts") is not None,
            embedded=True,
        )

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        if not 0.25 <= options.speed <= 4:
            raise Failure(f"speed must be from 0.25 to 4, not {options.speed}")
        options = await self._resolved(options)
        if options.reference:
            deltas = (await self._model("pocket")).stream(clauses, replace(options, speed=1.0))
        elif options.embedding or kokoro_voices.blend_of(options.voice or ""):
            deltas = self._kokoro(clauses, options)
        else:
            deltas = (await self._model("piper")).stream(clauses, options)
        async with aclosing(deltas):
            async for delta in deltas:
                yield delta

    async def _resolved(self, options: VoiceOptions) -> VoiceOptions:
        """With a stored voice in place of its name, and Piper's for a language that others lack."""
        name = options.voice or self._default
        if options.embedding or options.reference or not name:
            return options
        if own := kokoro_voices.language_of(name):
            asked = code_of(options.language)
            # English is also what the language is when nobody has set it, so a chosen voice stays.
            chosen = options.voice or code_of(self._spec.settings.language) == "en"
            speaks = asked in ("", code_of(own)) or (asked == "en" and chosen)
            return replace(options, voice=name if speaks else None)
        if NAME.fullmatch(name) or not (stored := await invoke(self._store.read, name)):
            return replace(options, voice=name)
        return replace(options, voice=None, embedding=stored[0].embedding, reference=stored[1])

    async def _kokoro(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        if options.embedding:
            styles = np.array(options.embedding, np.float32).reshape(-1, kokoro_voices.STYLE_SIZE)
            language = kokoro_voices.language_of(self._kokoro_default(options.language) or "")
        else:
            styles = await invoke(kokoro_voices.styles, options.voice)
            language = kokoro_voices.language_of(options.voice or "")
        model: Kokoro = await self._model("kokoro")
        index = 0
        async for clause in clauses:
            deltas = model.say(clause.rstrip(), styles, language or "en-US", options)
            if options.reusable or isinstance(clause, ReusableClause):
                deltas = self._phrases.say((replace(options, slack=None), str(clause)), deltas)
            async with aclosing(deltas):
                async for delta in deltas:
                    yield replace(delta, clause=index)
            index += 1

    def _is_not_pipers(self, voice: str) -> bool:
        return bool(kokoro_voices.blend_of(voice)) or self._store.has(voice)

    def _kokoro_default(self, language: str | None = None) -> str:
        """Its first voice for the language, or else its English one."""
        code, voices = code_of(language or self._spec.settings.language), kokoro_voices
        fitting = (name for name in voices.NAMES if code_of(voices.language_of(name)) == code)
        return voices.DEFAULT if code == "en" else next(fitting, voices.DEFAULT)

    async def _kokoro_keeps_up(self) -> bool:
        settings = self._spec.settings
        if self._workers.wide < KOKORO_THREADS or code_of(settings.language) != "en":
            return False
        if settings.device.startswith("cuda") or (
            settings.device == "auto" and await invoke(_has_gpu)
        ):
            return False  # Piper runs on it, and Kokoro does not
        try:
            styles = await invoke(kokoro_voices.styles, kokoro_voices.DEFAULT)
            model: Kokoro = await self._model("kokoro")
            took = await invoke(_quickest, lambda: model.render(_FIRST_CLAUSE, 0, styles, "en-US"))
        except OffhookError as error:
            log.warning("%s; using Piper", str(error))
            return False
        log.info("Kokoro takes %.0f ms to its first words here", 1000 * took)
        if took > KOKORO_WITHIN:
            del self._models["kokoro"]
        return bool(took <= KOKORO_WITHIN)

    async def _model(self, name: str) -> Any:
        key = name, self._workers  # Piper's is not shared, since it has a default voice
        loading = self._models.get(name) if name == "piper" else _LOADED.get(key)
        if loading is None or (loading.done() and loading.exception()):
            loading = _LOADED[key] = asyncio.ensure_future(invoke(self._load, name))
        self._models[name] = loading
        return await asyncio.shield(loading)

    def _load(self, name: str) -> object:
        """Each import is slow, and two of them bring torch."""
        settings, workers = self._spec.settings, self._workers
        if name == "piper":
            from offhook.tts.piper.synthesizer import PiperSynthesizer

            voice = None if self._default else self._spec.voice
            return PiperSynthesizer(voice, workers, settings.device, language=settings.language)
        log.info("loading the voice model %s", name)
        if name == "kokoro":
            from offhook.tts.kokoro import Kokoro

            return Kokoro(workers)
        if not importlib.util.find_spec("pocket_tts"):
            raise Failure(NEEDS_POCKET)
        from offhook.tts.pocket import Pocket

        return Pocket(settings.cloning_model, workers)


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _quickest(job: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)
