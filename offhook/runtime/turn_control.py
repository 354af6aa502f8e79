"""Runs the turn machine: tells it what the caller does, and carries out its commands.

Read it from the top. The caller's audio enters at `push_audio`, and the recogniser's words at
`_on_transcript`. After each, `step` asks the machine what follows and passes that to `_execute`.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.call import Expectation, is_speculative
from offhook.core.chat import is_throttled
from offhook.core.clock import Alarm
from offhook.core.errors import BackendError
from offhook.core.events import State
from offhook.core.languages import language
from offhook.core.languages.questions import expects
from offhook.core.observer import on_behalf_of
from offhook.core.recogniser import Recogniser, Transcript
from offhook.core.turn_options import TurnOptions
from offhook.runtime.endpointing.endpointer import Endpointer
from offhook.runtime.history import append_user
from offhook.runtime.live_call import LiveCall
from offhook.runtime.read_ahead import ReadAhead
from offhook.runtime.reply import ReplyContext
from offhook.runtime.reply_queue import ReplyQueue
from offhook.runtime.stt_session import SttSession
from offhook.runtime.turn_audio import TurnAudio
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.machine import TurnMachine
from offhook.runtime.vad_gate import VadGate

_MUTED = 0.6  # seconds without audio after which the sender has stopped, not just stalled


class Overhearing(Protocol):
    """Follows the caller's speech in place of the agent."""

    def options(self, usual: TurnOptions) -> TurnOptions: ...
    def on_frame(self, audio: Samples, voiced: bool) -> None: ...
    def on_turn(self, said: str) -> None: ...


class TurnControl:
    """Decides nothing before `start` or after `stop`."""

    def __init__(
        self,
        call: LiveCall,
        context: ReplyContext,
        recogniser: Recogniser,
        gate: VadGate,
        end_call: Callable[[str], None],
    ) -> None:
        self._call = call
        self._context = context
        self._clock, self._bus, self._listener = context.clock, context.bus, context.listener
        self._end_call = end_call
        self.machine = TurnMachine(self._clock.time(), call.turns, language(call.language))
        self.replies = ReplyQueue(context, self.machine, self.step)
        self.state: State | None = None
        """As the client was last told."""
        self.position = 0.0
        """Seconds of the caller's audio received so far."""
        self.overheard_by: Overhearing | None = None
        self._gate = gate
        self._stt = SttSession(self._clock, recogniser, call.engines)
        self._audio = TurnAudio()
        self._endpointer = Endpointer(call, context.bus)
        self._reader = ReadAhead(call, context.tasks)
        self._prompt = ""  # what the agent had said when the caller last began to speak
        self._alarm = Alarm(self._clock, self.step)
        self._mute_alarm = Alarm(self._clock, self._on_muted)
        self._audio_until = 0.0
        self._times: dict[str, float] = {}  # of the speech that the next reply will answer
        self._expected = call.expected  # as it was before a held reply could change it
        self._stepped = asyncio.Event()
        self._started = self.stopped = self._stepping = self._stt_down = False

    async def recognise(self) -> None:
        """Runs until it is cancelled."""
        self._stt.choose(self._call.stt)
        await self._stt.run(self._on_transcript, self._on_stt_failure)

    def start(self) -> None:
        self._started = True
        self.machine.reset_idle(self._clock.time())
        self.step()

    def stop(self) -> None:
        self.stopped = True
        self._reader.stop()
        self.replies.execute(self.machine.call_ended())
        self.replies.questions.close()
        self._alarm.set(None)
        self._mute_alarm.set(None)
        self._stepped.set()

    # Into the machine

    def push_audio(self, samples: Samples, next_in: float) -> None:
        for frame, voiced in self._gate.frames(samples):
            self.position += FRAME_SECONDS
            self._on_frame(frame, voiced)
        self._audio_until = self._clock.time() + next_in
        self._mute_alarm.set(self._audio_until + _MUTED)

    def _on_muted(self) -> None:
        """Audio has stopped. Silence takes its place for as long as a turn waits for it."""
        now = self._clock.time()
        while self.machine.turn_open and not self.machine.options.manual:
            if self._audio_until + FRAME_SECONDS / 2 >= now:
                return self._mute_alarm.set(now + FRAME_SECONDS)
            self._audio_until += FRAME_SECONDS
            self._on_frame(*self._gate.silent_frame())

    def _on_frame(self, audio: Samples, voiced: bool) -> None:
        if voiced:
            self._times["spoken"] = self._clock.time()
        if self.overheard_by:  # a recording, and then a person, are different voices
            self.overheard_by.on_frame(audio, voiced)
            self._gate.forget_caller()
        if self._gate.disowned:
            self.clear("background")
        elif self._gate.overheard and not self.machine.turn_open:
            self._execute(do.Ignored(None, "background"))
        speech = self.machine.speech
        if undecided := (speech.over_reply and not speech.asked) if speech else voiced:
            self._prompt = self.replies.prompt
        if not speech:
            self._stt.choose(self._call.stt)
        self.machine.frame(voiced, asked=undecided and self.replies.asking)
        self._audio.push(audio, self.machine.turn_open)
        self._stt.push(audio, self.machine.in_speech)
        if self.machine.turn_open:
            self._endpointer.push(audio, self.machine.in_speech)
            self.step()

    async def _on_transcript(self, transcript: Transcript) -> None:
        self._stt_down, speech = False, self.machine.speech
        if speech and transcript.mark == speech.mark is not None:
            transcript = await self._endpointer.judge(transcript, self._prompt, self._expected)
        elif speech and transcript.kind == "partial":
            transcript = self._endpointer.judge_partial(transcript, self._prompt)
            self._read_ahead(transcript.text)
        if speech is self.machine.speech:  # or else the turn ended while it was being judged
            self._times["recognised"] = self._clock.time()
            self.machine.transcript(transcript)
            self.step()

    def _read_ahead(self, words: str) -> None:
        if self.machine.speculative and not self.replies.current:
            self._reader.read(self._context.secrets.masked(words))

    def on_tool_news(self, name: str) -> None:
        self._context.notes.results.append(name)
        self.reconsider()

    def _on_stt_failure(self, error: Exception) -> None:
        """A recogniser that is down fails every second. Only what is news is reported."""
        if self.machine.recogniser_failed() or not self._stt_down:
            self._bus.report("recogniser", error)
        self._stt_down = True
        self.step()

    # Out of it

    def step(self) -> None:
        """Carry out all that follows from the events so far."""
        if self._stepping or self.stopped or not self._started:
            return
        machine = self.machine
        self._stepping = True
        try:
            self._apply_settings()
            if self.replies.questions.active:
                self._context.tools.restart_timeouts()
            elif self._context.tools.busy or self._context.line.occupied:
                machine.reset_idle(self._clock.time())
            while not self.stopped and (commands := machine.decide(self._clock.time())):
                with on_behalf_of(self._bus):
                    for command in commands:
                        self._execute(command)
            self._alarm.set(None if self.stopped else machine.deadline)
            if machine.state != self.state:
                self.state = machine.state
                self._bus.emit({"type": "state", "turn": machine.turn, "state": self.state})
        except Exception as error:  # such as a setting of the wrong type
            self._bus.report("call", error)
            self._end_call("error")
        finally:
            self._stepping = False
            self._stepped.set()

    def _apply_settings(self) -> None:
        machine, call, options = self.machine, self._call, self._stt.options
        if not machine.holding:
            self._expected = call.expected
        expected, asking = self._expected or Expectation(call.turns), self.replies.questions.active
        listener = self.overheard_by
        machine.options = listener.options(expected.turns) if listener else expected.turns
        machine.mute = listener is not None
        machine.has_news = bool(self._context.notes.results) and not asking
        machine.language = language(call.language)
        self._gate.threshold = machine.options.threshold
        machine.speculative = is_speculative(call.agent) and not (asking or is_throttled(call.chat))
        options.language, options.hints = call.language, [*call.hints, *expected.hints]
        options.over_agent = machine.overlapping

    def _execute(self, command: do.Command) -> None:
        call = self._call
        match command:
            case _ if self.stopped:  # an earlier command of this step has ended the call
                pass
            case do.SpeechStarted():
                self._listener.speech_began()
                self._read_ahead("")
            case do.FlushStt(mark):
                self._reader.stop()
                self._times["flushed"] = self._clock.time()
                known = self._expected and self._expected.kind
                self._stt.options.expects = known or expects(self._prompt, call.language)
                self._stt.flush(mark)
            case do.Transcribed(turn, text, final):
                if final and text:
                    call.usage.turns += 1
                    if call.expected is self._expected:
                        call.expected = None
                self._bus.emit({"type": "transcript", "turn": turn, "text": text, "final": final})
            case do.TurnEnded(turn, reason, silence, probability):
                event = {"type": "turn_end", "turn": turn, "reason": reason}
                if silence is not None:
                    event["silence_ms"] = round(silence * 1000)
                    event["probability"] = round(float(probability), 3)
                self._bus.note(event)
            case do.Ignored(turn, reason):
                self._bus.note({"type": "ignored", "turn": turn, "reason": reason})
            case do.AddToHistory(said):
                append_user(call.history, said)
                if self.overheard_by:
                    self.overheard_by.on_turn(said)
            case do.Backchannel(said):
                self._context.notes.backchannels.append(said)
            case do.ResetStt(said):
                self._stt.reset()
                self._endpointer.reset()
                self._audio.frames.clear()
                self._gate.end_speech(was_turn=bool(said))
                self._listener.speech_ended(said)
            case do.StartReply(state, after_speech):
                if state.idle:  # the caller may be there, and taken for a voice in the background
                    self._gate.forget_caller()
                plain = (
                    after_speech and self._context.secrets.masked(state.said or "") == state.said
                )
                call.said_audio = list(self._audio.frames) if plain else ()
                self.replies.start(state, self._times if after_speech else {})
            case do.PlayReply() | do.PauseReply() | do.ResumeReply():
                self.replies.execute(command)
            case do.DropReply():
                call.expected = self._expected
                self.replies.execute(command)
            case do.CancelReply():
                call.usage.interruptions += 1
                self.replies.execute(command)
            case do.SttTimeout():
                late = BackendError("the recogniser did not answer in time")
                self._bus.report("recogniser", late)
            case do.SpeechLost():
                self._listener.speech_lost()
                self.replies.apologise()
            case do.HangUp(reason):
                self._end_call(reason)

    # For a transport whose client may run the turns itself, and send audio faster than it is said

    async def caught_up(self) -> None:
        """Await it before each frame, and turns end at the same places at any pace."""
        while self.machine.undecided and not self.stopped:
            self._mute_alarm.set(None)  # the audio has not stopped: it is waiting for us
            self._stepped.clear()
            await self._stepped.wait()

    async def commit(self) -> None:
        """End the caller's turn here, with no reply. Returns once its words are in the history."""
        self.machine.commit()
        self._gate.restart()
        self.step()
        await self.caught_up()

    def clear(self, reason: str = "cleared") -> None:
        """Forget what the caller has said since the last turn."""
        self.machine.clear(self._clock.time(), reason)
        self._gate.restart()
        self.step()

    def request(self) -> None:
        """Have the agent reply to the history as it stands."""
        self.machine.request()
        self.step()

    def cancel(self) -> None:
        self.machine.cancel()
        self.step()

    def on_line_change(self) -> None:
        """The caller has been taken from the agent, or given back."""
        self.machine.reset_idle(self._clock.time())
        self.clear()

    def reconsider(self) -> None:
        """The history or the settings have changed, so a reply begun early is out of date."""
        self.machine.reconsider()
        self.step()
