"""A running call, and all that a transport may do to it.

In:   `push_audio` -> `TurnControl` -> `VadGate`, `SttSession` -> `TurnMachine` -> a command
Out:  `pull_frame`, every 20 ms <- `ReplyQueue` <- `Reply` <- `ReplyAudio` <- the synthesizer
"""

import asyncio
import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial

from offhook.core import events
from offhook.core.app import App
from offhook.core.audio import Samples
from offhook.core.clock import Clock
from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.core.observer import CallObserver, on_behalf_of
from offhook.core.recogniser import Recogniser
from offhook.core.synthesizer import Synthesizer
from offhook.engines.directory import ChosenVoice
from offhook.media.echo import EchoGuard
from offhook.runtime import messages
from offhook.runtime.agent_run import calling_reply
from offhook.runtime.answering.far_end import FarEnd
from offhook.runtime.event_bus import EventBus
from offhook.runtime.line import Line
from offhook.runtime.live_call import LiveCall
from offhook.runtime.notes import Notes
from offhook.runtime.openings import Openings
from offhook.runtime.reply import ReplyContext
from offhook.runtime.reply_queue import ReplyQueue
from offhook.runtime.tasks import Hooks, Tasks
from offhook.runtime.timeline import Timeline
from offhook.runtime.tool_runner import ToolRunner
from offhook.runtime.transport import CallControl, PlayoutQueue, ReplyView, TurnListener
from offhook.runtime.turn_control import TurnControl
from offhook.runtime.turns.reply_state import Say
from offhook.runtime.vad_gate import Detector, VadGate

MAX_WAITING = 100  # typed turns, and `app` events


@dataclass(frozen=True)
class CallEngines:
    recogniser: Recogniser
    synthesizer: Synthesizer
    detector: Callable[[], Detector]
    guard_echo: bool = True
    openings: Openings = field(default_factory=Openings)


class Session:
    """`start`, then `run` until it returns. Nothing is said or timed before `connect`."""

    def __init__(
        self,
        call: LiveCall,
        app: App,
        engines: CallEngines,
        clock: Clock,
        sample_rate: int,
        *,
        playout: PlayoutQueue | None = None,
        control: CallControl | None = None,
        listener: TurnListener | None = None,
        observers: Iterable[CallObserver] = (),
        debug_errors: bool = False,
    ) -> None:
        playout, control = playout or PlayoutQueue(), control or CallControl()
        self.call = call
        self.ended = asyncio.Event()
        self.finished = asyncio.Event()
        """Set once its tools and its end hook are done too, or have passed their deadlines."""
        self._bus = EventBus(call.id, observers, debug_errors)
        self._bus.usage = call.usage
        self.listeners = self._bus.listeners
        """Each is called with every event for the client."""
        self._app, self._clock = app, clock
        self._connected_at: float | None = None
        self._tasks = Tasks(self._bus, self.fail)
        self._hooks = Hooks(call, self._tasks, self._bus)
        self._playout, self.line = playout, Line(control, clock, sample_rate)
        self.dial_events: list[events.Event] = []
        """How far an outbound call has got. It is empty for any other."""
        self._tools = ToolRunner(
            clock,
            self._tasks,
            lambda: self.line.occupied or self._replies.questions.active,
            lambda name: self.turn_control.on_tool_news(name),
        )
        context = ReplyContext(
            call,
            clock,
            sample_rate,
            ChosenVoice(engines.synthesizer, call.engines),
            playout,
            self.line,
            listener or TurnListener(),
            self._tools,
            Notes(),
            call.secrets,
            engines.openings,
            self._bus,
            self._tasks,
        )
        echo = EchoGuard(sample_rate) if engines.guard_echo and playout.paced else None
        self._gate = VadGate(engines.detector, echo)
        self.turn_control = TurnControl(call, context, engines.recogniser, self._gate, self.end)
        self._machine = self.turn_control.machine
        self._replies: ReplyQueue = self.turn_control.replies
        self._timeline = Timeline(self._bus, clock, self._machine, call.secrets)
        self._far_end = FarEnd(call, context, self.turn_control)
        self.line.on_change = self.turn_control.on_line_change
        call.attach(self._replies, self._bus, self.line, self._far_end.wait_on_hold)

    # Its life

    async def start(self) -> None:
        """Run the start hook, which may refuse the call by raising."""
        await self._hooks.run(self._app.on_start)
        for kind in ("stt", "llm", "tts"):  # a wrong name fails now, and not in the caller's ear
            if name := getattr(self.call, kind):
                await self.call.engines.get(kind, name)

    async def run(self) -> None:
        """Returns once the call has ended, its tools have finished and the end hook has run."""
        stt = self._tasks.spawn(self.turn_control.recognise())
        try:
            await self.ended.wait()
        finally:
            self.end("shutdown")
            stt.cancel()
            try:
                await asyncio.gather(*(each.aclose() for each in self.call.sessions.values()))
                await self._tools.finish()
                await self._hooks.try_run(self._app.on_end)
            finally:
                self.finished.set()
        await self._tasks.wait()

    def connect(self) -> None:
        """The caller can hear us now."""
        if self._connected_at is None:
            self._connected_at = self._clock.time()
            self._bus.connect()
            if self.dial_events:
                on_answer = partial(self._hooks.try_run, self._app.on_answer)
                self._tasks.spawn(self._far_end.open(on_answer, self._greet))
            else:
                self._greet()
                self.turn_control.start()

    def _greet(self) -> None:
        if (greeting := self.call.greeting) == language("en").talk.greeting:  # the default
            greeting = language(self.call.language).talk.greeting or greeting
        if greeting:
            self._machine.say(Say(greeting, "greeting"))

    def dialled(self, status: str, **facts: str) -> None:
        if not self.ended.is_set():
            self.dial_events.append(event := {"type": "dial", "status": status, **facts})
            self._bus.emit_now(event)

    def end(self, reason: str) -> None:
        if self.turn_control.stopped:  # also while a listener is being told of the end
            return
        self.call.end_reason, self.line.ended = reason, True
        if self._connected_at is not None:
            self.call.usage.seconds = self._clock.time() - self._connected_at
        self.turn_control.stop()
        self.emit({"type": "hangup", "reason": reason})
        self._bus.closed = True
        self.ended.set()

    def fail(self, error: BaseException) -> None:
        """A fault that the call cannot survive: report it and hang up."""
        self.report("call", error)
        self.end("error")

    async def aclose(self) -> None:
        """Close its observers, once nothing is left to report."""
        await self._bus.aclose()

    # Audio and messages

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        """Audio from the caller at 16 kHz, in pieces of any size. More is due in `next_in` s."""
        if not self.ended.is_set():
            self._bus.notify(lambda observer: observer.on_caller_audio(samples))
            if sink := self.line.sink:
                return sink.push_audio(samples, next_in)
            with self.context():
                self.turn_control.push_audio(samples, next_in)

    def pull_frame(self) -> Samples | None:
        """The next 20 ms for the caller, or None for silence."""
        if sink := self.line.sink:
            if (frame := sink.pull_frame()) is not None:
                self._playout.taken()
            self._bus.notify(lambda observer: observer.on_agent_audio(frame))
            self._gate.on_agent_audio(frame, in_reply=False)
            if self.line.handed_over and (reason := self._machine.hanging_up):
                self.end(reason)
            return frame
        frame = self._replies.read()
        self._bus.notify(lambda observer: observer.on_agent_audio(frame))
        self._gate.on_agent_audio(frame, in_reply=self._replies.current is not None)
        self._replies.advance()
        if self.call.record_paused and self.settled and not self._tools.running:
            self.call.resume_record()
        return frame

    def press_key(self, digit: str) -> None:
        if sink := self.line.sink:
            return sink.press_key(digit)
        self.receive(json.dumps({"type": "dtmf", "digit": digit}))

    def receive(self, message: str | bytes) -> None:
        """A JSON message from the client. A bad one is answered with an `error` event."""
        try:
            if max(self._machine.backlog, len(self._hooks.waiting)) >= MAX_WAITING:
                raise OffhookError(f"at most {MAX_WAITING} messages may wait for the agent")
            match messages.parse(message):
                case messages.Text(text=text):
                    self._machine.typed(text)
                case messages.Typing():
                    self._machine.typing(self._clock.time())
                case messages.Dtmf(digit=digit):
                    self._bus.note({"type": "dtmf", "from": "client", "digit": digit})
                    self._machine.digit(digit, self._clock.time())
                case messages.AppData(data={"offhook": "timeline", **wishes}):
                    self._timeline.start(tools=wishes.get("tools") is True)
                case messages.AppData(data=data):
                    self._bus.note({"type": "app", "from": "client", "data": data})
                    self._hooks.deliver(self._app.on_app, data)
        except OffhookError as error:
            self.emit(events.error(str(error)))
        self.turn_control.step()

    def emit(self, event: events.Event) -> None:
        self._bus.emit(event)

    def report(self, source: str, error: BaseException) -> None:
        """Log and count a failure that the call survives, and tell the client."""
        self._bus.report(source, error)

    def observed(self, observer: CallObserver) -> AbstractContextManager[None]:
        return self._bus.observed(observer)

    def context(self) -> AbstractContextManager[None]:
        """What is logged inside it is put down to this call."""
        return on_behalf_of(self._bus)

    # Where it stands

    @property
    def state(self) -> events.State | None:
        return self.turn_control.state

    @property
    def settled(self) -> bool:
        """Nothing more will happen until the caller does something, or stays idle."""
        return self._machine.settled and not self._hooks.waiting

    @property
    def working(self) -> bool:
        """The caller is waiting for the agent, a tool or a hook."""
        reply = self._replies.current
        waiting = reply is not None and reply.writing and not reply.audio.playout.ready
        return bool(self._hooks.waiting) or (waiting and self.state in ("thinking", "speaking"))

    @property
    def filler(self) -> str:
        """The phrase that covers a slow tool at present."""
        return self._tools.filler(self.call.language)

    @property
    def current_reply(self) -> ReplyView | None:
        """The reply on whose behalf the present code, an agent or a tool, is running."""
        return calling_reply()
