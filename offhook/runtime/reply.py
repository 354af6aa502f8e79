"""A reply, the unit of cancellation: it owns its agent's stream, its text and its audio."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.call import MAX_CHARACTERS, Call
from offhook.core.clock import Alarm, Clock, sleep_until
from offhook.core.errors import Failure
from offhook.core.languages import language
from offhook.core.speech_model import Voiced
from offhook.core.synthesizer import ReusableClause, Synthesizer, VoiceOptions
from offhook.runtime.event_bus import EventBus
from offhook.runtime.history import ReplyHistory
from offhook.runtime.line import Line
from offhook.runtime.notes import Notes
from offhook.runtime.openings import Openings
from offhook.runtime.reply_audio import ReplyAudio
from offhook.runtime.secret_numbers import SecretNumbers
from offhook.runtime.tasks import Tasks
from offhook.runtime.tool_runner import ToolRunner
from offhook.runtime.transport import PlayoutQueue, TurnListener
from offhook.runtime.turns.reply_state import ReplyState
from offhook.runtime.underruns import Underruns
from offhook.runtime.voiced import VoicedPart
from offhook.tts.text.script import Clause, Script

STALL = 0.25  # seconds without text after which what is safe to say is said
AGENT_DEADLINE = 60.0  # seconds without text after which the agent has failed


@dataclass(frozen=True)
class ReplyContext:
    """What all the replies of a call share."""

    call: Call
    clock: Clock
    sample_rate: int
    synthesizer: Synthesizer
    playout: PlayoutQueue
    line: Line
    listener: TurnListener
    tools: ToolRunner
    notes: Notes
    secrets: SecretNumbers
    openings: Openings
    bus: EventBus
    tasks: Tasks


class Reply:
    """An `AgentRun` gives it text, and a task of its own has `ReplyAudio` render the clauses."""

    def __init__(
        self,
        context: ReplyContext,
        state: ReplyState,
        history: ReplyHistory,
        on_ready: Callable[["Reply"], None],
    ) -> None:
        self.state = state
        self.error: str | None = None
        self.writer: asyncio.Task[None] | None = None
        """The task that writes its text, which ends with it."""
        self.writing = True
        self.times = {"begun": context.clock.time()}
        self.text_only = context.listener.text_only
        self.history = history
        self.audio = ReplyAudio(context.sample_rate, self.history.cues, self._on_audio)
        self._underruns = Underruns(state.turn, context.bus)
        self._context = context
        self._call = context.call
        self._on_ready = on_ready
        self._script: Script | None = None
        self._voiced: VoicedPart | None = None
        self._clauses_end = 0  # how much of the text has gone to the synthesizer
        self._on_play = asyncio.Event()
        self._rendered = self._beeped = self._fixed = False
        self._stall = Alarm(context.clock, self._on_stall)
        self._deadline = Alarm(context.clock, self._on_deadline)
        context.bus.note({"type": "begun", "turn": state.turn})
        self._render_task = context.tasks.spawn(self._render())

    @property
    def cancelled(self) -> bool:
        return self.state.phase == "cancelled"

    @property
    def played_out(self) -> bool:
        left = self.audio.playout.queued + self._context.playout.unplayed
        return self.state.phase == "playing" and self._rendered and not left

    @property
    def unheard(self) -> bool:
        return self.history.heard < self._clauses_end

    def play(self) -> None:
        """Start, or go back to the start of the word that a pause cut."""
        self.audio.playout.rewind(self.history.word_start)
        self._on_play.set()

    def pause(self) -> Samples | None:
        """Returns the frame that fades the sound out."""
        self._underruns.end_gap(sounding=False)
        return self.audio.playout.stop()

    def cancel(self) -> None:
        """Stop the agent and the synthesizer, and free the audio. A barge-in ends here."""
        self._stop_writing()
        self._render_task.cancel()
        self._on_play.set()
        self.audio.release()

    def read(self) -> Samples | None:
        """The next frame, if there is one and the transport wants it."""
        playout, audio = self._context.playout, self.audio
        if not (self.state.phase == "playing" and playout.wants(audio.playout.queued)):
            return None
        if (frame := audio.read()) is not None:
            self._underruns.end_gap(sounding=True)
        elif playout.paced and not playout.unplayed:
            cause = "voice" if audio.unfinished else "tool" if self._context.tools.busy else "agent"
            self._underruns.miss(cause, audio.pause)
        return frame

    def track_playout(self) -> str:
        """Bring the history up to what has played. Returns the words that have begun to sound."""
        if self.state.phase != "playing":
            return ""
        played_out = self.played_out
        unspoken = self.error or not self.state.sounded
        if played_out and self.state.apology and unspoken and not self._beeped:
            self._beeped = True
            self.audio.beep()
        seconds = self.audio.playout.position - self._context.playout.unplayed
        return self.history.advance(seconds, self.text_only or (played_out and not self.error))

    async def wait_for_playout(self) -> None:
        """Wait until all that is written so far has been heard, or never will be."""
        self.flush_text()
        while self.unheard and not (self.cancelled or self.error):
            await sleep_until(self._context.clock, self._context.clock.time() + FRAME_SECONDS)

    def interject(self, text: str, fixed: bool = False) -> None:
        """Add a whole utterance between the agent's own words. A `fixed` one is for any call."""
        self.flush_text()
        self._fixed = fixed
        self.add_text(text)
        self.flush_text()
        self._fixed = False

    async def wait_until_playing(self) -> None:
        """Wait until the turn is over and the caller is silent, before any side effect."""
        self._deadline.set(None)
        self._on_ready(self)
        if self.state.phase in ("held", "paused"):
            self._on_play.clear()
            await self._on_play.wait()

    def restart_deadline(self) -> None:
        if self.writing:
            self._deadline.set(self._context.clock.time() + AGENT_DEADLINE)

    # The text's way to the voice

    def add_text(self, text: str) -> None:
        if not text:
            return
        call, written = self._call, self.history.text
        if len(written) + len(text) > MAX_CHARACTERS:
            raise Failure(f"a reply may have at most {MAX_CHARACTERS:,} characters")
        if self._script is None:
            self.flush_text()
            if written and not written[-1].isspace() and not text[0].isspace():
                written += " "
            self._script = Script(language(call.language), call.pronunciations, len(written))
        self.history.text = written + text
        self._synthesize(self._script.feed(text))
        self._stall.set(self._context.clock.time() + STALL)

    def add_voiced(self, piece: Voiced) -> None:
        """Speech that the agent's model has made itself, so no synthesizer is needed."""
        history = self.history
        if len(history.text) + len(piece.text) > MAX_CHARACTERS:
            raise Failure(f"a reply may have at most {MAX_CHARACTERS:,} characters")
        if not (self._voiced and self._voiced.utterance is piece.utterance):
            self.flush_text()
            history.text += " " if history.text[-1:].strip() else ""
            self._voiced = VoicedPart(piece.utterance, len(history.text))
            if not self.text_only:
                self.audio.add_voiced(self._voiced)
        self.times.setdefault("written", self._context.clock.time())
        self._voiced.add(piece)
        history.text += piece.text
        self._clauses_end = len(history.text)

    def flush_text(self) -> None:
        """Say all that is pending. What follows starts afresh, in the call's language by then."""
        if self._script:
            self._synthesize(self._script.flush())
        if self._voiced:
            self._voiced.finish()
        self._script = self._voiced = None

    def _on_stall(self) -> None:
        if self._script:
            self._synthesize(self._script.stall())

    def _synthesize(self, clauses: list[Clause]) -> None:
        call, say = self._call, self.state.say
        reusable = say is not None and say.kind != "say"
        for clause in () if self.text_only else clauses:
            opening = not (self._clauses_end or reusable) and call.recording
            if self._fixed or (
                opening and self._context.openings.is_common(clause.spoken, call.id)
            ):
                clause = replace(clause, spoken=ReusableClause(clause.spoken))
            self.times.setdefault("written", self._context.clock.time())
            call.usage.spoken_characters += len(clause.spoken)
            voice = VoiceOptions(
                call.voice, call.language, call.speed, reusable=reusable, engine=call.tts
            )
            self._clauses_end = clause.end
            self.audio.add(clause, voice)

    def end_text(self) -> None:
        if self.writing:
            self.flush_text()
            self.audio.finish()
            self._stop_writing()

    def _stop_writing(self) -> None:
        self.writing = False
        self._stall.set(None)
        self._deadline.set(None)
        if self.writer and self.writer is not asyncio.current_task():
            self.writer.cancel()

    def _on_deadline(self) -> None:
        if self._context.line.occupied:
            return self.restart_deadline()
        silent = Failure(f"the agent wrote nothing for {AGENT_DEADLINE:.0f} s")
        self.error = self._context.bus.failure("agent", silent)
        self.end_text()

    async def _render(self) -> None:
        try:
            await self.audio.render(self._context.synthesizer)
        except Exception as error:
            self.error = self._context.bus.failure("voice", error)
            self._stop_writing()
        self._rendered = True
        self._on_ready(self)

    def _on_audio(self) -> None:
        if "rendered" not in self.times and self.audio.playout.ready:
            self.times["rendered"] = self._context.clock.time()
            self._on_ready(self)
