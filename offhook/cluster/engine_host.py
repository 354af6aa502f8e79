"""The process that runs the embedded engines for all of `--workers`.

Each request is a connection to a socket in the workers' private folder, and closing it cancels
the request. The answers of a stream are asked for one by one, with the listener's slack.
"""

import asyncio
import logging
import pickle
import signal
import socket
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from offhook.core import devices
from offhook.core.capabilities import capabilities_of
from offhook.core.coroutines import first, only
from offhook.core.errors import BackendError, OffhookError, own_words
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.spec import Kind, engine_spec, named_spec
from offhook.observing import logs
from offhook.server import gc_tuning

log = logging.getLogger(__name__)

_POLL = 1.0  # seconds between checks that the GPU can still be used


class Request(NamedTuple):
    kind: Kind
    which: bool | str
    """Whether it is the fallback, or else the name that a call chose."""
    method: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]


class Answer(NamedTuple):
    value: Any
    load: float
    waiting: int
    ended: bool = False
    """There is no more, and `value` is the error if there was one."""


def send(writer: asyncio.StreamWriter, message: object) -> None:
    data = pickle.dumps(message)
    writer.write(len(data).to_bytes(4) + data)


async def receive(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


class EngineHost:
    def __init__(self, settings: Settings, workers: Workers) -> None:
        self._settings, self._workers = settings, workers
        self._engines: dict[tuple[Kind, bool | str], asyncio.Future[Any]] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            request, pull = await receive(reader), _Pull()
            pull.update(await receive(reader))
            await first(self._answer(request, pull, writer), pull.follow(reader))

    async def _answer(self, request: Request, pull: "_Pull", writer: asyncio.StreamWriter) -> None:
        failure, workers = None, self._workers
        try:
            async with aclosing(self._run(request, pull)) as values:
                async for value in values:
                    pull.asked.clear()
                    send(writer, Answer(value, workers.live_load, workers.backlog))
                    await pull.asked.wait()
        except OffhookError as error:
            failure = error
        except Exception as error:
            log.error("a shared engine failed", exc_info=error)
            failure = BackendError("a shared engine failed", own_words(error))
        send(writer, Answer(failure, workers.live_load, workers.backlog, ended=True))

    async def _run(self, request: Request, pull: "_Pull") -> AsyncGenerator[Any, None]:
        if request.method == "ping":
            return
        engine, args = await self._engine(request.kind, request.which), request.args
        if request.method == "capabilities":
            yield capabilities_of(engine)
        elif request.method != "stream":
            yield await getattr(engine, request.method)(*args, **request.keywords)
        else:
            if request.kind == "tts":
                args = only(args[0]), pull.timed(args[1])
            async with aclosing(engine.stream(*args)) as stream:
                async for item in stream:
                    yield item

    async def _engine(self, kind: Kind, which: bool | str) -> Any:
        """Loaded by the first request for it."""

        async def load() -> Any:
            if isinstance(which, str):
                spec = named_spec(self._settings, kind, which)
            else:
                spec = engine_spec(self._settings, kind, which)
            engine = await registry.create(spec, self._workers)
            gc_tuning.freeze()
            return engine

        loading = self._engines.get(key := (kind, which))
        if loading is None or (loading.done() and loading.exception()):
            loading = self._engines[key] = asyncio.ensure_future(load())
        return await asyncio.shield(loading)


class _Pull:
    """A worker's wish for the next answer, and when its listener will run out of audio."""

    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self._dry_at: float | None = None

    def update(self, slack: float | None) -> None:
        self._dry_at = None if slack is None else time.monotonic() + slack
        self.asked.set()

    async def follow(self, reader: asyncio.StreamReader) -> None:
        while True:
            self.update(await receive(reader))

    def timed(self, options: VoiceOptions) -> VoiceOptions:
        if self._dry_at is None:
            return options
        return replace(options, slack=lambda: max(0.0, (self._dry_at or 0) - time.monotonic()))


async def _serve(settings: Settings, listener: socket.socket) -> None:
    host = EngineHost(settings, Workers(settings.threads))
    await asyncio.start_unix_server(host.serve, sock=listener, backlog=socket.SOMAXCONN)
    while not devices.ruined():
        await asyncio.sleep(_POLL)


def main() -> str | None:
    """Its arguments are the descriptors of its listener and of its pickled settings."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(int(sys.argv[2]), "rb") as file:
        settings: Settings = pickle.load(file)
    logs.configure(settings)
    asyncio.run(_serve(settings, socket.socket(fileno=int(sys.argv[1]))))
    return devices.ruined()
