"""A reply, the unit of cancellation: it owns its agent's stream, its text and its audio."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.call import MAX_CHARACTERS, Call, ToolRound, is_speculative
from offhook.core.chat import Message
from offhook.core.clock import Alarm, Clock, sleep_until
from offhook.core.errors import Failure
from offhook.core.languages import language
from offhook.core.synthesizer import Synthesizer, VoiceOptions
from offhook.runtime.event_bus import EventBus
from offhook.runtime.history import ReplyHistory, Spoken, unanswered
from offhook.runtime.reply_audio import ReplyAudio
from offhook.runtime.tasks import Tasks
from offhook.runtime.toolbox import Toolbox
from offhook.runtime.transport import CallControl, PlayoutQueue, TurnListener
from offhook.runtime.turns.reply_state import ReplyState
from offhook.runtime.underruns import Underruns
from offhook.tts.text.script import Clause, Script

STALL = 0.25  # seconds without text after which what is safe to say is said
AGENT_DEADLINE = 60.0  # seconds without text after which the agent has failed
FILLER_AFTER = 1.0
_MAX_HAND_OFFS = 5
_SLICE = 64  # characters that the event loop takes in one go

calling_reply: ContextVar["Reply | None"] = ContextVar("calling_reply", default=None)
"""The reply on whose behalf an agent or a tool is running."""


@dataclass(frozen=True)
class ReplyContext:
    """What all the replies of a call share."""

    call: Call
    clock: Clock
    sample_rate: int
    synthesizer: Synthesizer
    playout: PlayoutQueue
    control: CallControl
    listener: TurnListener
    toolbox: Toolbox
    bus: EventBus
    tasks: Tasks


class Reply:
    """Two tasks: one takes the agent's text, and one has `ReplyAudio` render its clauses."""

    def __init__(
        self, context: ReplyContext, state: ReplyState, on_ready: Callable[["Reply"], None]
    ) -> None:
        self.state = state
        self.text = ""
        """All that has been written."""
        self.error: str | None = None
        self.handed_off = False
        self.writing = True
        self.times = {"begun": context.clock.time()}
        self.audio = ReplyAudio(context.sample_rate, self._on_audio)
        self.text_only = context.listener.text_only
        self.history = ReplyHistory(context.call.history, state.said)
        self._underruns = Underruns(state.turn, self.audio, context.toolbox, context.bus.observers)
        self._context = context
        self._call = context.call
        self._on_ready = on_ready
        self._script: Script | None = None
        self._script_start = 0
        self._captioned = 0
        self._on_play = asyncio.Event()
        self._rendered = self._beeped = False
        self._stall = Alarm(context.clock, self._stalled)
        self._deadline = Alarm(context.clock, self._timed_out)
        context.bus.observers.note({"type": "begun", "turn": state.turn})
        self._write_task = context.tasks.spawn(self._write())
        self._render_task = context.tasks.spawn(self._render())

    @property
    def cancelled(self) -> bool:
        return self.state.phase == "cancelled"

    @property
    def played_out(self) -> bool:
        left = self.audio.playout.queued + self._context.playout.unplayed
        return self.state.phase == "playing" and self._rendered and not left

    @property
    def messages(self) -> list[Message]:
        return self.history.messages

    @property
    def asking(self) -> bool:
        """Whether a question has just been put, or is about to be."""
        near = self.text[max(0, self.audio.heard - 60) : self.audio.heard + 20]
        return self.audio.begun > 0 and any(mark in near for mark in "?？؟")

    def play(self) -> None:
        self.audio.rewind()
        self._on_play.set()

    def pause(self) -> Samples | None:
        """Returns the frame that fades the sound out."""
        self._underruns.stop()
        return self.audio.playout.stop()

    def cancel(self) -> None:
        """Stop the agent and the synthesizer. A barge-in ends here."""
        self._stop_writing()
        self._render_task.cancel()

    def read(self) -> Samples | None:
        playout = self._context.playout
        wanted = self.state.phase == "playing" and playout.wants(self.audio.playout.queued)
        frame = self.audio.read() if wanted else None
        if frame is not None:
            self._underruns.sound()
        elif wanted and playout.paced and not playout.unplayed:
            self._underruns.silence()
        return frame

    def follow(self) -> str:
        """Bring the history up to what has played. Returns the words that have begun to sound."""
        if self.state.phase != "playing":
            return ""
        before, played_out = self.audio.heard, self.played_out
        self.audio.follow(self._context.playout.unplayed)
        if self.text_only or (played_out and not self.error):
            self.audio.begun = self.audio.heard = len(self.text)
        if self.audio.heard > before:
            self.history.set_heard(self.text[: self.audio.heard])
        unspoken = self.error or not self.state.sounded
        if played_out and self.state.apology and unspoken and not self._beeped:
            self._beeped = True
            self.audio.beep()
        start, self._captioned = self._captioned, self.audio.begun
        return self.text[start : self._captioned]

    def spoken(self) -> Spoken:
        return Spoken(self.history, self.text, self.audio.middles())

    async def wait_for_playout(self) -> None:
        """Wait until all that is written so far has been heard, or never will be."""
        self._break()
        while self.audio.pending and not (self.cancelled or self.error):
            await sleep_until(self._context.clock, self._context.clock.time() + FRAME_SECONDS)

    def interject(self, text: str) -> None:
        """Add a whole utterance between the agent's own words."""
        self._break()
        self._add(text)
        self._break()

    # The agent's side

    async def _write(self) -> None:
        calling_reply.set(self)
        try:
            if say := self.state.say:
                await self._consume(_once(say.text) if isinstance(say.text, str) else say.text)
            else:
                await self._ask(self.state.said or unanswered(self._call.history))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if self.writing:
                self._fail("agent", error)
        self._end_text()

    async def _ask(self, said: str) -> None:
        await self._wait_for_tools()  # an interrupted reply may have left some running
        for _ in range(_MAX_HAND_OFFS):
            self.handed_off = False
            if not is_speculative(self._call.agent):
                await self._commit()
            await self._consume(self._call.agent(self._call, said))
            if not self.handed_off:
                return
            self._break()
        raise Failure(f"the call was handed off {_MAX_HAND_OFFS} times in one reply")

    async def _consume(self, stream: AsyncIterable[str | ToolRound]) -> None:
        if not isinstance(stream, AsyncIterable):
            if inspect.iscoroutine(stream):
                stream.close()
            raise Failure("an agent must be an `async def` that yields text")
        try:
            self._deadline.set(self._context.clock.time() + AGENT_DEADLINE)
            async for item in stream:
                if not self.writing:  # the agent swallowed its cancellation
                    return
                if isinstance(item, ToolRound):
                    await self._use_tools(item)
                    if self.handed_off:
                        return
                elif isinstance(item, str):
                    self.history.keep_attachments(item)
                    for start in range(0, len(item) or 1, _SLICE):
                        self._add(item[start : start + _SLICE])
                        await asyncio.sleep(0)
                else:
                    raise Failure(f"an agent must yield text, not {type(item).__name__}")
                self._deadline.set(self._context.clock.time() + AGENT_DEADLINE)
        finally:
            if inspect.isasyncgen(stream):
                await stream.aclose()

    async def _use_tools(self, tools: ToolRound) -> None:
        self._break()
        await self._commit()
        tools.results = self.history.add_tool_calls(tools.calls, len(self.text))
        self._context.toolbox.start(tools)
        await self._wait_for_tools()

    async def _commit(self) -> None:
        """Wait until the turn is over and the caller is silent, before any side effect."""
        self._deadline.set(None)
        self._on_ready(self)
        if self.state.phase != "playing":
            self._on_play.clear()
            await self._on_play.wait()

    async def _wait_for_tools(self) -> None:
        filler = self._context.toolbox.filler
        phrase = language(self._call.language).talk.filler if filler is None else filler
        clock = self._context.clock

        def fill() -> None:
            if self.audio.pending or self._context.control.away:
                slow.set(clock.time() + self.audio.playout.queued + FILLER_AFTER)
            else:
                self.interject(phrase)

        slow = Alarm(clock, fill)
        if phrase and self._context.toolbox.busy:
            slow.set(clock.time() + FILLER_AFTER)
        try:
            await self._context.toolbox.idle()
        finally:
            slow.set(None)

    # The text's way to the voice

    def _add(self, text: str) -> None:
        if not text:
            return
        if len(self.text) + len(text) > MAX_CHARACTERS:
            raise Failure(f"a reply may have at most {MAX_CHARACTERS:,} characters")
        if self._script is None:
            gap = self.text and not self.text[-1].isspace() and not text[0].isspace()
            self.text += " " if gap else ""
            self._script = Script(language(self._call.language), self._call.pronunciations)
            self._script_start = len(self.text)
        self.text += text
        self._speak(self._script.feed(text))
        self._stall.set(self._context.clock.time() + STALL)

    def _break(self) -> None:
        """Say all that is pending. What follows starts afresh, in the call's language by then."""
        if self._script:
            self._speak(self._script.flush())
        self._script = None

    def _stalled(self) -> None:
        if self._script:
            self._speak(self._script.stall())

    def _speak(self, clauses: list[Clause]) -> None:
        call, say = self._call, self.state.say
        reusable = say is not None and say.kind != "say"
        for clause in () if self.text_only else clauses:
            self.times.setdefault("written", self._context.clock.time())
            call.usage.spoken_characters += len(clause.spoken)
            voice = VoiceOptions(call.voice, call.language, call.speed, reusable=reusable)
            self.audio.add(clause, self._script_start, voice)

    def _end_text(self) -> None:
        if self.writing:
            self._break()
            self.audio.finish()
            self._stop_writing()

    def _stop_writing(self) -> None:
        self.writing = False
        self._stall.set(None)
        self._deadline.set(None)
        if self._write_task is not asyncio.current_task():
            self._write_task.cancel()

    def _timed_out(self) -> None:
        if self._context.control.away:
            self._deadline.set(self._context.clock.time() + AGENT_DEADLINE)
            return
        self._fail("agent", Failure(f"the agent wrote nothing for {AGENT_DEADLINE:.0f} s"))
        self._end_text()

    async def _render(self) -> None:
        try:
            await self.audio.render(self._context.synthesizer)
        except Exception as error:
            self._fail("voice", error)
            self._stop_writing()
        self._rendered = True
        self._on_ready(self)

    def _on_audio(self) -> None:
        if "rendered" not in self.times and self.audio.playout.ready:
            self.times["rendered"] = self._context.clock.time()
            self._on_ready(self)

    def _fail(self, who: str, error: BaseException) -> None:
        self.error = self._context.bus.failure(who, error)


async def _once(text: str) -> AsyncIterator[str]:
    yield text
