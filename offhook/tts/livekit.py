"""A voice made of a LiveKit Agents plugin.

A plugin's object has one voice, and one that streams has its own socket. So each clause borrows an
idle object with its options, and no call can change another's voice or queue behind it.
"""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

import numpy as np
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT

from offhook.core.errors import BackendError
from offhook.core.languages import code_of
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.engines.livekit import Plugin
from offhook.engines.service import Refused
from offhook.engines.spec import EngineSpec
from offhook.media.pcm import mix
from offhook.tts.clauses import ClauseVoice, Piece
from offhook.tts.word_times import Stamp

_MOST_IDLE = 16
# Raw audio starts sooner than mp3, and times are wanted of the words as they were sent.
_DEFAULTS = {
    "elevenlabs": {"encoding": "pcm_24000", "preferred_alignment": "original"},
    "openai": {"response_format": "pcm"},
}


class _Choice(NamedTuple):
    voice: str | None
    language: str | None
    speed: float | None


async def create(spec: EngineSpec, workers: Workers) -> "PluginVoice":
    plugin = await Plugin.load(spec, "TTS")
    plugin.options = _DEFAULTS.get(plugin.name, {}) | plugin.options
    return PluginVoice(plugin, spec.settings.language)


def adapt(given: Any) -> "PluginVoice":
    return PluginVoice(Plugin.of(given), None)


class PluginVoice(ClauseVoice):
    def __init__(self, plugin: Plugin, language: str | None) -> None:
        super().__init__(self._say, plugin.name)
        self._plugin, self._usual = plugin, VoiceOptions(language=language)
        choice = self._choice(self._usual)
        self._idle = [(choice, first := self._make(choice))]  # the longest idle first
        self._shared = plugin.given is not None or not first.capabilities.streaming
        self._closing: set[asyncio.Task[None]] = set()

    async def check(self) -> None:
        async with aclosing(self._say("Hi.", self._usual)) as pieces:
            async for _ in pieces:
                pass

    def reconnect(self) -> None:
        """A call begins, and the vendor may have closed a socket that was idle."""
        for _, voice in self._idle[-1:]:
            self._plugin.run(voice.prewarm)

    async def aclose(self) -> None:
        while self._idle:
            self._discard(self._idle.pop()[1])
        await asyncio.gather(*self._closing)
        await self._plugin.aclose()

    async def _say(self, text: str, options: VoiceOptions) -> AsyncGenerator[Piece, None]:
        choice, begun = self._choice(options), False
        for last_try in (False, True):
            voice, whole = self._borrow(choice, fresh=last_try), False
            began = asyncio.get_running_loop().time()
            try:
                async with aclosing(self._pieces(voice, text)) as pieces:
                    async for piece in pieces:
                        begun = True
                        yield piece
                whole = True
                return
            except BackendError as error:  # an idle socket that was closed fails at once
                slow = asyncio.get_running_loop().time() > began + 1
                if begun or slow or last_try or isinstance(error, Refused):
                    raise
            finally:
                if not self._shared:  # only closing its socket is sure to stop a vendor
                    self._keep(choice, voice) if whole else self._discard(voice)

    async def _pieces(self, voice: Any, text: str) -> AsyncGenerator[Piece, None]:
        plugin = self._plugin
        if voice.capabilities.streaming:
            stream = plugin.run(voice.stream, conn_options=plugin.connection)
            plugin.run(stream.push_text, text)
            stream.end_input()
        else:
            stream = plugin.run(voice.synthesize, text, conn_options=plugin.connection)
        reached = -math.inf
        async with aclosing(plugin.read(stream, bool)) as events:
            async for event in events:
                frame = event.frame
                for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT) or ():
                    at, until = word.start_time or 0.0, word.end_time or 0.0
                    if reached < at <= until:
                        yield [Stamp(str(word), reached := at, until)]
                    elif word.strip():  # its times began again, so the rest are estimated
                        reached = math.inf
                rows = np.frombuffer(frame.data, np.int16).reshape(-1, frame.num_channels)
                yield mix(rows, 32768), frame.sample_rate

    def _choice(self, options: VoiceOptions) -> _Choice:
        plugin = self._plugin
        if options.voice and not plugin.takes("voice"):
            raise BackendError(f"this {plugin.name} voice cannot be changed by a call")
        language = code_of(options.language or self._usual.language)
        speed = options.speed if options.speed != 1 and plugin.takes("speed") else None
        return _Choice(options.voice, language if plugin.takes("language") else None, speed)

    def _make(self, choice: _Choice) -> Any:
        return self._plugin.make(**{k: v for k, v in choice._asdict().items() if v})

    def _borrow(self, choice: _Choice, fresh: bool) -> Any:
        """One stays connected behind it, for the next clause or the next reply."""
        fitting = [entry for entry in self._idle if entry[0] == choice]
        if fitting and (self._shared or not fresh):
            self._idle.remove(entry := fitting.pop())
            voice = entry[1]
        else:
            voice = self._make(choice)
        if self._shared:
            self._keep(choice, voice)
        elif not fitting:
            self._keep(choice, spare := self._make(choice))
            self._plugin.run(spare.prewarm)
        return voice

    def _keep(self, choice: _Choice, voice: Any) -> None:
        self._idle.append((choice, voice))
        if len(self._idle) > _MOST_IDLE:
            oldest = self._idle.pop(0)[1]
            if not self._shared:  # or else a clause may be using it, and it has no socket
                self._discard(oldest)

    def _discard(self, voice: Any) -> None:
        self._closing.add(
            task := self._plugin.run(asyncio.create_task, self._plugin.release(voice))
        )
        task.add_done_callback(self._closing.discard)
