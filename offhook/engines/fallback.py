"""A `Failover` for each kind of engine."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from offhook.core.audio import STT_RATE, Samples
from offhook.core.capabilities import capabilities_of
from offhook.core.chat import ChatModel, Message, Tokens, ToolCall, is_throttled
from offhook.core.recogniser import Recogniser, RecogniserOptions, RecogniserStream
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.core.transcriber import Transcriber, Transcription
from offhook.engines.failover import Failover
from offhook.media.pcm import silence

NO_TOOLS = (
    "Your tools are out of order, so you cannot look anything up or do anything. "
    "If you are asked to, say so, and ask the caller to try again in a moment."
)


class FallbackChat(Failover[ChatModel]):
    """A reply that has begun is never begun again: it fails, and the next one falls back.

    A fallback that cannot call tools answers without them, and is told that it has none. It is a
    poor substitute then, so the primary is asked first even while it counts as down.
    """

    _role = "chat"

    @property
    def throttled(self) -> bool:
        return is_throttled(self._primary) or is_throttled(self._fallback)

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        loses_tools = bool(tools) and not capabilities_of(self._fallback).tools
        if self.usable() or loses_tools:
            began, begun = time.monotonic(), False
            try:
                async with aclosing(self._primary.stream(messages, tools)) as stream:
                    async for item in stream:
                        begun = True
                        yield item
                return
            except Exception as error:
                self.failed(error, None if begun else began)
                if begun:
                    raise
        if loses_tools:
            messages, tools = [*messages, {"role": "system", "content": NO_TOOLS}], ()
        async with aclosing(self._fallback.stream(messages, tools)) as stream:
            async for item in stream:
                yield item

    async def _probe(self) -> None:
        asked = [{"role": "user", "content": "Say hi."}]
        async with aclosing(self._primary.stream(asked, ())) as reply:
            async for _ in reply:
                pass


class FallbackTranscriber(Failover[Transcriber]):
    """The fallback gets the same clip, so the caller need not say it again."""

    _role = "recogniser"

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        if options.early:  # it is worth no upload, and no change of engine
            engine = self._primary if self.usable() else self._fallback
            if not capabilities_of(engine).partials:
                return Transcription("")
            return await engine.transcribe(audio, options)
        if self.usable():
            began = time.monotonic()
            try:
                return await self._primary.transcribe(audio, options, live=live, words=words)
            except Exception as error:
                self.failed(error, began)
        # A call can do without word times, so it does not risk their refusal.
        words = words and (not live or capabilities_of(self._fallback).word_times)
        return await self._fallback.transcribe(audio, options, live=live, words=words)

    async def _probe(self) -> None:
        await self._primary.transcribe(silence(STT_RATE // 2), RecogniserOptions())


class FallbackRecogniser(Failover[Recogniser]):
    """For a live recogniser. When a stream breaks, the call opens another and gets the fallback."""

    _role = "recogniser"

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        async with AsyncExitStack() as stack:
            stream, began = None, time.monotonic()
            if self.usable():
                try:
                    stream = await stack.enter_async_context(self._primary.open(options))
                except Exception as error:
                    self.failed(error, began)
            try:
                yield stream or await stack.enter_async_context(self._fallback.open(options))
            except Exception as error:
                if stream:
                    self.failed(error)
                raise

    async def _probe(self) -> None:
        if check := getattr(self._primary, "check", None):  # it may connect only once it is open
            await check()
        async with self._primary.open(RecogniserOptions()):
            pass


class FallbackSynthesizer(Failover[Synthesizer]):
    """The fallback takes over, in its own default voice, at the first clause that made no sound.

    A clause that broke off is an error: nobody knows which of its words were said, so going on
    would repeat some or lose some. The apology that follows comes from the fallback.
    """

    _role = "voice"

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        async with aclosing(_Unspoken(clauses)) as unspoken:
            # Off a call, whoever names a voice would rather have an error than another voice.
            named = options.voice is not None or options.embedding or options.reference
            insists = named and options.slack is None
            if insists or self.usable():
                sounding = False
                try:
                    async with aclosing(self._primary.stream(unspoken.read(), options)) as deltas:
                        async for delta in deltas:
                            sounding = not delta.last and (sounding or len(delta.audio) > 0)
                            if delta.last:
                                unspoken.spoken()
                            yield delta
                    return
                except Exception as error:
                    if insists or unspoken.broken:
                        raise
                    self.failed(error, None if sounding else unspoken.began)
                    if sounding:
                        raise
            first, options = unspoken.count, replace(options, voice=None)
            async with aclosing(self._fallback.stream(unspoken.read(), options)) as deltas:
                async for delta in deltas:
                    if delta.last:
                        unspoken.spoken()
                    yield replace(delta, clause=first + delta.clause)

    async def _probe(self) -> None:
        async def hello() -> AsyncIterator[str]:
            yield "Hello."

        async with aclosing(self._primary.stream(hello(), VoiceOptions())) as deltas:
            async for _ in deltas:
                pass


class _Unspoken:
    """Keeps each clause until it is spoken, and outlives a reader that is cancelled."""

    def __init__(self, clauses: AsyncIterator[str]) -> None:
        self.count = 0
        """Clauses spoken."""
        self.broken = False
        """Whether the clauses themselves raised, which is no fault of a voice."""
        self._clauses = clauses
        self._kept: deque[tuple[str, float]] = deque()
        self._next: asyncio.Task[bool] | None = None

    @property
    def began(self) -> float:
        """When the first unspoken clause was taken."""
        return self._kept[0][1] if self._kept else time.monotonic()

    def spoken(self) -> None:
        self._kept.popleft()
        self.count += 1

    async def read(self) -> AsyncIterator[str]:
        index = self.count
        while True:
            if index - self.count == len(self._kept):
                self._next = self._next or asyncio.create_task(self._take())
                if not await asyncio.shield(self._next):
                    return
            yield self._kept[index - self.count][0]
            index += 1

    async def aclose(self) -> None:
        if self._next:
            self._next.cancel()
            await asyncio.gather(self._next, return_exceptions=True)

    async def _take(self) -> bool:
        try:
            clause = await anext(self._clauses, None)
        except Exception:
            self.broken = True
            raise
        if clause is not None:
            self._kept.append((clause, time.monotonic()))
            self._next = None
        return clause is not None
