"""Lends the caller's next turns to `call.ask`, in place of the agent.

A question ends the reply that it is put in. The reply that the answer starts has no agent: it
takes the next question, and the last such reply goes back to the agent that was waiting.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from offhook.agents.capture.dialogue import Answer
from offhook.core.call import remove_messages
from offhook.runtime.agent_run import AgentRun, calling_run
from offhook.runtime.reply import Reply, ReplyContext
from offhook.runtime.tool_runner import HungUp
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.turns.reply_state import Say


class Questions:
    def __init__(
        self, context: ReplyContext, machine: TurnMachine, step: Callable[[], None]
    ) -> None:
        self._context = context
        self._machine = machine
        self._step = step
        self._one_at_a_time = asyncio.Lock()
        self._run: AgentRun | None = None  # detached until the questions are over
        self._reply: Reply | None = None  # open for the next question
        self._taken: list[Reply] = []
        self._say: Say | None = None  # a question that waits to be said
        self._answer: asyncio.Future[Answer] | None = None
        self._interposed = False  # something else has been said since the question
        self._asking = self._closed = False

    @property
    def active(self) -> bool:
        return self._asking or self._run is not None

    @asynccontextmanager
    async def turns(self, secret: bool) -> AsyncIterator[None]:
        """Around the questions for one value."""
        async with self._one_at_a_time:
            if (run := calling_run.get()) and run.reply.writing:
                await run.reply.wait_until_playing()
            if run and run.reply.writing:
                self._run, self._reply = run, run.reply
                run.detach()
            self._asking = True
            try:
                yield
            finally:
                self._asking, taken, self._taken = False, self._taken, []
                if secret:
                    self._context.secrets.asked += 1
                    self._forget(taken)
                self._give_back()

    async def put(self, question: str) -> Answer:
        if self._closed:
            raise HungUp()
        reply, self._reply = self._reply, None
        self._answer, self._interposed = asyncio.Future(), False
        if reply and reply.writing:
            reply.interject(question)
            reply.end_text()
        else:
            self._machine.say(say := Say(question))
            self._say = say
            self._step()
        return await self._answer

    def take(self, reply: Reply, said: str, unheard: str) -> bool:
        """Whether this new reply is not the agent's. `unheard` is of the one before."""
        if say := reply.state.say:
            self._interposed = say is not self._say
            self._say = self._say if self._interposed else None
            return False
        if self._answer and not self._answer.done() and not self._say:
            self._reply = reply
            self._taken.append(reply)
            self._answer.set_result(Answer(said, reply.state.keyed, unheard, self._interposed))
            return True
        if not self._run:
            return False
        if self._asking:  # the agent is busy with a question that has yet to be said
            reply.end_text()
        else:
            self._reply = reply
            self._give_back()
        return True

    def close(self) -> None:
        self._closed = True
        if self._run:
            self._run.task.cancel()
        if self._answer and not self._answer.done():
            self._answer.set_exception(HungUp())

    def _forget(self, taken: list[Reply]) -> None:
        """No chat model has been asked meanwhile, so it is enough to clean the history now."""
        self._machine.forget_input(self._context.clock.time())
        read_backs = [reply for reply in taken if reply is not self._reply]
        messages = [message for reply in taken for message in reply.history.question]
        for message in messages[:1]:
            message["content"] = "(The caller's answer is kept secret.)"
        messages += [message for reply in read_backs for message in reply.history.messages]
        remove_messages(self._context.call.history, messages[1:])

    def _give_back(self) -> None:
        reply, self._reply, self._answer = self._reply, None, None
        if say := self._say:
            self._machine.unsay(say)
            self._say = None
        if self._run and reply and reply.writing:
            self._run.attach(reply)
            self._run = None
        elif (
            self._run and not self._closed
        ):  # the wait was cancelled, so there is no answer to reply to
            self._machine.request()
            self._step()
        elif reply:
            reply.end_text()
