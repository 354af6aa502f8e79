"""A recogniser made of a LiveKit Agents plugin."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from livekit import rtc
from livekit.agents.stt import SpeechEventType

from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions, RecogniserStream, Transcript
from offhook.core.transcriber import TimedWord, Transcription
from offhook.core.workers import Workers
from offhook.engines.livekit import Plugin
from offhook.engines.spec import EngineSpec
from offhook.media.pcm import silence, to_pcm16
from offhook.stt.languages import iso_code
from offhook.stt.segments import Segment, Segments

_BACKLOG = 30.0  # seconds of audio not yet sent
_SHORTEST_FORCED = 0.5  # seconds. Vendors refuse to end a shorter segment
_CHECK = 1.0  # seconds in which a wrong key or address shows
_MOST_HINTS, _LONGEST_HINT = 50, 50  # the least that vendors take
_RESULTS = {
    SpeechEventType.INTERIM_TRANSCRIPT: "interim",
    SpeechEventType.PREFLIGHT_TRANSCRIPT: "likely",
    SpeechEventType.FINAL_TRANSCRIPT: "final",
}


async def create(spec: EngineSpec, workers: Workers) -> "PluginRecogniser | PluginTranscriber":
    flux = (spec.model or "").startswith("flux")
    return _fitting(await Plugin.load(spec, "STTv2" if flux else "STT"))


def adapt(given: Any) -> "PluginRecogniser | PluginTranscriber":
    return _fitting(Plugin.of(given))


def _fitting(plugin: Plugin) -> "PluginRecogniser | PluginTranscriber":
    ends_turns = plugin.options.pop("end_of_turn", None)
    made = plugin.make()
    if not made.capabilities.streaming:
        return PluginTranscriber(plugin, made)
    if ends_turns is None:  # for most, the end of speech is any short silence
        ends_turns = str(made.model).startswith(("flux", "ink-2"))
    return PluginRecogniser(plugin, bool(ends_turns))


def _frame(audio: Samples) -> rtc.AudioFrame:
    return rtc.AudioFrame(to_pcm16(audio), STT_RATE, 1, len(audio))


class PluginTranscriber:
    def __init__(self, plugin: Plugin, made: Any) -> None:
        self._plugin, self._made = plugin, made
        self.capabilities = Capabilities(word_times=made.capabilities.aligned_transcript == "word")

    async def check(self) -> None:
        await self.transcribe(silence(STT_RATE // 2), RecogniserOptions())

    async def aclose(self) -> None:
        await self._plugin.release(self._made)
        await self._plugin.aclose()

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        plugin = self._plugin
        asked = {"language": iso_code(options.language)} if options.language else {}
        request = self._made.recognize(_frame(audio), conn_options=plugin.connection, **asked)
        try:
            event = await asyncio.wait_for(plugin.run(asyncio.create_task, request), plugin.timeout)
        except Exception as error:
            raise plugin.error(error) from None
        if not event.alternatives:
            return Transcription("", options.language)
        best = event.alternatives[0]
        return Transcription(best.text.strip(), options.language or best.language, _words(best))


def _words(data: Any) -> list[TimedWord]:
    timed = [word for word in data.words or () if word.end_time and word.strip()]
    return [TimedWord(word.strip(), word.start_time or 0.0, word.end_time) for word in timed]


class PluginRecogniser:
    def __init__(self, plugin: Plugin, ends_turns: bool) -> None:
        self._plugin = plugin
        self.capabilities = Capabilities(partials=True, end_of_turn=ends_turns)

    async def check(self) -> None:
        """A plugin never says that it has connected, so this waits for a fault or a farewell."""
        plugin, made = self._plugin, self._plugin.make()
        stream = plugin.run(made.stream, conn_options=plugin.connection)
        stream.push_frame(_frame(silence(STT_RATE // 2)))
        stream.end_input()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK), aclosing(plugin.read(stream, bool)) as events:
                    async for _ in events:
                        pass
        finally:
            await plugin.release(made)

    async def aclose(self) -> None:
        await self._plugin.aclose()

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        stream = _Stream(self._plugin, options, self.capabilities.end_of_turn)
        try:
            yield stream
        finally:
            await stream.aclose()


class _Stream:
    """Language and hints are fixed for a connection, so a change between turns opens another."""

    def __init__(self, plugin: Plugin, options: RecogniserOptions, ends_turns: bool) -> None:
        self._plugin, self._options, self._ends_turns = plugin, options, ends_turns
        self._segments = Segments(options, min(plugin.timeout, plugin.stall))
        self._readers: list[asyncio.Task[None]] = []
        self._forced_at = 0.0
        self._connect()

    def push(self, audio: Samples, speech: bool) -> None:
        try:
            if self._asked != self._wanted and not self._segments.in_turn:
                self._readers[-1].cancel()
                self._connect()
            if self._stream._input_ch.qsize() > _BACKLOG / FRAME_SECONDS:
                raise BackendError(f"{self._plugin.name} is over {_BACKLOG:g} s behind the caller")
            self._segments.push(len(audio) / STT_RATE, speech)
            with suppress(RuntimeError):  # it has ended, and its reader says why
                self._stream.push_frame(_frame(audio))
        except BackendError as error:
            self._segments.fail(error)

    def flush(self, mark: int) -> None:
        segments = self._segments
        segments.flush(mark)
        due = segments.speech_end > self._forced_at <= segments.position - _SHORTEST_FORCED
        if due and not self._ends_turns:
            self._forced_at = segments.position
            with suppress(RuntimeError):
                if hasattr(self._stream, "force_endpoint"):
                    self._stream.force_endpoint()
                elif self._made.capabilities.manual_flush:
                    self._stream.flush()

    def reset(self) -> None:
        self._segments.reset()

    def __aiter__(self) -> AsyncIterator[Transcript]:
        return self._segments.transcripts()

    async def aclose(self) -> None:
        await asyncio.sleep(0)  # a reader that has not begun would not close its stream
        self._readers[-1].cancel()
        await asyncio.wait(self._readers)

    @property
    def _wanted(self) -> tuple[str | None, tuple[str, ...]]:
        return self._options.language, tuple(self._options.hints)

    def _connect(self) -> None:
        plugin, (language, hints) = self._plugin, self._wanted
        self._asked = language, hints
        terms = [hint for hint in hints if len(hint) <= _LONGEST_HINT][:_MOST_HINTS]
        for ours in ({"language": language, "hints": terms}, {"hints": terms}, {}):
            try:
                self._made = plugin.make(**ours)
                break
            except BackendError:  # some of a vendor's models take no language, or no hints
                if not ours:
                    raise
        told = {"language": language} if language and not plugin.takes("language") else {}
        told = {} if plugin.given is not None else told  # it has its user's own
        try:
            self._stream = plugin.run(self._made.stream, conn_options=plugin.connection, **told)
        except Exception as error:
            raise plugin.error(error) from None
        reader = asyncio.create_task(self._read(self._made, self._stream, self._segments.position))
        self._readers = [*(each for each in self._readers if not each.done()), reader]

    async def _read(self, made: Any, stream: Any, origin: float) -> None:
        try:
            async for event in stream:
                if event.type == SpeechEventType.END_OF_SPEECH and self._ends_turns:
                    self._segments.end_turn()
                elif event.type in _RESULTS and event.alternatives:
                    best = event.alternatives[0]
                    segment = Segment(best.text.strip(), best.end_time, _words(best), origin)
                    self._segments.take(segment, _RESULTS[event.type])
            raise BackendError(f"{self._plugin.name} closed the connection")
        except Exception as error:
            self._segments.fail(self._plugin.error(error))
        finally:
            await stream.aclose()
            await self._plugin.release(made)
