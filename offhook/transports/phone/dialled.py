"""A call that a carrier places for us. Its stream opens once the callee has answered."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from offhook.core.errors import BackendError, Failure
from offhook.media.formats import FORMATS
from offhook.transports.leg import NotAnswered, Outbound
from offhook.transports.phone.carriers import Carrier, Refused
from offhook.transports.phone.stream import ANSWERED, FAILURES, Stream

_OUTCOMES = {"busy": "busy", "no-answer": "no_answer", "failed": "failed"}
_NEWS = 10.0  # seconds for a callback to show that a call rings though its request failed
_ENDED = ("canceled", "completed", "caller-left")


class DialledStream(Stream, Outbound):
    def __init__(
        self,
        carrier: Carrier,
        to: str,
        caller: str,
        dial_url: Callable[[Stream], AbstractContextManager[str]],
        transfer_url: Callable[[Stream], AbstractContextManager[str]],
        return_url: Callable[[Stream], str],
    ) -> None:
        """The carrier's news at a `dial_url` goes to `progress`."""
        super().__init__(None, True, carrier, transfer_url, return_url)
        self._to, self._caller, self._dial_url = to, caller, dial_url
        self._placing: asyncio.Task[None] | None = None
        self._on_ringing: Callable[[], None] = lambda: None
        self._rang: asyncio.Future[str] = self._loop.create_future()
        self._over = False  # by the carrier's own word

    @property
    def sample_rate(self) -> int:  # type: ignore[override]
        settings = self.leg.host.settings
        return FORMATS[settings.telnyx_format if self.name == "telnyx" else "pcmu"].sample_rate

    async def ring(self, on_ringing: Callable[[], None]) -> None:
        self._on_ringing, self.transferring = on_ringing, True  # so that a stream may `resume` it
        with self._dial_url(self) as url:
            self._placing = asyncio.create_task(self.carrier.place(self._to, self._caller, url))
            try:
                await asyncio.shield(self._placing)
            except BackendError as error:  # it may have acted, and only its answer was lost
                if not isinstance(error, Refused):
                    await asyncio.wait(
                        [self._outcome, self._rang],
                        timeout=_NEWS,
                        return_when=asyncio.FIRST_COMPLETED,
                    )
                if not (self._outcome.done() or self._rang.done()):
                    raise
            self._learn({"call_id": self.carrier.call_id} if self.carrier.call_id else {})
            if (outcome := await asyncio.shield(self._outcome)) != ANSWERED:
                self._over = True
                raise NotAnswered(_OUTCOMES[outcome], FAILURES[outcome])
            try:
                await self._await_return()
            except Failure as error:
                if not self._over:
                    raise BackendError("the callee answered, but no audio came") from error
            if self._over:  # the callee has answered, and hung up at once
                self._loop.call_soon(self.leg.end, "caller")
        self.transferring = False
        self.leg.spawn(self._write())

    def progress(self, status: str, call_id: str, details: Mapping[str, str] | None = None) -> None:
        """`status` is by Twilio's names."""
        self._learn(details or {})
        self.carrier.metadata = {"call_id": call_id, **self.carrier.metadata}
        if status and not self._rang.done():
            self._rang.set_result(status)
        if status in (*_OUTCOMES, *_ENDED) and self._outcome.done():
            self._over = True
            self._back.set()
        if status == "ringing" and not self._outcome.done():
            self._on_ringing()
        elif status in (ANSWERED, *_OUTCOMES, *_ENDED):
            self.settle("failed" if status in _ENDED else status)

    async def hang_up(self) -> None:
        if hasattr(self, "_socket"):
            return await super().hang_up()
        if self._placing:  # the carrier may have the request, and only its answer names the call
            await asyncio.wait([self._placing])
            self._placing.exception()  # which `ring` has reported
            if self.carrier.call_id and not self._over:
                await self.carrier.hang_up()

    def _learn(self, details: Mapping[str, str]) -> None:
        call = self.leg.session.call
        call.metadata = {**details, **call.metadata}
