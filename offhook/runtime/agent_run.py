"""One run of the agent: its text goes to a reply, and its tools to the tool runner."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable
from contextvars import ContextVar

from offhook.core.call import ToolRound, is_speculative
from offhook.core.clock import Alarm
from offhook.core.coroutines import only
from offhook.core.errors import Failure
from offhook.core.speech_model import Voiced
from offhook.runtime.reply import Reply, ReplyContext

FILLER_AFTER = 1.0
_MAX_HAND_OFFS = 5
_SLICE = 64  # characters that the event loop takes in one go

calling_run: ContextVar["AgentRun | None"] = ContextVar("calling_run", default=None)
"""The run on whose behalf an agent or a tool is working."""


def calling_reply() -> Reply | None:
    return run.reply if (run := calling_run.get()) else None


class AgentRun:
    """It is cancelled with its reply. `call.ask` detaches it, and attaches it to a later one."""

    def __init__(self, context: ReplyContext, reply: Reply, said: str) -> None:
        self.handed_off = self._asked = self._using_tools = False
        self._context = context
        self._call = context.call
        self._attached = asyncio.Event()
        self.task = context.tasks.spawn(self._run(said))
        self.attach(reply)

    def attach(self, reply: Reply) -> None:
        self.reply, reply.writer = reply, self.task
        self._attached.set()
        if self.task.done():
            reply.end_text()
        elif self._asked and not self._using_tools:
            reply.restart_deadline()

    def detach(self) -> None:
        self.reply.writer, self._asked = None, True
        self._attached.clear()

    async def _run(self, said: str) -> None:
        calling_run.set(self)
        try:
            if say := self.reply.state.say:
                await self._consume(only(say.text) if isinstance(say.text, str) else say.text)
            else:
                await self._answer(said)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if self.reply.writing:
                self.reply.error = self._context.bus.failure("agent", error)
        self.reply.end_text()

    async def _answer(self, said: str) -> None:
        if self._context.tools.busy:  # an interrupted reply has left some running
            await self._with_filler(self._context.tools.wait_unless_slow())
        for _ in range(_MAX_HAND_OFFS):
            self.handed_off = False
            if not is_speculative(self._call.agent):
                await self.reply.wait_until_playing()
            await self._consume(self._call.agent(self._call, said))
            if not self.handed_off:
                return
            self.reply.flush_text()
        raise Failure(f"the call was handed off {_MAX_HAND_OFFS} times in one reply")

    async def _consume(self, stream: AsyncIterable[str | ToolRound | Voiced]) -> None:
        if not isinstance(stream, AsyncIterable):
            if inspect.iscoroutine(stream):
                stream.close()
            raise Failure("an agent must be an `async def` that yields text")
        try:
            self.reply.restart_deadline()
            async for item in stream:
                await self._attached.wait()
                if not self.reply.writing:  # the agent swallowed its cancellation
                    return
                if isinstance(item, ToolRound):
                    await self._use_tools(item)
                    if self.handed_off:
                        return
                elif isinstance(item, str):
                    self.reply.history.keep_attachments(item)
                    for start in range(0, len(item) or 1, _SLICE):
                        self.reply.add_text(item[start : start + _SLICE])
                        await asyncio.sleep(0)
                elif isinstance(item, Voiced):
                    self.reply.history.keep_attachments(item)
                    self.reply.add_voiced(item)
                else:
                    raise Failure(f"an agent must yield text, not {type(item).__name__}")
                self.reply.restart_deadline()
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()

    async def _use_tools(self, tools: ToolRound) -> None:
        self.reply.flush_text()
        await self.reply.wait_until_playing()
        tools.results = self.reply.history.add_tool_calls(tools.calls)
        self._using_tools = True  # which have their own timeout
        await self._with_filler(self._context.tools.start(tools))
        self._using_tools = False
        await self._attached.wait()

    async def _with_filler(self, waiting: Awaitable[object]) -> None:
        phrase, clock = self._context.tools.filler(self._call.language), self._context.clock
        quiet = self.reply

        def fill() -> None:
            nonlocal quiet
            reply, busy = self.reply, self._context.line.occupied
            if busy or reply is not quiet or reply.unheard or not reply.writing:
                quiet = reply
                slow.set(clock.time() + reply.audio.playout.queued + FILLER_AFTER)
            else:
                reply.interject(phrase, fixed=True)

        slow = Alarm(clock, fill)
        if phrase:
            slow.set(clock.time() + FILLER_AFTER)
        try:
            await waiting
        finally:
            slow.set(None)
