"""Whose turn it is: a pure state machine. Events and the time go in, commands come out.

An event only records a fact (`state.py`). `decide` reads them and returns what must change:

    reply      caller's speech                      does
    none       paused, words likely                 StartReply
    none       paused, words known                  StartReply, and PlayReply once the turn is over
    held       goes on                              DropReply
    playing    starts                               PauseReply
    paused     paused, a backchannel or a noise     ResumeReply
    paused     real words                           CancelReply

Silence is counted in the caller's own audio, so a stall on the network never ends a turn.
"""

from collections import deque
from collections.abc import Iterator

from offhook.core.languages.backchannels import interrupts
from offhook.runtime.turns import commands as do
from offhook.runtime.turns.reply_state import ReplyState, Say
from offhook.runtime.turns.state import EPSILON, Speech, TurnState
from offhook.runtime.turns.words import has_words, is_backchannel

RECOGNISER_DEADLINE = 30.0
_PEEK = 1.0  # seconds of unbroken speech over the agent between looks at its words
_LEAD = 1.0  # a reply is begun at most this long before it could play


class TurnMachine(TurnState):
    # Events that end something at once

    def typing(self, now: float) -> None:
        """The caller is writing a message, so is not idle, even if the goodbye has begun."""
        self.reset_idle(now)
        if self._reply and self._reply.hang_up == "idle":
            self._commands.append(self._end_reply())

    def clear(self, now: float, reason: str = "cleared") -> None:
        if self._speech:  # without the flush, its end would be kept as the next turn's lead-in
            self._commands += [do.FlushStt(next(self._marks)), *self._discard(now, reason)]

    def forget_input(self, now: float) -> None:
        """Drop the speech and the keys that are not yet a turn."""
        self._digits = ""
        self.clear(now)

    def cancel(self) -> None:
        if self._reply and not self.holding:
            self._commands.append(self._end_reply())

    def reconsider(self) -> None:
        if self.holding:
            self._commands.append(self._end_reply())

    def call_ended(self) -> do.Command:
        """Returns the last command, since `decide` is not called again."""
        return self._end_reply() if self._reply else do.CancelReply()

    # Decisions

    @property
    def deadline(self) -> float | None:
        """When `decide` must be called, if no event comes first."""
        times = []
        if self._digits:
            times.append(self._digit_at + self.options.digit_timeout)
        if (speech := self._speech) and speech.flushing:
            times.append(speech.flushed_at + RECOGNISER_DEADLINE)
        if self.settled:
            limits = self.options.idle_hangup, None if self._prompted else self.options.idle_prompt
            times += [self._idle_since + limit for limit in limits if limit is not None]
        return min(times, default=None)

    def decide(self, now: float) -> list[do.Command]:
        commands, self._commands = self._commands, []
        if self._hang_up_reason:  # no more turns: only what is being said is finished
            self._digits, self._typed, self._requested = "", deque(), False
            commands += self._discard(now, "hanging_up")
        commands += self._typed_turn(now)
        if self._requested and (self.holding or not self._reply):
            commands += self._requested_reply()
        if speech := self._speech:
            commands += self._speech_start(speech)
            commands += self._ask_for_words(speech, now)
            if speech.flushing and now + EPSILON >= speech.flushed_at + RECOGNISER_DEADLINE:
                return [*commands, *self._discard(now, "lost"), do.SttTimeout(), do.SpeechLost()]
        if self._speech and self._speech.lost:
            return [*commands, *self._lost_speech(self._speech, now)]
        if self._speech and self._speech.over_reply:
            commands += self._barge_in(self._speech, now)
        if self._speech and not self._speech.over_reply:
            commands += self._guess(self._speech)
            commands += self._spoken_turn(self._speech, now)
        if not (self._reply or self._digits or self._typed) and (
            not self._speech or self._speech.noise or self.options.barge_in == "never"
        ):
            commands += self._say_next(now)
        return commands

    def _typed_turn(self, now: float) -> Iterator[do.Command]:
        if self._digits and now + EPSILON >= self._digit_at + self.options.digit_timeout:
            self._end_digits("digit_timeout")
        if not (self._digits or self._typed):
            return
        self.reset_idle(now)
        if self._reply and (self._reply.interruptible or self._reply.phase == "held"):
            yield self._end_reply()
        speech = self._speech if self._speech and not self._speech.noise else None
        if self._typed and not self._reply and not (speech and speech.text is None):
            keyed = True
            if speech:  # "My number is", and then the keys, are one turn
                if speech.text and not is_backchannel(speech.text, self.language.talk):
                    self._typed.appendleft(speech.text)
                    keyed = False
                self._speech = None
                yield do.ResetStt()
            said = " ".join(self._typed)
            self._typed.clear()
            turn = speech.turn if speech else self._next_turn()
            yield do.TurnEnded(turn, self._typed_end)
            yield do.Transcribed(turn, said, final=True)
            yield self._start(ReplyState(turn, said, keyed=keyed))
            yield self._play()

    def _requested_reply(self) -> Iterator[do.Command]:
        self._requested = False
        if self._reply:
            yield self._end_reply()
        yield self._start(ReplyState(self._next_turn()))
        yield self._play()

    def _speech_start(self, speech: Speech) -> Iterator[do.Command]:
        """Settle the speech over a reply whose words need not be waited for."""
        reply, barge_in, cuts = self._reply, self.options.barge_in, False
        if speech.over_reply and (barge_in == "never" or speech.committed):
            if reply and reply.phase == "paused":
                yield self._play()
            speech.over_reply = False
        elif speech.over_reply and barge_in == "onset" and not speech.noise:
            cuts = reply is not None and reply.interruptible
            speech.over_reply = reply is not None and not cuts
        if not (speech.over_reply or speech.announced):
            speech.announced = True
            yield do.SpeechStarted()
        if cuts:
            yield self._end_reply()

    def _ask_for_words(self, speech: Speech, now: float) -> Iterator[do.Command]:
        idle = self._idle_phrase(now) and not has_words(speech.latest)
        in_the_way = speech.over_reply or self._say_queue or self._typed or idle
        if speech.mark is None:
            if self.holding:
                yield self._end_reply()
            if speech.quiet + EPSILON >= self.options.pause or speech.closed(self.options):
                speech.mark, speech.flushed_at = next(self._marks), now
                yield do.FlushStt(speech.mark)
            elif in_the_way and not speech.quiet and speech.length >= speech.peeked_at + _PEEK:
                speech.peeked_at = speech.length
                yield do.FlushStt(next(self._marks))

    def _lost_speech(self, speech: Speech, now: float) -> Iterator[do.Command]:
        """The recogniser lost these words. The caller may finish, and is then told so once."""
        if self.holding:
            yield self._end_reply()
        elif self._reply and self._reply.phase == "paused":
            yield self._play()
        if speech.waited(self.options.wait_resume, self.options):
            yield from self._discard(now, "lost")
            yield do.SpeechLost()

    def _barge_in(self, speech: Speech, now: float) -> Iterator[do.Command]:
        """Speech over a reply pauses it, and then the words decide: resume it, or cancel it."""
        reply = self._reply
        harmless = is_backchannel(speech.latest, self.language.talk, speech.asked, not reply)
        if speech.text is None and speech.length < _PEEK:  # "I" may yet become "I see"
            harmless |= not interrupts(speech.latest, self.language.talk)
        resume = speech.quiet_for(self.options.wait_resume, self.options)
        if harmless and speech.text is not None and resume:
            yield from self._pass_over(speech, now)
        elif reply and (not reply.interruptible or speech.noise):
            if reply.phase == "paused":
                yield self._play()
        elif not harmless:
            if reply:
                yield self._end_reply()
            speech.over_reply = False
            yield from self._speech_start(speech)
        elif reply and reply.phase == "playing":
            reply.phase = "paused"
            yield do.PauseReply()

    def _guess(self, speech: Speech) -> Iterator[do.Command]:
        """While the recogniser finishes, start a held reply on its partial, once in a pause."""
        if not speech.flushing or speech.guess or not has_words(speech.likely):
            return
        speech.guess, options = speech.likely, self.options
        free = not (self._reply or self._digits or self._typed or speech.committed)
        early = self.speculative and options.speculate and options.respond and not options.manual
        trusted = speech.stable or self._guesses_hold
        if free and early and trusted and speech.wasted < options.max_wasted:
            yield self._start(ReplyState(speech.turn, speech.guess), after_speech=True)

    def _spoken_turn(self, speech: Speech, now: float) -> Iterator[do.Command]:
        """Start a held reply as soon as the words are known, and play it once the turn is over."""
        if speech.text is None or self._digits or self._typed:
            return
        options = self.options
        wanted = options.respond and not speech.committed
        if self._reply and self.holding and not (wanted and self._reply.said == speech.text):
            yield self._end_reply()  # as when the recogniser changed its mind
        over = speech.over(options)
        if not has_words(speech.text, speech.asked):
            if over or not speech.text:
                yield from self._pass_over(speech, now)
            return
        if not wanted or (self._reply and not self.holding):
            if over:
                self._requested |= wanted
                yield do.AddToHistory(speech.text)
                yield from self._end_turn(speech, speech.text, now)
            return
        early = self.speculative and options.speculate
        if not self._reply and (
            over or (early and speech.wasted < options.max_wasted and speech.over(options, -_LEAD))
        ):
            yield self._start(ReplyState(speech.turn, speech.text), after_speech=True)
        patient = early and not speech.over(options, options.grace)
        if self._reply and over and (self._reply.ready or not patient):
            yield from self._end_turn(speech, speech.text, now)
            yield self._play()

    def _say_next(self, now: float) -> Iterator[do.Command]:
        """Nobody has the turn: say what waits, hang up, follow up, or prompt an idle caller."""
        if self.mute and not self._hang_up_reason:
            return
        if self._say_queue:
            say = self._say_queue.popleft()
        elif self._hang_up_reason:
            yield do.HangUp(self._hang_up_reason)
            return
        elif self._follow_up_due:
            yield self._start(ReplyState(self._next_turn(), follow_up=True))
            yield self._play()
            return
        elif (not self._speech or self._speech.noise) and (due := self._idle_phrase(now)):
            self._prompted, say = True, due
        else:
            return
        reply = ReplyState(self._next_turn(), say=say, interruptible=say.interruptible)
        reply.hang_up = "idle" if say.kind == "goodbye" else None
        yield self._start(reply)
        yield self._play()

    def _idle_phrase(self, now: float) -> Say | None:
        """What is due to be said to a caller who has done nothing for so long."""
        idle = now - self._idle_since + EPSILON
        prompt, hangup = self.options.idle_prompt, self.options.idle_hangup
        if hangup is not None and idle >= hangup:
            return Say(self.language.talk.goodbye, "goodbye")
        if prompt is not None and idle >= prompt and not self._prompted:
            return Say(self.language.talk.idle_prompt, "idle_prompt")
        return None

    # Steps

    def _end_turn(self, speech: Speech, said: str, now: float) -> Iterator[do.Command]:
        self._speech = None
        self.reset_idle(now)
        reason = speech.why_over(self.options)
        yield do.TurnEnded(speech.turn, reason, speech.quiet, speech.end_probability)
        yield do.Transcribed(speech.turn, said, final=True)
        yield do.ResetStt(said)

    def _start(self, reply: ReplyState, after_speech: bool = False) -> do.Command:
        self.has_news &= not reply.follow_up
        self._reply = reply
        return do.StartReply(reply, after_speech)

    def _play(self) -> do.Command:
        assert self._reply
        held, self._reply.phase = self.holding, "playing"
        if self._speech:
            self._speech.over_reply = True
        return do.PlayReply() if held else do.ResumeReply()

    def _end_reply(self) -> do.Command:
        assert self._reply
        held = self.holding
        self._reply.phase, self._reply = "cancelled", None
        if held and self._speech:
            self._speech.wasted += 1
        return do.DropReply() if held else do.CancelReply()

    def _pass_over(self, speech: Speech, now: float) -> Iterator[do.Command]:
        said = speech.text if speech.text and has_words(speech.text, asked=True) else ""
        if said and self.options.barge_in == "decide":
            yield do.Backchannel(said)
        yield from self._discard(now, "backchannel" if said and speech.over_reply else "no_words")

    def _discard(self, now: float, reason: str) -> Iterator[do.Command]:
        """The speech was no turn."""
        if self._reply and self._reply.phase != "playing":
            yield self._end_reply() if self._reply.phase == "held" else self._play()
        if speech := self._speech:
            self._speech = None
            if has_words(speech.latest):
                self.reset_idle(now)
            elif not self._noise_reset_idle:  # it may be a caller, but a door slams again
                self.reset_idle(now)
                self._noise_reset_idle = True
            yield do.Ignored(speech.turn, reason)
            if speech.latest:
                yield do.Transcribed(speech.turn, "", final=True)
            yield do.ResetStt()
