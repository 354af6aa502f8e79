"""A synthesizer with another behind it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from offhook.core.capabilities import capabilities_of
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.engines.failover import Failover


class FallbackVoice:
    """The fallback takes over, in its own default voice, at the first clause that made no sound.

    A clause that broke off is an error: nobody knows which of its words were said, so going on
    would repeat some or lose some. The apology that follows comes from the fallback.
    """

    def __init__(self, primary: Synthesizer, fallback: Synthesizer) -> None:
        self.failover = Failover("voice", self._probe)
        self.primary = primary
        self._fallback = fallback
        self.capabilities = capabilities_of(primary)

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        async with aclosing(_Unspoken(clauses)) as unspoken:
            # Off a call, whoever names a voice would rather have an error than another voice.
            insists = options.voice is not None and options.slack is None
            if insists or self.failover.usable():
                sounding = False
                try:
                    async with aclosing(self.primary.stream(unspoken.read(), options)) as deltas:
                        async for delta in deltas:
                            sounding = not delta.last and (sounding or len(delta.audio) > 0)
                            if delta.last:
                                unspoken.spoken()
                            yield delta
                    return
                except Exception as error:
                    if insists or unspoken.broken:
                        raise
                    self.failover.failed(error, None if sounding else unspoken.began)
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

        async with aclosing(self.primary.stream(hello(), VoiceOptions())) as deltas:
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
