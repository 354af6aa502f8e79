"""Keeps one recogniser stream open for a call, through failures."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.clock import Clock, sleep_until
from offhook.core.errors import BackendError
from offhook.core.observer import ModelRequest
from offhook.core.recogniser import Recogniser, RecogniserOptions, RecogniserStream, Transcript
from offhook.engines.directory import Directory
from offhook.stt.utterances import streaming

_RETRY = 1.0  # least seconds from one opening to the next
_BACKLOG = round(10 / FRAME_SECONDS)


class SttSession:
    """While the stream is opening, the last ten seconds wait for it."""

    def __init__(self, clock: Clock, recogniser: Recogniser, directory: Directory) -> None:
        self.options = RecogniserOptions()
        self._clock = clock
        self._recogniser = recogniser
        self._directory = directory
        self._chosen: str | None = None
        self._until_changed: asyncio.Timeout | None = None
        self._stream: RecogniserStream | None = None
        self._backlog: deque[Callable[[RecogniserStream], None]] = deque(maxlen=_BACKLOG)
        self._request: ModelRequest | None = None  # the last flush
        self._mark: int | None = None

    def choose(self, name: str | None) -> None:
        """Listen with this engine from now on, or with the server's. Call it between turns."""
        if name != self._chosen:
            self._chosen, self._stream = name, None
            if self._until_changed and not self._until_changed.expired():
                self._until_changed.reschedule(0)

    def push(self, audio: Samples, speech: bool) -> None:
        self._do(lambda stream: stream.push(audio, speech))

    def flush(self, mark: int) -> None:
        self._end_request("cancelled")
        language, hints = self.options.language, list(self.options.hints)
        self._request, self._mark = ModelRequest("recogniser", language=language, hints=hints), mark
        self._do(lambda stream: stream.flush(mark))

    def reset(self) -> None:
        self._end_request("cancelled")
        self._do(lambda stream: stream.reset())

    async def run(
        self,
        on_transcript: Callable[[Transcript], Awaitable[None]],
        on_failure: Callable[[Exception], None],
    ) -> None:
        while True:
            opened, changed = self._clock.time(), asyncio.timeout(None)
            try:
                async with changed as self._until_changed:
                    await self._listen(on_transcript)
            except Exception as error:
                self._stream = None
                if changed.expired():
                    continue
                self._end_request("error")
                on_failure(error)
            except asyncio.CancelledError:
                self._end_request("cancelled")
                raise
            finally:
                self._until_changed = None
            await sleep_until(self._clock, opened + _RETRY)

    async def _listen(self, on_transcript: Callable[[Transcript], Awaitable[None]]) -> None:
        recogniser = self._recogniser
        if self._chosen:
            recogniser = streaming(await self._directory.get("stt", self._chosen))
        async with recogniser.open(self.options) as stream:
            while self._backlog:
                self._backlog.popleft()(stream)
            self._stream = stream
            async for transcript in stream:
                if transcript.mark == self._mark:
                    self._end_request("done", text=transcript.text)
                await on_transcript(transcript)
        raise BackendError("the recogniser closed its stream")

    def _end_request(self, outcome: str, **facts: object) -> None:
        if self._request:
            self._request.end(outcome, **facts)

    def _do(self, action: Callable[[RecogniserStream], None]) -> None:
        if self._stream:
            action(self._stream)
        else:
            self._backlog.append(action)
