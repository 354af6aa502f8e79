"""The tools that a call has started. They belong to it, and outlive the reply that asked."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from offhook.core.call import ToolRound
from offhook.core.chat import Message, ToolCall
from offhook.core.clock import Clock
from offhook.core.errors import OffhookError, describe

log = logging.getLogger(__name__)


class Toolbox:
    def __init__(
        self, clock: Clock, spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]
    ) -> None:
        self.filler: str | None = None
        """That of the latest round."""
        self._clock = clock
        self._spawn = spawn
        self._running: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, tools: ToolRound) -> None:
        """Run the calls side by side. Each ends with exactly one result, whatever happens."""
        self.filler = tools.filler
        for call, result in zip(tools.calls, tools.results, strict=True):
            task = self._spawn(self._run(tools, call, result))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    async def idle(self) -> None:
        """Wait for them all. Cancelling the wait does not cancel them."""
        if self._running:
            await asyncio.wait(self._running)

    async def _run(self, tools: ToolRound, call: ToolCall, result: Message) -> None:
        task = asyncio.current_task()
        assert task
        timer = self._clock.call_at(self._clock.time() + tools.timeout, task.cancel)
        try:
            result["content"] = await tools.run(call)
        except asyncio.CancelledError:
            result["content"] = f"Error: no result within {tools.timeout:g} s. It may have acted."
        except (Exception, SystemExit) as error:
            result["content"] = f"Error: {describe(error)}"
            log.warning("tool %s failed", call.name, exc_info=not isinstance(error, OffhookError))
        finally:
            timer.cancel()
