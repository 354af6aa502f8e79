"""A caller who really speaks: through a phone codec, to the real voice activity and recogniser."""

import asyncio
import atexit
import functools
import os
from dataclasses import replace
from typing import Any

import numpy as np

from offhook.core.app import App
from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.call import Agent
from offhook.core.capabilities import capabilities_of
from offhook.core.clock import sleep_until
from offhook.core.coroutines import only
from offhook.core.errors import OffhookError
from offhook.core.languages import code_of
from offhook.core.recogniser import RecogniserOptions
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.core.transcriber import Transcriber, Transcription
from offhook.core.workers import Workers
from offhook.media import files
from offhook.media.formats import FORMATS
from offhook.media.pcm import EMPTY, silence
from offhook.media.resampler import resample
from offhook.media.vad import VoiceActivity
from offhook.stt.utterances import Utterances
from offhook.testing.conversation import QUIET, Conversation

Recording = os.PathLike[str] | Samples
"""An audio file, or float32 samples at 16 kHz."""
Part = Recording | str | float

RECOGNITION = 0.2  # seconds that each takes on the virtual clock, however slow the machine is
_NOTICED = 0.2  # seconds in which the line and voice activity pass a short sound on


class ScriptedCaller(Conversation):
    """A `Conversation` whose caller is heard as on a phone line.

    `background` is played in a loop at `background_db` (dBFS), and `transcriber` replaces the
    built-in Whisper. Other keywords are those of `Conversation`.
    """

    def __init__(
        self,
        agent: Agent | App,
        *,
        codec: str = "pcmu",
        background: Recording | str | None = None,
        background_db: float = -45.0,
        transcriber: Transcriber | None = None,
        **options: Any,
    ) -> None:
        if codec not in FORMATS:
            raise OffhookError(f"codec must be one of {', '.join(FORMATS)}, not {codec!r}")
        self._line = _Line(self, transcriber)
        options.setdefault("recogniser", Utterances(self._line))
        super().__init__(agent, detector=VoiceActivity, **options)
        self.talked_over = False
        """Whether the agent began a reply while the caller was last speaking or pausing."""
        self.waited: float | None = None
        """Seconds from the end of that speech to the agent's next sound, once there is one."""
        self._spoke_until = 0.0
        self._encode, self._decode = (
            FORMATS[codec].encoder(STT_RATE),
            FORMATS[codec].decoder(STT_RATE),
        )
        noise = QUIET if background is None else _samples(background)
        self._background = noise * np.float32(10 ** (background_db / 20) / (noise.std() or 1))
        self._sent = 0

    async def say(self, *parts: Part) -> str:
        await self.speak(*parts)
        return await self.listen()

    async def speak(self, *parts: Part) -> None:
        """Each part is a recording, a text for the built-in voice, or the seconds of a pause."""
        audio = np.concatenate([EMPTY, *[await self._audio(part) for part in parts]])
        first = len(self.events)
        for frame in np.pad(audio, (0, -len(audio) % len(QUIET))).reshape(-1, len(QUIET)):
            await self.tick(frame)
        self.talked_over = any(event["type"] == "latency" for event in self.events[first:])
        self._listened, self._spoke_until, self.waited = len(self.events), self.clock.time(), None

    async def listen(self, words: int | None = None) -> str:
        await self.wait(self._spoke_until + _NOTICED - self.clock.time())
        return await super().listen(words)

    async def tick(self, sound: Samples) -> Samples | None:
        noise = self._background.take(range(self._sent, self._sent + len(sound)), mode="wrap")
        self._sent += len(sound)
        frame = await super().tick(self._decode(self._encode(sound + noise)))
        await self._line.idle.wait()
        if frame is not None and self.waited is None:
            self.waited = self.clock.time() - self._spoke_until
        return frame

    async def _audio(self, part: Part) -> Samples:
        if isinstance(part, int | float):
            return silence(round(part * STT_RATE))
        if not isinstance(part, str):
            return _samples(part)

        options = VoiceOptions(language=self.call.language, seed=0)
        deltas = [delta async for delta in _voice().stream(only(part), options)]
        audio = resample(np.concatenate([d.audio for d in deltas]), deltas[0].rate, STT_RATE)
        loud = np.flatnonzero(np.abs(audio) > np.abs(audio).max() / 50)
        return audio[loud[0] : loud[-1] + round(FRAME_SECONDS * STT_RATE)] if len(loud) else EMPTY


class _Line:
    """Stops the virtual clock while the real recogniser works."""

    def __init__(self, caller: Conversation, transcriber: Transcriber | None) -> None:
        self.capabilities = replace(capabilities_of(transcriber), partials=False)
        self.idle = asyncio.Event()
        self.idle.set()
        self._caller, self._transcriber = caller, transcriber

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, **how: bool
    ) -> Transcription:
        due = self._caller.clock.time() + RECOGNITION
        self.idle.clear()
        try:
            transcriber = self._transcriber or _whisper(code_of(options.language) == "en")
            heard = await transcriber.transcribe(audio, options, **how)
        finally:
            self.idle.set()
        await sleep_until(self._caller.clock, due)
        return heard


def _samples(recording: Recording | str) -> Samples:
    if isinstance(recording, np.ndarray):
        return recording.astype(np.float32)
    return files.read(os.fspath(recording), STT_RATE)


@functools.cache
def _workers() -> Workers:
    atexit.register((workers := Workers()).close)
    return workers


@functools.cache
def _whisper(english: bool) -> Transcriber:
    from offhook.stt import default, whisper  # slow, and most tests never need them

    return whisper.Whisper(default.ENGLISH if english else default.MULTILINGUAL, _workers())


@functools.cache
def _voice() -> Synthesizer:
    from offhook.tts.piper.synthesizer import PiperSynthesizer

    return PiperSynthesizer(None, _workers())
