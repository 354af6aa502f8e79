"""A running call. A transport feeds it audio and messages, and pulls a frame every 20 ms.

It tells the turn machine what happens and carries out the commands that come back.
"""

import asyncio
import json
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from offhook.agents.observed import observed
from offhook.core import events
from offhook.core.app import App
from offhook.core.audio import Samples
from offhook.core.call import is_speculative
from offhook.core.clock import Alarm, Clock
from offhook.core.errors import BackendError, OffhookError
from offhook.core.events import Event
from offhook.core.languages import language
from offhook.core.observer import CallObserver, on_behalf_of
from offhook.core.recogniser import Recogniser, Transcript
from offhook.core.synthesizer import Synthesizer
from offhook.media.echo import EchoGuard
from offhook.runtime import messages
from offhook.runtime.event_bus import EventBus
from offhook.runtime.far_side import FarSide
from offhook.runtime.history import HistoryEntry
from offhook.runtime.live_call import LiveCall
from offhook.runtime.observers import CallObservers
from offhook.runtime.reply import Reply, ReplyContext, current
from offhook.runtime.reply_queue import ReplyQueue, Say
from offhook.runtime.stt_session import SttSession
from offhook.runtime.tasks import Hooks, Tasks
from offhook.runtime.toolbox import Toolbox
from offhook.runtime.transport import CallControl, PlayoutQueue, ReplyView, TurnListener
from offhook.runtime.turn_control import TurnControl
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.vad_gate import Detector, VadGate

MAX_WAITING = 100  # typed turns, and `app` events


@dataclass(frozen=True)
class CallEngines:
    recogniser: Recogniser
    synthesizer: Synthesizer
    detector: Callable[[], Detector]
    guard_echo: bool = True


class Session:
    """`start`, then `run` until it returns. Nothing is said or timed before `connect`."""

    def __init__(
        self,
        call: LiveCall,
        app: App,
        call_engines: CallEngines,
        clock: Clock,
        sample_rate: int,
        far_side: FarSide | None = None,
        observers: Iterable[CallObserver] = (),
        debug_errors: bool = False,
        *,
        playout: PlayoutQueue | None = None,
        control: CallControl | None = None,
        listener: TurnListener | None = None,
    ) -> None:
        self.call = call
        self.observers = CallObservers(call.id, observers)
        self._bus = EventBus(self.observers, debug_errors)
        self.listeners = self._bus.listeners
        self.ended = asyncio.Event()
        self.finished = asyncio.Event()
        """Set once its tools and its end hook are done too, or have passed their deadlines."""
        call.controls, call.chat = self, observed(call.chat, call.usage)
        playout = playout or far_side or PlayoutQueue()
        self._control = control or far_side or CallControl()
        self._listener = listener or far_side or TurnListener()
        self._clock = clock
        self._connected_at: float | None = None
        self._tasks = Tasks(self.observers, self.fail)
        self._hooks = Hooks(app, call, self._tasks, self._bus)
        self._machine = TurnMachine(clock.time(), call.turns, language(call.language))
        self._alarm = Alarm(clock, self._step)
        echo = EchoGuard(sample_rate) if call_engines.guard_echo and playout.paced else None
        self._gate = VadGate(
            clock, call_engines.detector, echo, self._on_frame, self._awaits_silence
        )
        self.turn_control = TurnControl(self._machine, self._gate, clock, self._step, self.ended)
        self._stt = SttSession(clock, call_engines.recogniser)
        self._toolbox = Toolbox(clock, self._control, self._tasks.spawn)
        context = ReplyContext(
            call,
            clock,
            sample_rate,
            call_engines.synthesizer,
            playout,
            self._control,
            self._listener,
            self._toolbox,
            self._bus,
            self._tasks.spawn,
            self._on_ready,
        )
        self._replies = ReplyQueue(context)
        self._times: dict[str, float] = {}  # of the speech that the next reply will answer
        self.state: events.State | None = None
        self._expected = call.expected  # as it was before a held reply could change it
        self._stepping = self._unrecorded = self._stt_down = False

    # For the transport

    async def start(self) -> None:
        """Run the start hook, which may refuse the call by raising."""
        await self._hooks.start()

    async def run(self) -> None:
        """Returns once the call has ended, its tools have finished and the end hook has run."""
        stt = self._tasks.spawn(self._stt.run(self._on_transcript, self._on_stt_failure))
        try:
            await self.ended.wait()
        finally:
            self.end("shutdown")
            stt.cancel()
            try:
                await self._toolbox.finish()
                await self._hooks.end()
            finally:
                self.finished.set()
        await self._tasks.wait()

    def connect(self) -> None:
        """The caller can hear us now."""
        if self._connected_at is None:
            self._connected_at = self._clock.time()
            self._machine.active(self._connected_at)
            self._bus.connect()
            if (greeting := self.call.greeting) == language("en").talk.greeting:  # the default
                greeting = language(self.call.language).talk.greeting or greeting
            if greeting:
                self._queue(Say(greeting, first=True, reusable=True))
            self._step()

    def push_audio(self, samples: Samples, next_in: float = 0.0) -> None:
        """Audio from the caller at 16 kHz, in pieces of any size. More is due in `next_in` s."""
        if not self.ended.is_set():
            self.observers.on_caller_audio(samples)
            with on_behalf_of(self.observers):
                self._gate.push_audio(samples, next_in)

    def pull_frame(self) -> Samples | None:
        """The next 20 ms for the caller, or None for silence."""
        frame = self._replies.read()
        self.observers.on_agent_audio(frame)
        self._gate.played(frame)
        self._gate.wary = self._replies.reply is not None
        if reply := self._replies.reply:
            if self._replies.sounded:
                self._machine.reply_sounded()
            if reply.done:
                self._machine.reply_ended(self._clock.time())
                if self._replies.finish():
                    self._apologise()
            self._step()
        if self._unrecorded and self.call.recording and self.settled and not self._toolbox.running:
            self._unrecorded = False
            self.observers.note({"type": "resumed"})
        return frame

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
                    self.observers.note({"type": "dtmf", "from": "client", "digit": digit})
                    self._machine.digit(digit, self._clock.time())
                case messages.AppData(data=data):
                    self.observers.note({"type": "app", "from": "client", "data": data})
                    self._hooks.deliver(data)
        except OffhookError as error:
            self.emit(events.error(str(error)))
        self._step()

    def press_key(self, digit: str) -> None:
        self.receive(json.dumps({"type": "dtmf", "digit": digit}))

    def end(self, reason: str) -> None:
        if self.ended.is_set():
            return
        self.call.end_reason = reason
        if self._connected_at is not None:
            self.call.usage.seconds = self._clock.time() - self._connected_at
        if self._machine.holding:
            self._replies.drop()
        self._replies.cancel()
        self._alarm.set(None)
        self._gate.close()
        self.emit({"type": "hangup", "reason": reason})
        self._bus.closed = True
        self.ended.set()
        self.turn_control.stepped.set()

    def fail(self, error: BaseException) -> None:
        """A fault that the call cannot survive: log it, count it, tell the client and hang up."""
        self._bus.report("call", error)
        self.end("error")

    frame, crash = pull_frame, fail

    def report(self, source: str, error: BaseException) -> None:
        self._bus.report(source, error)

    def context(self) -> AbstractContextManager[None]:
        return on_behalf_of(self.observers)

    async def aclose(self) -> None:
        await self.observers.aclose()

    @property
    def current_reply(self) -> ReplyView | None:
        return current.get()

    @property
    def settled(self) -> bool:
        """Nothing more will happen until the caller does something, or stays idle."""
        return self._machine.settled and not self._hooks.waiting

    @property
    def working(self) -> bool:
        """The caller is waiting for the agent, a tool or a hook."""
        reply = self._replies.reply
        waiting = reply is not None and reply.writing and not reply.audio.playout.ready
        return bool(self._hooks.waiting) or (waiting and self.state in ("thinking", "speaking"))

    # For the agent, through its `Call`

    def emit(self, event: Event) -> None:
        self._bus.emit(event)

    def pause_record(self) -> None:
        self._unrecorded = True
        self.observers.note({"type": "paused"})

    def say(self, by: Reply | None, text: str | AsyncIterable[str], interruptible: bool) -> None:
        if by and by is self._replies.reply and by.writing and isinstance(text, str):
            by.interject(text)
            if not interruptible:
                self.protect(by)
        else:
            self._queue(Say(text, interruptible))
            self._step()

    def protect(self, by: Reply | None) -> None:
        if by is None or by is self._replies.reply:
            self._machine.reply_uninterruptible()
            self._step()

    def hang_up(self, by: Reply | None) -> None:
        if not (by and by.cancelled and self._toolbox.busy):  # a tool that the caller cut in on
            self._machine.hang_up(with_reply=by is not None and by is self._replies.reply)
            self._step()

    async def transfer(self, by: Reply | None, number: str) -> str:
        if by:
            await by.played()
            if by.cancelled:
                raise OffhookError("the caller cut in, so the call was not transferred")
        return await self._control.transfer(number)

    # Into the machine

    def _awaits_silence(self) -> bool:
        return self._machine.turn_open and not self._machine.options.manual

    def _on_frame(self, audio: Samples, voiced: bool) -> None:
        if voiced:
            self._times["spoken"] = self._clock.time()
        reply = self._replies.reply
        self._machine.frame(voiced, asked=voiced and reply is not None and reply.asking)
        self._stt.push(audio, self._machine.in_speech)
        if self._machine.turn_open:
            self._step()

    def _on_transcript(self, transcript: Transcript) -> None:
        self._times["recognised"] = self._clock.time()
        self._stt_down = False
        self._machine.transcript(transcript)
        self._step()

    def _on_stt_failure(self, error: Exception) -> None:
        """A recogniser that is down fails every second. Only what is news is reported."""
        if self._machine.recogniser_failed() or not self._stt_down:
            self._bus.report("recogniser", error)
        self._stt_down = True
        self._step()

    def _on_ready(self, reply: Reply) -> None:
        if reply is self._replies.reply:
            self._machine.reply_ready()
            self._step()

    def _apologise(self) -> None:
        if self._listener.apologies and not self._replies.apologising:
            apology = language(self.call.language).talk.apology
            self._queue(Say(apology, first=True, reusable=True, apology=True))

    def _queue(self, say: Say) -> None:
        self._replies.queue(say)
        self._machine.say()

    # Out of it

    def _step(self) -> None:
        if self._stepping or self._connected_at is None or self.ended.is_set():
            return
        machine = self._machine
        self._stepping = True
        try:
            self._follow_settings()
            if self._control.away:
                machine.active(self._clock.time())
            while not self.ended.is_set() and (commands := machine.decide(self._clock.time())):
                with on_behalf_of(self.observers):
                    for command in commands:
                        self._obey(command)
            self._alarm.set(None if self.ended.is_set() else machine.deadline)
            if machine.state != self.state:
                self.state = machine.state
                self.emit({"type": "state", "turn": machine.turn, "state": self.state})
        except Exception as error:  # such as a setting of the wrong type
            self.fail(error)
        finally:
            self._stepping = False
            self.turn_control.stepped.set()

    def _follow_settings(self) -> None:
        machine, call, options = self._machine, self.call, self._stt.options
        if not machine.holding:
            self._expected = call.expected
        hints, machine.options = self._expected or ((), call.turns)
        machine.language = language(call.language)
        self._gate.threshold = machine.options.threshold
        throttled = getattr(call.chat, "throttled", False)  # its service has answered 429
        machine.speculative = is_speculative(call.agent) and not throttled
        options.language, options.hints = call.language, [*call.hints, *hints]
        options.over_agent = machine.overlapping

    def _obey(self, command: do.Command) -> None:
        match command:
            case do.SpeechStarted():
                self._listener.speech_began()
            case do.Recognise(mark):
                self._times["flushed"] = self._clock.time()
                self._stt.flush(mark)
            case do.ResetStt(said):
                self._stt.reset()
                self._listener.speech_ended(said)
            case do.Transcribed(turn, text, final):
                if final and text:
                    self.call.usage.turns += 1
                    if self.call.expected is self._expected:
                        self.call.expected = None
                self.emit({"type": "transcript", "turn": turn, "text": text, "final": final})
            case do.Begin(turn, said, spoken):
                self._replies.answer(turn, said, self._times if spoken else {})
            case do.Enter(said):
                HistoryEntry(self.call.history, said)
            case do.Respond(turn):
                self._replies.answer(turn, None, {})
            case do.Announce(turn, what):
                if not self._replies.announce(turn, what):
                    self._machine.reply_uninterruptible()
            case do.Play():
                self._replies.play()
            case do.Pause():
                self._replies.pause()
            case do.Drop():
                self.call.expected = self._expected
                self._replies.drop()
            case do.Cancel():
                self.call.usage.interruptions += 1
                self._replies.cancel()
            case do.SttTimeout():
                late = BackendError("the recogniser did not answer in time")
                self._bus.report("recogniser", late)
                self._listener.speech_lost()
                self._apologise()
            case do.Apologise():
                self._listener.speech_lost()
                self._apologise()
            case do.HangUp(reason):
                self.end(reason)
