"""The workers' side of `engine_host`: keeping it running, and stand-ins for its engines."""

import asyncio
import logging
import os
import pickle
import signal
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from offhook.cluster import processes
from offhook.cluster.engine_host import Answer, Request, receive, send
from offhook.cluster.processes import HEARTBEAT
from offhook.core.audio import Samples
from offhook.core.capabilities import Capabilities
from offhook.core.chat import Message
from offhook.core.coroutines import first
from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import AudioDelta, VoiceOptions
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.spec import EngineSpec

log = logging.getLogger(__name__)

_PAUSE = 1.0  # seconds before it is started again
_FRESH = 10.0  # seconds for which its last word on its load holds
_MAIN = "from offhook.cluster.engine_host import main; raise SystemExit(main())"


def listen(folder: Path) -> socket.socket:
    """It outlasts the process, so requests wait while that is started again."""
    path = str(folder / "engines")
    return socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)


async def keep_running(settings: Settings, listener: socket.socket, patience: int) -> NoReturn:
    """Until it is cancelled. The workers need it for their drain, so it ignores SIGTERM.

    It counts as stuck once it has missed so many heartbeats.
    """
    shared = SharedEngines(Path(listener.getsockname()).parent)
    while True:
        with open(os.memfd_create("settings"), "w+b") as file:
            pickle.dump(settings, file)
            file.seek(0)
            inherited = [listener.fileno(), file.fileno()]
            command = [*processes.python(), "-c", _MAIN, *map(str, inherited)]
            child = await processes.spawn(command, inherited, [signal.SIGTERM, signal.SIGHUP])
        log.info("the engines run as process %d", child.pid)
        try:
            await first(child.wait(), _watch(shared, patience))
        finally:
            processes.send(signal.SIGKILL, [child])
            await child.wait()
        log.warning("the engines' process is down (status %s)", child.returncode)
        await asyncio.sleep(_PAUSE)


async def _watch(shared: "SharedEngines", patience: int) -> None:
    """Returns if it is stuck. Beats are counted, since this process may be paused itself."""
    missed, ping = 0, Request("stt", False, "ping", (), {})
    while missed < patience:
        missed += 1
        with suppress(TimeoutError, BackendError):
            async with asyncio.timeout(HEARTBEAT), aclosing(shared.ask(ping)) as answers:
                await anext(answers, None)
            missed = 0
            await asyncio.sleep(HEARTBEAT)
    log.error("the engines' process has been stuck for %g s, and is killed", missed * HEARTBEAT)


class SharedEngines:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "engines"
        self._last, self._last_at = Answer(None, 0.0, 0), 0.0

    @property
    def live_load(self) -> float:
        return self._last.load if time.monotonic() < self._last_at + _FRESH else 0.0

    @property
    def waiting(self) -> int:
        return self._last.waiting if time.monotonic() < self._last_at + _FRESH else 0

    async def create(self, spec: EngineSpec, workers: Workers) -> Any:
        """Like `registry.create`. An engine that is not embedded is this worker's own."""
        if not spec.embedded:
            return await registry.create(spec, workers)
        engine = {"stt": _Transcriber, "llm": _Chat, "tts": _Synthesizer}[spec.kind](self, spec)
        engine.capabilities = await engine.call("capabilities")
        workers.beside.append(self)
        return engine

    async def ask(
        self, request: Request, slack: Callable[[], float] | None = None
    ) -> AsyncGenerator[Any, None]:
        try:
            reader, writer = await asyncio.open_unix_connection(self._path)
            with closing(writer):
                send(writer, request)
                while True:
                    send(writer, slack() if slack else None)
                    answer: Answer = await receive(reader)
                    self._last, self._last_at = answer._replace(value=None), time.monotonic()
                    if answer.ended:
                        break
                    yield answer.value
        except (asyncio.IncompleteReadError, OSError):
            raise BackendError("the engines' process has stopped") from None
        if answer.value:
            raise answer.value


class _Shared:
    capabilities: Capabilities

    def __init__(self, shared: SharedEngines, spec: EngineSpec) -> None:
        self._shared, self._spec = shared, spec

    def request(self, method: str, *args: Any, **keywords: Any) -> Request:
        spec = self._spec
        return Request(spec.kind, spec.chosen_as or spec.is_fallback, method, args, keywords)

    async def call(self, method: str, *args: Any, **keywords: Any) -> Any:
        async with aclosing(self._shared.ask(self.request(method, *args, **keywords))) as answers:
            return await anext(answers)


class _Transcriber(_Shared):
    async def transcribe(self, audio: Samples, options: RecogniserOptions, **how: bool) -> Any:
        return await self.call("transcribe", audio, options, **how)


class _Chat(_Shared):
    async def warm(self, openings: Sequence[object]) -> None:
        await self.call("warm", openings)

    async def read_ahead(self, messages: Sequence[Message], tools: Sequence[object]) -> None:
        await self.call("read_ahead", messages, tools)

    def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[Any, None]:
        return self._shared.ask(self.request("stream", messages, tools))


class _Synthesizer(_Shared):
    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        index, slack, options = 0, options.slack, replace(options, slack=None)
        async for clause in clauses:
            request = self.request("stream", clause, options)
            async with aclosing(self._shared.ask(request, slack)) as deltas:
                async for delta in deltas:
                    yield replace(delta, clause=index)
            index, options = index + 1, replace(options, first_window=None)
