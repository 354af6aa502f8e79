"""What the turn machine knows of the caller's speech and the reply, and the events that tell it."""

import itertools
from collections import deque
from dataclasses import dataclass

from offhook.core.audio import FRAME_SECONDS
from offhook.core.errors import Failure
from offhook.core.events import State
from offhook.core.languages.table import Language
from offhook.core.recogniser import Transcript
from offhook.core.turn_options import TurnOptions
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.reply_state import ReplyState, Say
from offhook.runtime.turns.words import has_words, same_words

MAX_SAYS = 100
EPSILON = 1e-6  # sums of frames are not exact
_NOISE = 2.0  # seconds without a word after which a sound is taken for noise


@dataclass
class Speech:
    """The caller's speech since the last turn."""

    turn: int
    over_reply: bool  # it may still prove a backchannel or a noise
    asked: bool  # the agent had just put a question, or had nearly
    length: float = 0.0
    quiet: float = 0.0  # seconds of silence at its end
    mark: int | None = None  # the flush that covers all of it
    flushed_at: float = 0.0
    text: str | None = None  # the answer to that flush
    end_probability: float = 0.5  # that those words are all of the turn
    ended: bool = False  # by the recogniser's own judgement
    committed: bool = False  # ended by the client
    announced: bool = False  # by `SpeechStarted`
    latest: str = ""  # the last words reported, whole or not
    likely: str = ""  # the last partial, if it may be the whole turn
    stable: bool = False  # the recogniser vouches for that one
    guess: str = ""  # the first such partial of this pause
    peeked_at: float = 0.0  # how long it was at the last peek
    noise: bool = False  # it has gone on with no words
    lost: bool = False  # the recogniser failed during it
    wasted: int = 0  # replies begun early and dropped

    @property
    def flushing(self) -> bool:
        """The recogniser has been asked for its words, and has not answered."""
        return self.mark is not None and self.text is None

    def closed(self, options: TurnOptions) -> bool:
        """It is over, whatever the caller says next."""
        return self.committed or self.length >= options.max_turn

    def quiet_for(self, seconds: float, options: TurnOptions) -> bool:
        return self.quiet + EPSILON >= seconds or self.ended or self.closed(options)

    def over(self, options: TurnOptions, margin: float = 0.0) -> bool:
        wait = options.wait(self.end_probability)
        return self.text is not None and self.waited(wait + margin, options)

    def waited(self, seconds: float, options: TurnOptions) -> bool:
        return self.closed(options) if options.manual else self.quiet_for(seconds, options)

    def why_over(self, options: TurnOptions) -> str:
        if self.closed(options):
            return "client" if self.committed else "max_turn"
        if self.ended:
            return "recogniser"
        return "finished" if self.end_probability > 0.5 else "silence"


class TurnState:
    def __init__(self, now: float, options: TurnOptions, language: Language) -> None:
        self.options = options
        self.language = language
        self.speculative = False
        """Whether the agent may run before the turn is over."""
        self.has_news = False
        """Whether a tool's result is waiting for the agent to tell it."""
        self.mute = False
        """Whether what waits to be said must go on waiting."""
        self.turn = 0
        self._guesses_hold = True  # the last guess was what the final said
        self._marks = itertools.count(1)
        self._speech: Speech | None = None
        self._reply: ReplyState | None = None
        self._typed: deque[str] = deque()
        self._typed_end = "typed"  # what ended the last of them
        self._digits = ""
        self._digit_at = 0.0
        self._digits_full = False  # the last key reached `max_digits`
        self._say_queue: deque[Say] = deque()
        self._requested = False
        self._hang_up_reason: str | None = None
        self._idle_since = now
        self._prompted = False
        self._noise_reset_idle = False  # a sound without words has restarted the idle timers
        self._commands: list[do.Command] = []  # that events have led to since the last `decide`

    # Events

    def frame(self, voiced: bool, asked: bool = False) -> None:
        """20 ms of the caller's audio. `asked`: the agent has just put a question."""
        speech = self._speech
        if speech is None:
            if not voiced or self._hang_up_reason:
                return
            speech = self._speech = Speech(self._next_turn(), self._reply is not None, asked)
        speech.asked |= asked
        speech.length += FRAME_SECONDS
        speech.quiet = 0.0 if voiced else speech.quiet + FRAME_SECONDS
        if voiced and not speech.closed(self.options):
            speech.mark, speech.text, speech.ended, speech.guess = None, None, False, ""

    def transcript(self, transcript: Transcript) -> None:
        if (speech := self._speech) is None or speech.lost:
            return
        text = transcript.text.strip()
        if transcript.kind == "end_of_turn" and speech.quiet > 0 and not self.options.manual:
            speech.mark, speech.ended = speech.mark or next(self._marks), True
        probability = 0.5 if transcript.end_probability is None else transcript.end_probability
        whole = (
            transcript.kind == "partial" and transcript.stable is not False and probability >= 0.5
        )
        speech.likely, speech.stable = text * whole, bool(transcript.stable)
        if speech.ended or (transcript.mark is not None and transcript.mark == speech.mark):
            if speech.guess:
                self._guesses_hold = same_words(speech.guess, text)
                if self._guesses_hold and self.holding:
                    text = speech.guess  # which the reply has been given
            speech.text, speech.end_probability = text, probability
        speech.noise = speech.peeked_at >= _NOISE and not has_words(text)
        if text != speech.latest:
            speech.latest = text
            self._commands.append(do.Transcribed(speech.turn, text, final=False))

    def reset_idle(self, now: float) -> None:
        """Count idleness from now."""
        self._idle_since, self._prompted, self._noise_reset_idle = now, False, False

    def recogniser_failed(self) -> bool:
        """Returns whether that costs a turn which was not lost already."""
        if not self._speech or self._speech.lost:
            return False
        self._speech.lost = True
        return True

    def typed(self, text: str) -> None:
        self._typed.append(text)
        self._typed_end = "typed"

    def digit(self, digit: str, now: float) -> None:
        closing = self._digits_full and now < self._digit_at + self.options.digit_timeout
        self._digit_at, self._digits_full = now, False
        if digit == "#" and closing:  # out of habit, after a number that was long enough
            return
        self._digits += digit
        if digit == "#" or len(self._digits) >= self.options.max_digits:
            self._digits_full = digit != "#" and len(self._digits) > 1
            self._end_digits("hash_key" if digit == "#" else "max_digits")

    def say(self, say: Say) -> None:
        """The greeting and an apology go first, and one apology at a time is enough."""
        if say.kind == "say":
            if len(self._say_queue) >= MAX_SAYS:
                raise Failure(f"at most {MAX_SAYS} texts may wait to be said")
            self._say_queue.append(say)
        elif say.kind == "greeting" or not self._apologising:
            self._say_queue.appendleft(say)

    def unsay(self, say: Say) -> None:
        self._say_queue = deque(each for each in self._say_queue if each is not say)

    def hang_up(self, with_reply: bool, reason: str = "agent") -> None:
        """Asked by the current reply, it stands or falls with it. Otherwise it is final."""
        if with_reply and self._reply:
            self._reply.hang_up = reason
        else:
            self._hang_up_reason = reason

    def commit(self) -> None:
        if self._speech:
            self._speech.committed = True

    def request(self) -> None:
        self._requested = True

    def reply_ready(self) -> None:
        if self._reply:
            self._reply.ready = True

    def reply_sounded(self) -> None:
        if self._reply:
            self._reply.sounded = True

    def reply_uninterruptible(self) -> None:
        if self._reply:
            self._reply.interruptible = False

    def reply_ended(self, now: float) -> None:
        if reply := self._reply:
            self._reply, reply.phase = None, "done"
            self._hang_up_reason = self._hang_up_reason or reply.hang_up
            if not reply.idle:
                self.reset_idle(now)

    # What follows from them

    @property
    def state(self) -> State:
        speech, reply = self._speech, self._reply
        if reply and reply.phase == "playing":
            return "speaking" if reply.sounded else "thinking"
        if speech and not speech.noise:
            return "thinking" if not speech.over_reply and speech.over(self.options) else "hearing"
        return "listening"

    @property
    def in_speech(self) -> bool:
        """From the onset of speech to the next short pause."""
        return self._speech is not None and self._speech.mark is None

    @property
    def speech(self) -> Speech | None:
        return self._speech

    @property
    def turn_open(self) -> bool:
        return self._speech is not None

    @property
    def settled(self) -> bool:
        waiting = self._digits or self._typed or self._say_queue or self._requested
        return not (self._speech or self._reply or waiting or self._follow_up_due)

    @property
    def undecided(self) -> bool:
        """The turn may be over by now, and only the recogniser's answer will tell."""
        speech, options = self._speech, self.options
        wait = min(options.wait_complete, options.wait_unsure, options.wait_unfinished)
        return bool(speech and speech.flushing and not speech.lost and speech.waited(wait, options))

    @property
    def overlapping(self) -> bool:
        """The caller speaks over a reply that has asked nothing, so it may be a backchannel."""
        return self._speech is not None and self._speech.over_reply and not self._speech.asked

    @property
    def holding(self) -> bool:
        return self._reply is not None and self._reply.phase == "held"

    @property
    def hanging_up(self) -> str | None:
        """The reason, once a hang-up is final."""
        return self._hang_up_reason

    @property
    def backlog(self) -> int:
        return len(self._typed)

    @property
    def _follow_up_due(self) -> bool:
        return self.has_news and self.options.respond

    @property
    def _apologising(self) -> bool:
        waiting = any(say.kind == "apology" for say in self._say_queue)
        return waiting or (self._reply is not None and self._reply.apology)

    def _end_digits(self, reason: str) -> None:
        self._typed.append(self._digits.removesuffix("#") or "#")
        self._digits, self._typed_end = "", reason

    def _next_turn(self) -> int:
        self.turn += 1
        return self.turn
