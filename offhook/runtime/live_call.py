"""The `Call` that agents, tools and hooks are given."""

import json
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from pydantic import BaseModel

from offhook.agents.call_chat import CallChat
from offhook.agents.capture.dialogue import Answer, Dialogue
from offhook.core.audio import Samples
from offhook.core.call import Agent, AnsweredBy, Expectation, Usage
from offhook.core.chat import ChatModel, Message
from offhook.core.destinations import destination, was_suggested
from offhook.core.errors import Failure
from offhook.core.speech_model import SpeechSession
from offhook.core.turn_model import TurnModel
from offhook.core.turn_options import TurnOptions
from offhook.engines.directory import Directory
from offhook.runtime.agent_run import calling_run
from offhook.runtime.event_bus import EventBus
from offhook.runtime.line import Line
from offhook.runtime.reply_queue import ReplyQueue
from offhook.runtime.secret_numbers import SecretNumbers
from offhook.runtime.tasks import in_a_hook
from offhook.runtime.transport import Exchange


@dataclass(eq=False)
class LiveCall:
    """See `offhook.Call`. Its methods may be called from a tool's thread."""

    id: str
    agent: Agent
    chat: ChatModel
    metadata: Mapping[str, str] = field(default_factory=dict)
    greeting: str = ""
    language: str = "en"
    voice: str | None = None
    speed: float = 1.0
    hints: Sequence[str] = ()
    pronunciations: dict[str, str] = field(default_factory=dict)
    turns: TurnOptions = field(default_factory=TurnOptions)
    state: dict[str, Any] = field(default_factory=dict)
    history: list[Message] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    end_reason: str | None = None
    turn_model: TurnModel | None = None
    stt: str | None = None
    tts: str | None = None
    engines: Directory = field(default_factory=Directory)
    answered_by: AnsweredBy | None = None
    voicemail: str | None = None
    exchange: Exchange | None = None
    today: date = field(default_factory=date.today)
    """The day that `ask` counts from."""

    def __post_init__(self) -> None:
        self.said_audio: Sequence[Samples] = ()
        """The frames of the spoken turn that is being answered."""
        self.sessions: dict[object, SpeechSession] = {}
        """By their speech model. They close with the call."""
        self._llm: str | None = None
        self._server_chat = self.chat
        self.record_paused = False
        """From `recording = False` until `resume_record`."""
        self.expected: Expectation | None = None
        self.secrets = SecretNumbers()
        self._recording = True

    def attach(
        self,
        replies: ReplyQueue,
        bus: EventBus,
        line: Line,
        wait_on_hold: Callable[[float], Awaitable[str]],
    ) -> None:
        self._replies, self._bus, self._line, self._wait_on_hold = replies, bus, line, wait_on_hold
        self.llm = None

    def resume_record(self) -> None:
        """No turn is in progress, so the record may go on if `recording` allows."""
        if self._recording:
            self.record_paused = False
            self._bus.note({"type": "resumed"})

    @property
    def llm(self) -> str | None:
        return self._llm

    @llm.setter
    def llm(self, name: str | None) -> None:
        self._llm = name
        self.chat = CallChat(self.engines.chat(name or self._server_chat), self.usage)

    @property
    def recording(self) -> bool:
        return self._recording

    @recording.setter
    def recording(self, on: bool) -> None:
        self._recording = on
        if not on:
            self._bus.on_loop(self._pause_record)

    def say(self, text: str | AsyncIterable[str], *, interruptible: bool = True) -> None:
        if not isinstance(text, str | AsyncIterable):
            raise TypeError(f"say() takes text or an async iterable, not {type(text).__name__}")
        self._bus.on_loop(self._replies.say, text, interruptible)

    def expect(self, *, hints: Sequence[str] = (), **turns: Any) -> None:
        hints = [hints] if isinstance(hints, str) else hints
        self.expected = Expectation(replace(self.turns, **turns), hints)

    async def ask(
        self,
        question: str,
        type: Any = str,
        *,
        confirm: bool | None = None,
        attempts: int = 3,
        secret: bool = False,
    ) -> Any:
        if in_a_hook():
            raise Failure("a hook cannot wait for call.ask; start a task that does")

        async def put(text: str, expectation: Expectation) -> Answer:
            self.expected = expectation
            return await self._replies.questions.put(text)

        dialogue = Dialogue(put, self.language, self.today, self.turns, confirm, attempts)
        async with self._replies.questions.turns(secret):
            recording = self.recording
            self.recording = recording and not secret
            try:
                value = await dialogue.capture(question, type)
            finally:
                self.expected = None
                self.recording = recording if secret else self.recording
        if secret:
            for each in vars(value).values() if isinstance(value, BaseModel) else [value]:
                self.secrets.add(each)
        return value

    def uninterruptible(self) -> None:
        self._bus.on_loop(self._replies.uninterruptible)

    def hand_off(self, agent: Agent) -> None:
        self.agent = agent
        if run := calling_run.get():
            run.handed_off = True

    def send(self, data: Any) -> None:
        event = {"type": "app", "data": json.loads(json.dumps(data, allow_nan=False))}
        self._bus.on_loop(self._bus.emit, event)

    def hang_up(self) -> None:
        self._bus.on_loop(self._replies.hang_up)

    async def press(self, keys: str) -> None:
        await self._replies.played()
        await self._line.press(str(keys))
        self._bus.note({"type": "dtmf", "from": "agent", "digit": str(keys)})

    async def wait_on_hold(self, timeout: float = 1800.0) -> str:
        if in_a_hook():
            raise Failure("a hook cannot wait on hold; start a task that does")
        await self._replies.played()
        return await self._wait_on_hold(timeout)

    async def transfer(self, number: str, *, briefing: str | None = None) -> str:
        to = destination(number)
        if self.exchange:
            suggested = was_suggested(to, self.history) or self.secrets.masked(to) != to
            self.exchange.check(to, suggested)
        if not await self._replies.played():
            raise Failure("the caller cut in, so the call was not transferred")
        if briefing is None or not self.exchange:
            return await self._line.control.transfer(to)
        return await self.exchange.warm_transfer(self.id, to, briefing)

    def _pause_record(self) -> None:
        self.record_paused = True
        self._bus.note({"type": "paused"})
