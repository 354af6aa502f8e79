"""The `Call` that agents, tools and hooks are given."""

import asyncio
import json
import threading
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from offhook.core.call import Agent, Usage
from offhook.core.chat import ChatModel, Message
from offhook.core.events import Event
from offhook.core.turn_options import TurnOptions
from offhook.runtime.reply import Reply, current


class Controls(Protocol):
    """Each takes the reply on whose behalf it is called, if any."""

    def say(
        self, by: Reply | None, text: str | AsyncIterable[str], interruptible: bool
    ) -> None: ...
    def protect(self, by: Reply | None) -> None: ...
    def hang_up(self, by: Reply | None) -> None: ...
    async def transfer(self, by: Reply | None, number: str) -> str: ...
    def emit(self, event: Event) -> None: ...
    def pause_record(self) -> None: ...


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

    def __post_init__(self) -> None:
        self.controls: Controls
        self.expected: tuple[Sequence[str], TurnOptions] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._recording = True

    @property
    def recording(self) -> bool:
        return self._recording

    @recording.setter
    def recording(self, on: bool) -> None:
        self._recording = on
        if not on:
            self._on_loop(lambda by: self.controls.pause_record())

    def say(self, text: str | AsyncIterable[str], *, interruptible: bool = True) -> None:
        if not isinstance(text, str | AsyncIterable):
            raise TypeError(f"say() takes text or an async iterable, not {type(text).__name__}")
        self._on_loop(lambda by: self.controls.say(by, text, interruptible))

    def expect(self, *, hints: Sequence[str] = (), **turns: Any) -> None:
        self.expected = ([hints] if isinstance(hints, str) else hints, replace(self.turns, **turns))

    def uninterruptible(self) -> None:
        self._on_loop(self.controls.protect)

    def hand_off(self, agent: Agent) -> None:
        self.agent = agent
        if reply := current.get():
            reply.handed_off = True

    def send(self, data: Any) -> None:
        event = {"type": "app", "data": json.loads(json.dumps(data, allow_nan=False))}
        self._on_loop(lambda by: self.controls.emit(event))

    def hang_up(self) -> None:
        self._on_loop(self.controls.hang_up)

    async def transfer(self, number: str) -> str:
        return await self.controls.transfer(current.get(), number)

    def _on_loop(self, action: Callable[[Reply | None], None]) -> None:
        if threading.current_thread() is self._thread:
            action(current.get())
        else:
            self._loop.call_soon_threadsafe(action, current.get())
