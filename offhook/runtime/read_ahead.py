"""Lets an agent read the caller's words while they are spoken, if it has a use for that."""

import asyncio
from contextlib import suppress

from offhook.core.call import Call
from offhook.runtime.tasks import Tasks


class ReadAhead:
    def __init__(self, call: Call, tasks: Tasks) -> None:
        self._call, self._tasks = call, tasks
        self._task: asyncio.Task[None] | None = None

    def read(self, words: str) -> None:
        self.stop()
        if hasattr(self._call.agent, "read_ahead"):
            self._task = self._tasks.spawn(self._read(words))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

    async def _read(self, words: str) -> None:
        with suppress(Exception):  # the reply will meet the same fault, and report it
            await self._call.agent.read_ahead(self._call, words)  # type: ignore[attr-defined]
