"""The tools that a call has started. They belong to it, and outlive the reply that asked."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from offhook.agents.capture.dialogue import NoAnswer
from offhook.agents.tools import UnknownTool
from offhook.core.call import ToolRound
from offhook.core.chat import Message, ToolCall
from offhook.core.clock import Alarm, Clock, sleep_until
from offhook.core.coroutines import first
from offhook.core.errors import OffhookError, describe
from offhook.core.languages import language
from offhook.core.observer import current_call, note, on_behalf_of
from offhook.core.validation import read_json
from offhook.runtime.tasks import Tasks

log = logging.getLogger(__name__)

SLOW = 1.0  # seconds after its start for which a later reply still waits for a tool
LATE_LIMIT = 600.0  # seconds past its timeout for which a tool may run on
LATE_AT_END = 30.0  # the most of that which is left once the call has ended


@dataclass(eq=False)
class _Job:
    call: ToolCall
    began: float
    timeout: float
    results: list[Message] = field(default_factory=list)
    """One for each time that the model asked."""
    answered: "asyncio.Future[None]" = field(default_factory=asyncio.Future)
    passed_over: bool = False
    """A reply went on without its result."""


class HungUp(NoAnswer):
    def __init__(self) -> None:
        super().__init__("the call has ended")


class ToolRunner:
    """A tool that passes its timeout is no longer waited for, but runs on, since it may act.

    None times out while the caller is `occupied`, as by a transfer or a question. `on_news` gets
    the name of a tool whose result comes after the agent has gone on without it.
    """

    def __init__(
        self,
        clock: Clock,
        tasks: Tasks,
        occupied: Callable[[], bool],
        on_news: Callable[[str], None],
    ) -> None:
        self._filler: str | None = None
        self._clock = clock
        self._tasks = tasks
        self._occupied = occupied
        self._on_news = on_news
        self._restarted = 0.0
        self._jobs: dict[asyncio.Task[None], _Job] = {}

    @property
    def busy(self) -> bool:
        """Whether a result is still due."""
        return bool(self._due)

    @property
    def running(self) -> bool:
        """Whether any tool is at work, even one past its timeout."""
        return bool(self._jobs)

    @property
    def _due(self) -> list[_Job]:
        return [job for job in self._jobs.values() if not job.answered.done()]

    def filler(self, tag: str) -> str:
        """What covers the latest round if it is slow, in a call of this language."""
        return language(tag).talk.filler if self._filler is None else self._filler

    def start(self, tools: ToolRound) -> Awaitable[None]:
        """Run the calls side by side, and return a wait that can be cancelled without them.

        Each has exactly one result message, whatever happens. A call that an earlier reply has
        made, and that is still due, is not made twice.
        """
        self._filler = tools.filler
        earlier, jobs = self._due, []
        for call, result in zip(tools.calls, tools.results, strict=True):
            if job := next((job for job in earlier if _same(job.call, call)), None):
                earlier.remove(job)
                job.passed_over = False
            else:
                job = _Job(call, self._clock.time(), tools.timeout)
                self._jobs[task := self._tasks.spawn(self._run(tools, job))] = job
                task.add_done_callback(self._jobs.pop)
            job.results.append(result)
            jobs.append(job)
        return _answers(jobs)

    def restart_timeouts(self) -> None:
        self._restarted = self._clock.time()

    async def wait_unless_slow(self) -> None:
        """Before a new reply: a quick tool is worth the wait, and a slow one must not hold it."""
        jobs = self._due
        if (until := max((job.began + SLOW for job in jobs), default=0)) > self._clock.time():
            await first(_answers(jobs), sleep_until(self._clock, until))
        for job in jobs:
            job.passed_over = True

    async def finish(self) -> None:
        """The call is over: wait for its tools, and give the late ones their timeout once more."""
        await _answers(self._due)
        if late := list(self._jobs):
            longest = max(job.timeout for job in self._jobs.values())
            try:
                until = self._clock.time() + min(longest, LATE_AT_END)
                await first(asyncio.wait(late), sleep_until(self._clock, until))
            finally:
                for task in late:
                    task.cancel()  # and not awaited, since a tool may ignore it

    async def _run(self, tools: ToolRound, job: _Job) -> None:
        call, clock, task = job.call, self._clock, asyncio.current_task()
        assert task
        observed = current_call.get()  # a virtual clock's alarms do not carry it

        def answer(outcome: str, content: str, crashed: bool = False) -> None:
            if late := job.answered.done():
                outcome = "late"
                content += "\n[This result came late. At first you were told that there was none.]"
            else:
                job.answered.set_result(None)
            for result in job.results:
                result["content"] = content
            ms = round((clock.time() - job.began) * 1000)
            facts = {"result": content, "outcome": outcome, "ms": ms, "crashed": crashed}
            note("tool_result", id=call.id, name=call.name, **facts)
            if late or job.passed_over:
                self._on_news(call.name)

        def time_out() -> None:
            if job.answered.done():
                task.cancel()
            elif self._occupied():
                alarm.set(clock.time() + job.timeout)
            elif self._restarted + job.timeout > clock.time() + 0.001:
                alarm.set(self._restarted + job.timeout)
            else:
                alarm.set(clock.time() + LATE_LIMIT)
                log.warning("the tool %.64s gave no result within %g s", call.name, job.timeout)
                why = f"Error: no result within {job.timeout:g} s. It may still act."
                with on_behalf_of(observed):
                    answer("timeout", why)

        alarm = Alarm(clock, time_out)
        alarm.set(job.began + job.timeout)
        note("tool_call", id=call.id, name=call.name, arguments=call.arguments)
        try:
            answer(*await _outcome(tools, call))
        except asyncio.CancelledError:
            log.warning("the tool %.64s was cancelled, and its result is unknown", call.name)
            if not job.answered.done():
                answer("error", "Error: the tool was cancelled. It may have acted.", crashed=True)
        finally:
            alarm.set(None)


async def _answers(jobs: list[_Job]) -> None:
    if jobs:
        await asyncio.wait([job.answered for job in jobs])


def _same(one: ToolCall, other: ToolCall) -> bool:
    with suppress(ValueError):
        given = [read_json(call.arguments.strip() or "{}", lenient=True) for call in (one, other)]
        return one.name == other.name and bool(given[0] == given[1])
    return False


async def _outcome(tools: ToolRound, call: ToolCall) -> tuple[str, str, bool]:
    """How the tool ended, what the model is told, and whether it raised what it never meant to."""
    try:
        return "done", await tools.run(call), False
    except UnknownTool as error:  # its name is the model's own text
        log.warning("the model made up a tool", exc_info=error)
        return "unknown", f"Error: {error}", False
    except (Exception, SystemExit) as error:
        if isinstance(error, HungUp) or (isinstance(error, NoAnswer) and error.said):
            return "abandoned", f"Error: {describe(error)}", False  # the caller's choice
        log.warning("the tool %.64s failed", call.name, exc_info=error)
        if isinstance(error, OffhookError):  # written to be read; any other may quote a password
            return "error", f"Error: {describe(error)}", False
        return "error", f"Error: the tool failed ({type(error).__name__}).", True
