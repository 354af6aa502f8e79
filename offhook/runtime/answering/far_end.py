"""What a call does about whoever it has reached: a person, a voicemail, a menu or a queue."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from offhook.core.errors import Failure
from offhook.core.languages import code_of, language
from offhook.runtime.answering import cues, verdict
from offhook.runtime.answering.listening import Listening
from offhook.runtime.live_call import LiveCall
from offhook.runtime.reply import ReplyContext
from offhook.runtime.turn_control import TurnControl
from offhook.runtime.turns.reply_state import Say

LONGEST_GREETING = 45.0  # seconds


class FarEnd:
    def __init__(self, call: LiveCall, context: ReplyContext, turns: TurnControl) -> None:
        self._call, self._turns = call, turns
        self._opened, self._will_hold = asyncio.Event(), False
        self._opened.set()
        self._clock, self._bus, self._line = context.clock, context.bus, context.line

    def listening(self) -> Listening:
        if self._turns.overheard_by:
            raise Failure("the call is already waiting for the other end")
        return Listening(self._turns, self._clock, code_of(self._call.language) == "en")

    async def open(
        self, on_answer: Callable[[], Awaitable[None]], greet: Callable[[], None]
    ) -> None:
        """The callee speaks first. The default greeting is for callers, so the agent answers."""
        call, machine = self._call, self._turns.machine
        self._opened.clear()
        with ExitStack() as stack:
            stack.callback(self._opened.set)
            listening = stack.enter_context(self.listening())
            self._turns.start()
            deadline = self._clock.time() + LONGEST_GREETING
            who = await listening.until(verdict.who, deadline)
            if self._turns.stopped:
                return
            if not who:
                who = cues.speaker(listening.heard.text, listening.heard.english)
            call.answered_by = who
            self._bus.emit({"type": "answered_by", "who": who})
            await on_answer()
            if call.answered_by == "voicemail" and call.voicemail:
                await listening.until(verdict.recording, deadline + 3 * LONGEST_GREETING)
            said = await listening.keep()
            if call.answered_by == "voicemail":
                if call.voicemail:
                    machine.say(Say(call.voicemail, interruptible=False))
                machine.hang_up(with_reply=False, reason="voicemail")
                return
            own_greeting = call.greeting not in ("", language("en").talk.greeting)
            if self._will_hold:
                return
            if said and (call.answered_by == "menu" or not own_greeting):
                machine.request()
            else:
                greet()

    async def wait_on_hold(self, timeout: float) -> str:
        deadline, self._will_hold = self._clock.time() + timeout, True
        await self._opened.wait()
        with self.listening() as listening:
            self._line.waiting = True
            try:
                while (person := await listening.until(verdict.off_hold, deadline)) is not None:
                    if person:
                        return await listening.keep()
                    listening.forget()
            finally:
                self._line.waiting = False
        why = "the call ended" if self._turns.stopped else f"nobody came within {timeout:g} s"
        raise Failure(f"{why} while it was on hold")
