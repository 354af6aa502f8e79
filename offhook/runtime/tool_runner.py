"""The tools that a call has started. They belong to it, and outlive the reply that asked."""

import asyncio
import logging

from offhook.agents.tools import UnknownTool
from offhook.core.call import ToolRound
from offhook.core.chat import Message, ToolCall
from offhook.core.clock import Clock, sleep_until
from offhook.core.errors import OffhookError, describe
from offhook.core.observer import note
from offhook.runtime.tasks import Tasks
from offhook.runtime.transport import CallControl

log = logging.getLogger(__name__)

LATE_LIMIT = 600.0  # seconds past its timeout for which a tool may run on
LATE_AT_END = 30.0  # the most of that which is left once the call has ended


class ToolRunner:
    """A tool that passes its timeout is no longer waited for, but runs on, since it may act."""

    def __init__(self, clock: Clock, control: CallControl, tasks: Tasks) -> None:
        self.filler: str | None = None
        """That of the latest round."""
        self._clock = clock
        self._control = control
        self._tasks = tasks
        self._awaited: set[asyncio.Future[None]] = set()
        self._timeouts: dict[asyncio.Task[None], float] = {}  # of every tool that is running

    @property
    def busy(self) -> bool:
        """Whether a result is being waited for."""
        return bool(self._awaited)

    @property
    def running(self) -> bool:
        """Whether any tool is at work, even one past its timeout."""
        return bool(self._timeouts)

    def start(self, tools: ToolRound) -> None:
        """Run the calls side by side. Each has exactly one result message, whatever happens."""
        self.filler = tools.filler
        for call, result in zip(tools.calls, tools.results, strict=True):
            answered = asyncio.get_running_loop().create_future()
            self._awaited.add(answered)
            answered.add_done_callback(self._awaited.discard)
            task = self._tasks.spawn(self._run(tools, call, result, answered))
            self._timeouts[task] = tools.timeout
            task.add_done_callback(self._timeouts.pop)

    async def idle(self) -> None:
        """Wait until each has a result or has timed out. Cancelling the wait cancels no tool."""
        if self._awaited:
            await asyncio.wait(self._awaited)

    async def finish(self) -> None:
        """The call is over: wait for its tools, and give the late ones their timeout once more."""
        await self.idle()
        if late := list(self._timeouts):
            until = self._clock.time() + min(max(self._timeouts.values()), LATE_AT_END)
            deadline = asyncio.create_task(sleep_until(self._clock, until))
            done = asyncio.create_task(asyncio.wait(late))
            try:
                await asyncio.wait([done, deadline], return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in (*late, done, deadline):
                    task.cancel()  # and not awaited, since a tool may ignore it

    async def _run(
        self, tools: ToolRound, call: ToolCall, result: Message, answered: "asyncio.Future[None]"
    ) -> None:
        def answer(outcome: str, content: str) -> None:
            if answered.done():
                outcome = "late"
                content += "\n[This result came late. At first you were told that there was none.]"
            else:
                answered.set_result(None)
            result["content"] = content
            ms = round((self._clock.time() - began) * 1000)
            note("tool_result", id=call.id, name=call.name, result=content, outcome=outcome, ms=ms)

        def time_out() -> None:
            if (
                self._control.transferring
            ):  # a transfer may ring for longer, and nobody is kept waiting
                timers.append(self._clock.call_at(self._clock.time() + tools.timeout, time_out))
                return
            log.warning("the tool %.64s gave no result within %g s", call.name, tools.timeout)
            answer("timeout", f"Error: no result within {tools.timeout:g} s. It may still act.")

        task, began = asyncio.current_task(), self._clock.time()
        assert task
        timers = [
            self._clock.call_at(began + tools.timeout, time_out),
            self._clock.call_at(began + tools.timeout + LATE_LIMIT, task.cancel),
        ]
        note("tool_call", id=call.id, name=call.name, arguments=call.arguments)
        try:
            answer(*await _outcome(tools, call))
        except asyncio.CancelledError:
            log.warning("the tool %.64s was cancelled, and its result is unknown", call.name)
            if not answered.done():
                answer("error", "Error: the tool was cancelled. It may have acted.")
        finally:
            for timer in timers:
                timer.cancel()


async def _outcome(tools: ToolRound, call: ToolCall) -> tuple[str, str]:
    """How the tool ended, and what the model is told."""
    try:
        return "done", await tools.run(call)
    except UnknownTool as error:  # its name is the model's own text
        log.warning("the model made up a tool", exc_info=error)
        return "unknown", f"Error: {error}"
    except (Exception, SystemExit) as error:
        log.warning("the tool %.64s failed", call.name, exc_info=error)
        if isinstance(error, OffhookError):  # written to be read; any other may quote a password
            return "error", f"Error: {describe(error)}"
        return "error", f"Error: the tool failed ({type(error).__name__})."
