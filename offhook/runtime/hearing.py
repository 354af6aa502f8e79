"""Keeps one recogniser stream open for a call, through failures."""

import logging
from collections import deque
from collections.abc import Callable

from offhook.core.audio import FRAME, Samples
from offhook.core.clock import Clock, sleep_until
from offhook.core.errors import BackendError, OffhookError, describe
from offhook.core.recogniser import Recogniser, RecogniserOptions, RecogniserStream, Transcript

log = logging.getLogger(__name__)

_RETRY = 1.0  # least seconds from one opening to the next
_BACKLOG = round(10 / FRAME)


class Hearing:
    """While the stream is opening, the last ten seconds wait for it."""

    def __init__(self, clock: Clock, recogniser: Recogniser) -> None:
        self.options = RecogniserOptions()
        self._clock = clock
        self._recogniser = recogniser
        self._stream: RecogniserStream | None = None
        self._backlog: deque[Callable[[RecogniserStream], None]] = deque(maxlen=_BACKLOG)

    def push(self, audio: Samples, speech: bool) -> None:
        self._do(lambda stream: stream.push(audio, speech))

    def flush(self, mark: int) -> None:
        self._do(lambda stream: stream.flush(mark))

    def reset(self) -> None:
        self._do(lambda stream: stream.reset())

    async def run(
        self, on_transcript: Callable[[Transcript], None], on_failure: Callable[[str], None]
    ) -> None:
        while True:
            opened = self._clock.time()
            try:
                async with self._recogniser.open(self.options) as stream:
                    while self._backlog:
                        self._backlog.popleft()(stream)
                    self._stream = stream
                    async for transcript in stream:
                        on_transcript(transcript)
                raise BackendError("the recogniser closed its stream")
            except Exception as error:
                self._stream = None
                known = isinstance(error, OffhookError)
                message = describe(error) if known else f"the recogniser failed: {describe(error)}"
                log.error("%s", message, exc_info=not known)
                on_failure(message)
            await sleep_until(self._clock, opened + _RETRY)

    def _do(self, action: Callable[[RecogniserStream], None]) -> None:
        if self._stream:
            action(self._stream)
        else:
            self._backlog.append(action)
