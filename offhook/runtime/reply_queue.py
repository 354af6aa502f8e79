"""Plays a call's replies one after another, and tells the client what was heard of each.

The turn machine decides which is next, and holds what waits to be said.
"""

from collections.abc import AsyncIterable, Callable, Mapping

from offhook.core import events
from offhook.core.audio import Samples
from offhook.core.languages import language
from offhook.core.languages.questions import last_question
from offhook.runtime import latency
from offhook.runtime.agent_run import AgentRun, calling_reply
from offhook.runtime.history import ReplyHistory, unanswered
from offhook.runtime.questions import Questions
from offhook.runtime.reply import Reply, ReplyContext
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.turns.reply_state import ReplyState, Say


class ReplyQueue:
    """Calls `step` when it has told the machine something that cannot wait for the next frame."""

    def __init__(
        self, context: ReplyContext, machine: TurnMachine, step: Callable[[], None]
    ) -> None:
        self.current: Reply | None = None
        self.questions = Questions(context, machine, step)
        self._context = context
        self._machine = machine
        self._step = step
        self._emit = context.bus.emit
        self._fade: Samples | None = None  # the last frame of a reply that was stopped
        self._last_prompt = ""
        self._last_unheard = ""
        self._noted = False  # whether the current reply was given the notes

    @property
    def prompt(self) -> str:
        """The agent's words that a caller who speaks now is answering."""
        reply = self.current
        sounded = reply and reply.history.begun and not reply.state.apology
        return reply.history.prompt if reply and sounded else self._last_prompt

    @property
    def asking(self) -> bool:
        """Whether the agent has just asked the caller something, or is about to have.

        That is from six words before the end of a question until twelve words after it.
        """
        if (reply := self.current) and reply.state.phase != "held" and not reply.history.begun:
            return False
        return bool(last_question(self.prompt, language(self._context.call.language).talk))

    # The turn machine's commands

    def start(self, state: ReplyState, times: Mapping[str, float]) -> None:
        context, questions = self._context, self.questions
        unprompted = state.say or state.follow_up
        turn = state.said if questions.active else state.said and context.secrets.masked(state.said)
        said = turn or ("" if unprompted else unanswered(context.call.history))
        note = None if state.say or questions.active else context.notes.text
        history = ReplyHistory(context.call.history, turn, note)
        reply = self.current = Reply(context, state, history, self._on_ready)
        reply.times.update(times)
        self._noted = note is not None
        if not questions.take(reply, said, self._last_unheard):
            AgentRun(context, reply, said)

    def execute(self, command: do.Command) -> None:
        if not (reply := self.current):
            return
        match command:
            case do.PlayReply():
                if self._noted:
                    self._context.notes.clear()
                reply.play()
                self._context.listener.reply_began(reply, reply.state.idle)
            case do.PauseReply():
                self._silence(reply)
            case do.ResumeReply():
                reply.play()
            case do.DropReply():
                self.current = None
                reply.cancel()
                reply.history.withdraw()
                self._context.call.usage.wasted_replies += 1
                self._context.bus.note({"type": "wasted", "turn": reply.state.turn})
            case do.CancelReply():  # a barge-in
                self._silence(reply)
                reply.cancel()
                text, cut = reply.history.text, reply.history.heard
                heard, unheard = text[:cut].strip(), text[cut:].rstrip()
                self._finish(reply, "interruption", heard=heard, unheard=unheard)

    def _silence(self, reply: Reply) -> None:
        fade = reply.pause()
        if not self._context.playout.clear() and fade is not None:
            self._fade = fade

    # To the transport

    def read(self) -> Samples | None:
        """The next 20 ms."""
        frame, self._fade = self._fade, None
        if frame is not None or not (reply := self.current):
            return frame
        state, frame = reply.state, reply.read()
        if frame is not None:
            if not state.sounded:
                self._machine.reply_sounded()
                if not state.say:
                    self._emit(latency.report(state.turn, reply.times, self._context.clock.time()))
            self._context.playout.taken()
        if caption := reply.track_playout():
            self._emit({"type": "word", "turn": state.turn, "text": caption})
        return frame

    def advance(self) -> None:
        """A frame has been read: go on to the next reply if this one has played out."""
        if not (reply := self.current):
            return
        if reply.played_out:
            self._machine.reply_ended(self._context.clock.time())
            reply.audio.release()
            self._finish(reply, "reply", text=reply.history.text[: reply.history.heard].strip())
            if reply.error and not reply.state.apology:
                self.apologise()
        self._step()

    def apologise(self) -> None:
        if self._context.listener.apologies:
            self._machine.say(Say(language(self._context.call.language).talk.apology, "apology"))

    def _on_ready(self, reply: Reply) -> None:
        if reply is self.current:
            self._machine.reply_ready()
            self._step()

    def _finish(self, reply: Reply, event: str, **fields: str) -> None:
        self._last_prompt, self.current = self.prompt, None
        self._last_unheard = reply.history.text[reply.history.heard :].strip()
        if reply.error:
            self._emit(events.error(reply.error))
        self._emit({"type": event, "turn": reply.state.turn, **fields})
        self._context.listener.reply_ended(reply)

    # For `LiveCall`. What each does depends on which reply's agent or tool is calling, if any.

    def say(self, text: str | AsyncIterable[str], interruptible: bool) -> None:
        by = calling_reply()
        if by and by is self.current and by.writing and isinstance(text, str):
            by.interject(text)
            if not interruptible:
                self.uninterruptible()
        else:
            self._machine.say(Say(text, interruptible=interruptible))
            self._step()

    def uninterruptible(self) -> None:
        if calling_reply() in (None, self.current):
            self._machine.reply_uninterruptible()
            self._step()

    def hang_up(self) -> None:
        by = calling_reply()
        if not (by and by.cancelled and self._context.tools.busy):  # the caller cut in on a tool
            self._machine.hang_up(with_reply=by is not None and by is self.current)
            self._step()

    async def played(self) -> bool:
        """Wait for the words so far. Returns False if the caller has cut in."""
        if by := calling_reply():
            await by.wait_for_playout()
        return not (by and by.cancelled)
