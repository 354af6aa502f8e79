"""What the sessions of speech-to-speech services share: one socket, used by one step at a time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import aiohttp

from offhook.core.chat import Tokens, ToolCall
from offhook.core.errors import BackendError, describe
from offhook.core.speech_model import Conversation, Entry, Voiced
from offhook.core.validation import read_object
from offhook.engines.service import Service

Json = dict[str, Any]

_MAX_MESSAGE = 16 * 2**20  # bytes
_LONGEST_REPLY = 600.0  # seconds of audio


class Session(ABC):
    """A step that has begun runs to its end, so a cancel never leaves the service half told."""

    def __init__(self, service: Service, route: str, on_tokens: Callable[[Tokens], None]) -> None:
        self.service, self.on_tokens = service, on_tokens
        self.events: asyncio.Queue[Voiced | ToolCall | BackendError | None] = asyncio.Queue()
        """Those of the present reply, which None ends."""
        self.quiet = asyncio.Event()
        """Set while the service owes us nothing: it has accepted the set-up, and no reply runs."""
        self._route = route
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._reader: asyncio.Task[None] | None = None
        self._error: BackendError | None = None
        self._turn = asyncio.Lock()
        self._steps: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def update(self, conversation: Conversation, respond: bool) -> None:
        """Make the service's conversation this one, and then perhaps ask for a reply."""

    @abstractmethod
    async def interrupt(self) -> None: ...

    @abstractmethod
    def take(self, event: Json) -> None: ...

    async def prepare(self, conversation: Conversation) -> None:
        await asyncio.shield(self._step(partial(self.update, conversation, False)))

    async def reply(self, conversation: Conversation) -> AsyncGenerator[Voiced | ToolCall, None]:
        service, ended, seconds = self.service, False, 0.0
        patience, late = service.first_byte, f"did not answer within {service.first_byte:g} s"
        try:
            await asyncio.shield(self._step(partial(self.update, conversation, True)))
            while (event := await self._next(patience, late)) is not None:
                if isinstance(event, Voiced) and event.audio is not None:
                    seconds += len(event.audio) / event.rate
                if seconds > _LONGEST_REPLY:
                    raise service.error(f"spoke for over {_LONGEST_REPLY:g} s")
                patience, late = service.stall, f"stalled for {service.stall:g} s"
                yield event
            ended = True
        finally:
            if not ended:
                self._step(self.interrupt)

    async def aclose(self) -> None:
        for step in self._steps:
            step.cancel()
        await asyncio.gather(*self._steps, return_exceptions=True)
        await self.disconnect()

    @property
    def connected(self) -> bool:
        return self._socket is not None and self._error is None

    async def connect(self, setup: Json) -> None:
        await self.disconnect()
        self._socket, self._error = await self.service.websocket(self._route, _MAX_MESSAGE), None
        self._reader = asyncio.create_task(self._read(self._socket))
        self.quiet.clear()
        await self.send(setup)
        await self.settle()
        if self._error:
            raise self._error

    async def disconnect(self) -> None:
        socket, reader, self._socket, self._reader = self._socket, self._reader, None, None
        if socket and reader:
            reader.cancel()
            await asyncio.wait([reader])
            await asyncio.wait([closing := asyncio.create_task(socket.close())], timeout=0.2)
            closing.cancel()  # the next connection must not wait for this one's farewell

    async def settle(self) -> None:
        """Wait until the service is `quiet`, or else count the connection as lost."""
        try:
            async with asyncio.timeout(self.service.first_byte):
                await self.quiet.wait()
        except TimeoutError:
            self.fail(self.service.error(f"did not answer within {self.service.first_byte:g} s"))

    async def send(self, event: Json) -> None:
        try:
            assert self._socket
            await asyncio.wait_for(self._socket.send_json(event), self.service.stall)
        except (aiohttp.ClientError, OSError):
            self.fail(self.service.error("dropped the connection"))
        if self._error:
            raise self._error

    def fail(self, error: BackendError) -> None:
        self._error = self._error or error
        self.events.put_nowait(self._error)
        self.quiet.set()

    async def _next(self, patience: float, late: str) -> Voiced | ToolCall | None:
        try:
            async with asyncio.timeout(patience):
                event = await self.events.get()
        except TimeoutError:
            self.fail(event := self.service.error(late))
        if isinstance(event, BackendError):
            raise event
        return event

    def _step(self, work: Callable[[], Awaitable[None]]) -> "asyncio.Task[None]":
        async def in_turn() -> None:
            async with self._turn:
                await work()

        self._steps.add(step := asyncio.create_task(in_turn()))
        step.add_done_callback(self._steps.discard)
        step.add_done_callback(lambda done: done.cancelled() or done.exception())  # may be unread
        return step

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        readable = aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY
        try:
            while (message := await socket.receive()).type in readable:
                self.take(read_object(message.data, "an event"))
            self.fail(self.service.error("closed the connection", str(message.extra or "")))
        except BackendError as error:
            self.fail(error)
        except Exception as error:
            self.fail(self.service.error("sent an event that makes no sense", describe(error)))


def shared_start(known: Sequence[Entry], wanted: Sequence[Entry]) -> int:
    pairs = enumerate(zip(known, wanted, strict=False))
    return next((n for n, (a, b) in pairs if a.key != b.key), min(len(known), len(wanted)))


def merged(base: Json, more: Json) -> Json:
    """Objects are merged at every depth."""
    both = {k: merged(base[k], v) for k, v in more.items() if _are_objects(base.get(k), v)}
    return base | more | both


def _are_objects(*values: object) -> bool:
    return all(isinstance(value, dict) for value in values)


class RemoteModel(ABC):
    """A speech model at a service, which gives each call a `Session`."""

    _service: Service

    @abstractmethod
    def session(self, on_tokens: Callable[[Tokens], None]) -> Session: ...

    async def check(self) -> None:
        async with aclosing(self.session(lambda _: None)) as session:
            await session.prepare(Conversation())

    async def aclose(self) -> None:
        await self._service.aclose()
