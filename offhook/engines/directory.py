"""The engines that calls and agents choose for themselves. Each is made once, and then shared."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.errors import Failure, OffhookError
from offhook.core.functions import invoke
from offhook.core.settings import Settings
from offhook.core.synthesizer import AudioDelta, Synthesizer, VoiceOptions
from offhook.core.workers import Workers
from offhook.engines import registry
from offhook.engines.metering import Metered, metered
from offhook.engines.spec import EngineSpec, Kind, named_spec

MOST = 64  # each may hold connections or a model until the server stops


class Directory:
    def __init__(
        self,
        settings: Settings | None = None,
        workers: Workers | None = None,
        create: Callable[[EngineSpec, Workers], Awaitable[Any]] | None = None,
    ) -> None:
        """Without these, it has the environment's settings and workers of its own."""
        self.own: dict[Kind, Any] = {}
        """The server's, which also serve a call that names them."""
        self._settings, self._workers = settings, workers
        self._create = create or registry.create
        self._own_workers = workers is None
        self._made: dict[tuple[Kind, object], asyncio.Task[Any]] = {}

    async def get(self, kind: Kind, wanted: object) -> Any:
        """`wanted` is `PROVIDER:MODEL`, a plugin's object, an engine, or None for the server's."""
        if kind in self.own and wanted in (None, getattr(self._settings, kind, None)):
            return self.own[kind]
        if wanted is None:
            raise Failure(f"no {kind.replace('_', ' ')} was chosen")
        if not (isinstance(wanted, str) or registry.is_plugin(wanted)):
            return metered(wanted, kind)
        if (key := _key(kind, wanted)) not in self._made:
            if len(self._made) >= MOST:
                raise Failure(f"calls may choose at most {MOST} different engines")
            making = self._make(kind, wanted)
            self._made[key] = task = asyncio.create_task(making, context=contextvars.Context())
            task.add_done_callback(lambda done: _failed(done) and self._made.pop(key, None))
        return await asyncio.shield(self._made[key])

    def chat(self, wanted: Any) -> Any:
        """Like `get`, without the wait: a model that must be made is made by its first request."""
        if not (isinstance(wanted, str) or registry.is_plugin(wanted)):
            return metered(wanted, "llm")
        made = self._made.get(_key("llm", wanted))
        return (
            made.result() if made and made.done() and not _failed(made) else _LazyChat(self, wanted)
        )

    async def aclose(self) -> None:
        tasks = list(self._made.values())
        for task in tasks:
            task.cancel()
        for engine in await asyncio.gather(*tasks, return_exceptions=True):
            if close := getattr(engine, "aclose", None):
                await close()
        if self._own_workers and self._workers:
            await invoke(self._workers.close)

    async def _make(self, kind: Kind, wanted: object) -> Any:
        if not isinstance(wanted, str):
            return metered(registry.adapted(kind, wanted), kind, registry.plugin_name(wanted))
        try:
            spec = named_spec(self._settings or Settings.checked(), kind, wanted)
            self._workers = self._workers or Workers()
            return metered(await self._create(spec, self._workers), kind, spec.name)
        except Failure:
            raise
        except OffhookError as error:  # the name is the program's own, so a log may show this
            raise Failure(str(error)) from None


def _key(kind: Kind, wanted: object) -> tuple[Kind, object]:
    return kind, wanted if isinstance(wanted, str) else id(wanted)  # its adapter keeps it alive


def _failed(task: "asyncio.Task[Any]") -> bool:
    return task.cancelled() or task.exception() is not None


class _LazyChat(Metered):
    def __init__(self, directory: Directory, wanted: object) -> None:
        super().__init__(None, "")
        self._directory, self._wanted = directory, wanted

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        self.engine = await self._directory.get("llm", self._wanted)
        async with aclosing(self.engine.stream(messages, tools)) as reply:
            async for item in reply:
                yield item


class ChosenVoice:
    """Speaks with the synthesizer that each stream's options name, or else with the server's."""

    def __init__(self, own: Synthesizer, directory: Directory) -> None:
        self._own, self._directory = own, directory

    async def stream(
        self, clauses: AsyncIterator[str], options: VoiceOptions
    ) -> AsyncGenerator[AudioDelta, None]:
        voice = await self._directory.get("tts", options.engine) if options.engine else self._own
        async with aclosing(voice.stream(clauses, options)) as deltas:
            async for delta in deltas:
                yield delta
