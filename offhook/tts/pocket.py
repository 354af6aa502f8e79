"""Voices cloned from a few seconds of speech by Kyutai's Pocket TTS, through its own library."""

import asyncio
import hashlib
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import torch
from pocket_tts import TTSModel

from offhook.core.audio import Samples
from offhook.core.errors import BackendError, Failure, first_line
from offhook.core.synthesizer import REFERENCE_RATE, VoiceOptions
from offhook.core.workers import Workers
from offhook.media.pcm import from_pcm16
from offhook.media.resampler import resample
from offhook.tts.clauses import ClauseVoice, Piece

_KEPT = 8  # voices whose state is kept, at up to 20 MB each
_GATED = "accept the terms of kyutai/pocket-tts on Hugging Face, and run `hf auth login`"


class Pocket(ClauseVoice):
    """`VoiceOptions.reference` is the voice. It has no speeds, and its word times are estimates."""

    def __init__(self, model: str, workers: Workers) -> None:
        """Blocks: it downloads and loads the model."""
        super().__init__(self._say, "Pocket TTS", overlap=False)
        self._workers = workers
        try:
            named = {"config" if model.endswith((".yaml", ".yml")) else "language": model}
            self._model: Any = TTSModel.load_model(**named)
        except Exception as error:
            raise BackendError(f"cannot load Pocket TTS ({model})", first_line(error)) from error
        if not self._model.has_voice_cloning:  # it would make noise of a reference, and not say so
            raise Failure(f"the weights that clone voices cannot be downloaded; {_GATED}")
        self._states: OrderedDict[bytes, Any] = OrderedDict()
        self._lock = threading.Lock()
        self._turn = asyncio.Semaphore(workers.count)

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        """The library renders on two threads of its own, and a worker waits for each piece."""

        async def run(job: Any) -> Any:
            try:
                return await self._workers.run(job, options.slack() if options.slack else None)
            except (RuntimeError, ValueError) as error:
                raise BackendError("Pocket TTS failed", first_line(error)) from error

        stop = threading.Event()
        async with self._turn:
            state = await run(partial(self._state, options.reference or b""))
            chunks = self._model.generate_audio_stream(state, text, stop=stop)
            try:
                while (chunk := await run(partial(next, chunks, None))) is not None:
                    yield chunk.numpy().clip(-1, 1), self._model.sample_rate
            finally:
                stop.set()

    def _state(self, reference: bytes) -> Any:
        key = hashlib.sha256(reference).digest()
        with self._lock:
            if (state := self._states.pop(key, None)) is None:
                audio: Samples = resample(
                    from_pcm16(reference), REFERENCE_RATE, self._model.sample_rate
                )
                state = self._model.get_state_for_audio_prompt(torch.tensor(audio)[None])
            self._states[key] = state
            if len(self._states) > _KEPT:
                self._states.popitem(last=False)
            return state
