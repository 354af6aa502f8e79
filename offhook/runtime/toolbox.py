"""The tools that a call has started. They belong to it, and outlive the reply that asked."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from offhook.agents.tools import UnknownTool
from offhook.core.call import ToolRound
from offhook.core.chat import Message, ToolCall
from offhook.core.clock import Clock
from offhook.core.errors import describe
from offhook.core.witness import note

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
        began, outcome = self._clock.time(), "done"
        timer = self._clock.call_at(began + tools.timeout, task.cancel)
        note("tool_call", id=call.id, name=call.name, arguments=call.arguments)
        try:
            content = await tools.run(call)
        except asyncio.CancelledError:
            outcome = "timeout"
            content = f"Error: no result within {tools.timeout:g} s. It may have acted."
            log.warning("the tool %.64s gave no result within %g s", call.name, tools.timeout)
        except UnknownTool as error:  # its name is the model's own text
            outcome, content = "unknown", f"Error: {error}"
            log.warning("the model made up a tool", exc_info=error)
        except (Exception, SystemExit) as error:
            outcome, content = "error", f"Error: {describe(error)}"
            log.warning("the tool %.64s failed", call.name, exc_info=error)
        finally:
            timer.cancel()
        result["content"] = content
        ms = round((self._clock.time() - began) * 1000)
        note("tool_result", id=call.id, name=call.name, result=content, outcome=outcome, ms=ms)
