"""A call's tasks, and its application's hooks."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from offhook.core.call import Call
from offhook.core.errors import Failure
from offhook.core.functions import invoke
from offhook.core.observer import ObservedCall, on_behalf_of
from offhook.runtime.event_bus import EventBus

HOOK_DEADLINE = 30.0
Hook = Callable[..., Any] | None
_HOOK = "offhook hook"


def in_a_hook() -> bool:
    """Whether the present task is a hook's own, and so has its deadline."""
    return (task := asyncio.current_task()) is not None and task.get_name() == _HOOK


class Tasks:
    """Each runs on the call's behalf, whoever starts it. One that raises goes to `fail`."""

    def __init__(self, call: ObservedCall, fail: Callable[[BaseException], None]) -> None:
        self._call = call
        self._fail = fail
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        with on_behalf_of(self._call):
            task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    async def wait(self) -> None:
        if self._running:
            await asyncio.wait(self._running)

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)


class Hooks:
    def __init__(self, call: Call, tasks: Tasks, bus: EventBus) -> None:
        self.waiting: deque[Any] = deque()
        """The data of `app` events that the hook has not finished with."""
        self._call = call
        self._tasks = tasks
        self._bus = bus

    def deliver(self, hook: Hook, data: Any) -> None:
        """Pass an `app` event's data to its hook, one at a time and in order."""
        if hook:
            self.waiting.append(data)
            if len(self.waiting) == 1:
                self._tasks.spawn(self._deliver(hook))

    async def _deliver(self, hook: Hook) -> None:
        while self.waiting and not self._bus.closed:
            await self.try_run(hook, self.waiting[0])
            self.waiting.popleft()

    async def try_run(self, hook: Hook, *args: Any) -> None:
        """A failure is reported, and the call goes on."""
        try:
            await self.run(hook, *args)
        except Exception as error:
            self._bus.report("hook", error)

    async def run(self, hook: Hook, *args: Any) -> None:
        if not hook:
            return
        with on_behalf_of(self._bus):
            running = asyncio.create_task(invoke(hook, self._call, *args), name=_HOOK)
        try:
            done, _ = await asyncio.wait([running], timeout=HOOK_DEADLINE)
        finally:
            running.cancel()  # and not awaited, since a hook may ignore it
        if not done:
            raise Failure(f"a hook did not return within {HOOK_DEADLINE:g} s")
        running.result()
