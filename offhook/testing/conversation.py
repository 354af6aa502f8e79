"""A caller's side of a call, played against the real runtime on a virtual clock."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np

from offhook.core.app import App
from offhook.core.audio import FRAME_SECONDS, STT_RATE, Samples
from offhook.core.call import Agent, Call
from offhook.core.chat import ChatModel
from offhook.core.clock import Clock
from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.core.recogniser import Recogniser
from offhook.core.synthesizer import Synthesizer
from offhook.core.turn_options import TurnOptions
from offhook.core.validation import read_json
from offhook.engines.directory import Directory
from offhook.engines.service import Service
from offhook.engines.spec import Kind
from offhook.llm.endpoint import ChatEndpoint
from offhook.media.vad import VoiceActivity
from offhook.runtime.live_call import LiveCall
from offhook.runtime.session import CallEngines, Session
from offhook.runtime.vad_gate import Detector
from offhook.testing.chat import ScriptedChat
from offhook.testing.clock import VirtualClock
from offhook.testing.speech import SAMPLE_RATE, WORD_SECONDS, AnySound, ToldRecogniser, ToneVoice
from offhook.testing.transfers import OtherParty, Outcome, Transfer

SOUND = np.full(round(STT_RATE * FRAME_SECONDS), 0.1, np.float32)
QUIET = np.zeros_like(SOUND)
_LONGEST_LISTEN = 3600.0  # seconds of the call


class ToolUse(NamedTuple):
    name: str
    arguments: Any
    result: str


class _OneChat(Directory):
    """Gives this chat model, whichever is asked for."""

    def __init__(self, model: ChatModel) -> None:
        super().__init__()
        self._model = model

    async def get(self, kind: Kind, wanted: object) -> Any:
        return await super().get(kind, self._model if kind == "llm" else wanted)

    def chat(self, wanted: Any) -> Any:
        return super().chat(self._model)


class Conversation:
    """`async with Conversation(agent) as caller:` is one call.

    Speech and silence take no real time. While the agent or a tool is really at work, `listen`
    lets the clock run at its true speed. With `strict`, an `error` event fails the test.
    With `only_chat`, `chat` also answers in place of any model that an agent or a hook names.
    `today` is the day from which `call.ask` counts a date such as "tomorrow".
    `transfer` says how `call.transfer` goes; without it, the call cannot be transferred.
    `observers` is given the call, its clock and its sample rate. `engines` finds those that the
    call names, and is closed with it. The last three replace the stand-ins for the speech engines.
    """

    def __init__(
        self,
        agent: Agent | App,
        *,
        chat: ChatModel | None = None,
        only_chat: bool = False,
        llm_url: str | None = None,
        llm_model: str | None = None,
        llm_key: str | None = None,
        greeting: str = "",
        language: str = "en",
        outbound: bool = False,
        metadata: Mapping[str, str] | None = None,
        today: date | None = None,
        strict: bool = True,
        transfer: Outcome | None = None,
        call_id: str = "call_test",
        observers: Callable[[Call, Clock, int], Iterable[CallObserver]] = lambda *_: (),
        engines: Directory | None = None,
        recogniser: Recogniser | None = None,
        synthesizer: Synthesizer | None = None,
        detector: Callable[[], Detector] = AnySound,
    ) -> None:
        app = agent if isinstance(agent, App) else App(agent)
        own_model = None if only_chat else getattr(app.agent, "model", None)
        scripted = isinstance(own_model or chat, ScriptedChat)
        self._service = (
            Service("the chat service", llm_url, llm_key, llm_model) if llm_url else None
        )
        chat = ChatEndpoint(self._service) if self._service else chat or ScriptedChat()
        # A reply begun early and dropped would use up an answer of a script.
        turns = TurnOptions(speculate=not scripted)
        call = LiveCall(call_id, app.agent, chat, metadata or {}, greeting, language)
        call.turns, call.today = turns, today or call.today
        call.engines = _OneChat(chat) if only_chat else engines or call.engines
        self.transfers: list[Transfer] = []
        """The transfers that were tried, in order: (to, briefing)."""
        call.exchange = other = OtherParty(transfer, self.transfers) if transfer else None
        self.call: Call = call
        self.events: list[Event] = []
        """All that a client would have received."""
        self._strict = strict
        self.clock = VirtualClock()
        self.recogniser = ToldRecogniser()
        self.synthesizer = ToneVoice()
        speech = recogniser or self.recogniser, synthesizer or self.synthesizer
        used = CallEngines(*speech, detector, guard_echo=detector is VoiceActivity)
        watching = observers(call, self.clock, SAMPLE_RATE)
        self.session = Session(
            call,
            app,
            used,
            self.clock,
            SAMPLE_RATE,
            control=other,
            observers=watching,
            debug_errors=True,
        )
        if other:
            other.session = self.session
        self.session.listeners.append(self.events.append)
        if outbound:
            self.session.dialled("answered")
        self._listened = 0  # events already reported by `listen`

    async def __aenter__(self) -> Self:
        await self.session.start()
        self._running = asyncio.create_task(self.session.run())
        self.session.connect()
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.hang_up()
        await self.session.call.engines.aclose()
        if self._service:
            await self._service.aclose()
        if kind is None:
            self._check()

    async def say(self, text: str) -> str:
        """Speak, at once even if the agent is talking, and return what is heard in reply."""
        await self.speak(text)
        return await self.listen()

    async def type(self, text: str) -> str:
        return await self._message({"type": "text", "text": text})

    async def press(self, digits: str) -> str:
        return await self._message(*({"type": "dtmf", "digit": digit} for digit in digits))

    async def send(self, data: Any) -> str:
        """Send an `app` event."""
        return await self._message({"type": "app", "data": data})

    async def speak(self, text: str) -> None:
        """Speak, and return as the last word ends."""
        for word in text.split():
            await self.noise(WORD_SECONDS)
            self.recogniser.words.append(word)
        self._listened = len(self.events)

    async def noise(self, seconds: float = 0.3) -> None:
        """Make a sound that holds no words, such as a cough."""
        for _ in range(round(seconds / FRAME_SECONDS)):
            await self.tick(SOUND)

    async def wait(self, seconds: float) -> None:
        """Keep silent for this long, whatever the agent does."""
        for _ in range(round(seconds / FRAME_SECONDS)):
            await self.tick(QUIET)

    async def listen(self, words: int | None = None) -> str:
        """Keep silent until the agent has finished, or has said this many words. Returns them."""
        start = self.clock.time()
        while not (self.session.settled or self.session.ended.is_set()):
            if words is not None and len(self._heard().split()) >= words:
                await self.wait(WORD_SECONDS * 0.6)  # the last word has only just begun
                break
            if await self.tick(QUIET) is None:
                until = time.monotonic() + FRAME_SECONDS
                while self.session.working and time.monotonic() < until:
                    await asyncio.sleep(0.0005)
            assert self.clock.time() < start + _LONGEST_LISTEN, "the agent never finished"
        self._check()
        heard, self._listened = self._heard(), len(self.events)
        return heard

    async def tick(self, sound: Samples) -> Samples | None:
        """Send 20 ms of the caller's audio, and return the agent's."""
        self.session.push_audio(sound)
        for _ in range(1 if self.session.settled else 8):
            await asyncio.sleep(0)
        self.clock.advance(FRAME_SECONDS)
        return self.session.pull_frame()

    async def hang_up(self) -> None:
        """Returns once running tools and the end hook have finished."""
        self.session.end("caller")
        while not (await asyncio.wait([self._running], timeout=FRAME_SECONDS))[0]:
            self.clock.advance(FRAME_SECONDS)
        await self._running

    @property
    def tool_calls(self) -> list[ToolUse]:
        """The tool calls that were tried, in order: (name, arguments, result)."""
        uses: list[ToolUse] = []
        for n, message in enumerate(history := self.call.history):
            for asked, result in zip(message.get("tool_calls", ()), history[n + 1 :], strict=False):
                arguments = asked["function"]["arguments"]
                with suppress(ValueError):
                    arguments = read_json(arguments or "{}", lenient=True)
                uses.append(ToolUse(asked["function"]["name"], arguments, result["content"]))
        return uses

    def assert_called(self, name: str, /, **arguments: Any) -> ToolUse:
        """Return the last successful use of this tool with at least these arguments, or fail."""
        for called, given, result in reversed(self.tool_calls):
            matches = isinstance(given, dict) and arguments.items() <= given.items()
            if called == name and matches and not result.startswith("Error: "):
                return ToolUse(called, given, result)
        raise AssertionError(
            f"no successful call of {name} with {arguments}; there were {self.tool_calls}"
        )

    def assert_not_called(self, name: str) -> None:
        if uses := [use for use in self.tool_calls if use.name == name]:
            raise AssertionError(f"{name} was called: {uses}")

    async def _message(self, *messages: Event) -> str:
        self._listened = len(self.events)
        for message in messages:
            self.session.receive(json.dumps(message))
        return await self.listen()

    def _heard(self) -> str:
        turns: dict[int, str] = {}
        for event in self.events[self._listened :]:
            if event["type"] == "word":
                turns[event["turn"]] = turns.get(event["turn"], "") + event["text"]
        return " ".join(text.strip() for text in turns.values())

    def _check(self) -> None:
        errors = [event["message"] for event in self.events if event["type"] == "error"]
        if self._strict and errors:
            raise AssertionError(f"the call reported an error: {errors[0]}")
