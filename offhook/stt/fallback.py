"""A recogniser with another behind it."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from offhook.core.audio import STT_RATE, Samples
from offhook.core.recogniser import Recogniser, RecogniserOptions, RecogniserStream
from offhook.core.transcriber import Transcriber, Transcription
from offhook.engines.failover import Failover
from offhook.media.pcm import silence


class FallbackTranscriber:
    """The fallback gets the same clip, so the caller need not say it again."""

    def __init__(self, primary: Transcriber, fallback: Transcriber) -> None:
        self.failover = Failover("recogniser", self._probe)
        self._primary = primary
        self._fallback = fallback

    async def transcribe(
        self, audio: Samples, options: RecogniserOptions, *, live: bool = True, words: bool = False
    ) -> Transcription:
        if self.failover.usable():
            began = time.monotonic()
            try:
                return await self._primary.transcribe(audio, options, live=live, words=words)
            except Exception as error:
                self.failover.failed(error, began)
        return await self._fallback.transcribe(audio, options, live=live, words=words)

    async def _probe(self) -> None:
        await self._primary.transcribe(silence(STT_RATE // 2), RecogniserOptions())


class FallbackRecogniser:
    """For a live recogniser. When a stream breaks, the call opens another and gets the fallback."""

    def __init__(self, primary: Recogniser, fallback: Recogniser) -> None:
        self.failover = Failover("recogniser", self._probe)
        self._primary = primary
        self._fallback = fallback

    @asynccontextmanager
    async def open(self, options: RecogniserOptions) -> AsyncIterator[RecogniserStream]:
        async with AsyncExitStack() as stack:
            stream, began = None, time.monotonic()
            if self.failover.usable():
                try:
                    stream = await stack.enter_async_context(self._primary.open(options))
                except Exception as error:
                    self.failover.failed(error, began)
            try:
                yield stream or await stack.enter_async_context(self._fallback.open(options))
            except Exception as error:
                if stream:
                    self.failover.failed(error)
                raise

    async def _probe(self) -> None:
        async with self._primary.open(RecogniserOptions()):
            pass
