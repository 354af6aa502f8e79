"""A warm transfer: the caller hears music, a second call briefs a person, and both are joined.

The caller's record names the second call, whose own record holds the briefing.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from offhook.core import coroutines
from offhook.core.app import App
from offhook.core.audio import STT_RATE, Samples
from offhook.core.call import Call
from offhook.core.destinations import UNANSWERED
from offhook.core.errors import Failure, OffhookError, own_words
from offhook.core.languages import code_of
from offhook.http.errors import Refusal
from offhook.media.relay import Relay
from offhook.media.tones import hold_music
from offhook.runtime.line import Playing
from offhook.runtime.session import Session

Dial = Callable[[str, str | None, Mapping[str, str], App], Awaitable[Session]]

DECISION = 180.0  # seconds from dialling to the person's yes
_QUESTION = "Can you take the call?"


class _Joined:
    """One party's end of a conversation with another."""

    def __init__(self, spoken: Relay, heard: Relay, other: Session) -> None:
        self._spoken, self._heard, self._other = spoken, heard, other

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        self._spoken.write(samples)

    def pull_frame(self) -> Samples | None:
        return self._heard.read()

    def press_key(self, digit: str) -> None:
        self._other.line.control.send_key(digit)


async def transfer(first: Session, to: str, briefing: str, dial: Dial) -> str:
    """Returns once they are joined. The caller's call then lasts until either hangs up."""
    if first.line.occupied:
        raise Failure("the call is already being transferred")
    agreed, second = asyncio.Event(), None
    first.emit({"type": "transfer", "status": "holding"})
    try:
        with first.line.diverted(Playing(hold_music(first.line.sample_rate))):
            details = {"transfer_of": first.call.id, "caller": first.call.metadata.get("from", "")}
            second = await dial(to, None, details, _briefer(first.call, briefing, agreed))
            first.emit({"type": "transfer", "status": "dialling", "leg": second.call.id})
            events = (agreed, first.ended, second.ended)
            await coroutines.first(*(each.wait() for each in events), asyncio.sleep(DECISION))
        if first.ended.is_set():
            raise Failure("the caller hung up before the transfer was answered")
        if not agreed.is_set() or second.ended.is_set():
            why = UNANSWERED.get(
                second.call.end_reason or "", "the other party did not take the call"
            )
            raise Failure(f"the transfer failed because {why}")
    except BaseException as error:
        if second:
            second.end("agent")
        first.emit({"type": "transfer", "status": "failed", "cause": own_words(error)})
        if isinstance(error, Refusal):
            raise Failure(f"the transfer failed because {error}") from None
        raise
    _join(first, second)
    return "joined"


def _briefer(caller: Call, briefing: str, agreed: asyncio.Event) -> App:
    question, english = briefing.strip(), code_of(caller.language) == "en"
    if english and not question.endswith("?"):
        question = f"{question} {_QUESTION}".strip()
    asking: list[asyncio.Task[None]] = []

    async def on_start(call: Call) -> None:
        call.greeting, call.language, call.voice = "", caller.language, caller.voice
        call.tts, call.stt, call.speed = caller.tts, caller.stt, caller.speed
        call.pronunciations, call.recording = caller.pronunciations, caller.recording

    async def ask(call: Call) -> None:
        with suppress(OffhookError):
            if await call.ask(question, bool, confirm=False):
                return agreed.set()
        call.hang_up()

    async def on_answer(call: Call) -> None:
        if call.answered_by in ("menu", "voicemail"):
            call.answered_by = "voicemail"  # which hangs up
        elif english:
            asking.append(asyncio.create_task(ask(call)))
        else:  # only a key is understood
            call.greeting, call.turns = question, replace(call.turns, max_digits=1)

    async def by_key(call: Call, said: str) -> AsyncIterator[str]:
        if said == "1":
            agreed.set()
        elif said.isdecimal():
            call.uninterruptible()
            call.hang_up()
        yield ""

    return App(by_key, on_start=on_start, on_answer=on_answer)


def _join(first: Session, second: Session) -> None:
    second.call.recording = False  # the caller's record has the rest, under its own pauses
    to_first, to_second = (Relay(STT_RATE, each.line.sample_rate) for each in (first, second))

    def part(event: Mapping[str, object]) -> None:
        if event["type"] == "hangup":
            first.end("transferred")
            second.end("transferred")

    for session, end in (
        (first, _Joined(to_second, to_first, second)),
        (second, _Joined(to_first, to_second, first)),
    ):
        session.line.hand_over(end)
        session.listeners.append(part)
    first.emit({"type": "transfer", "status": "joined", "leg": second.call.id})
