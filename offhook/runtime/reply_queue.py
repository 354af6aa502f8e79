"""The agent's side of the line: the one reply that may sound, and what the client is told of it."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import NamedTuple

from offhook.core import events
from offhook.core.audio import Samples
from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.runtime import latency
from offhook.runtime.reply import Reply, ReplyContext

MAX_SAYS = 100


class Say(NamedTuple):
    text: str | AsyncIterable[str]
    interruptible: bool = True
    first: bool = False
    reusable: bool = False  # a fixed phrase, whose audio may be kept
    apology: bool = False


class ReplyQueue:
    def __init__(self, context: ReplyContext) -> None:
        self.reply: Reply | None = None
        self.sounded = False
        self._context = context
        self._emit = context.bus.emit
        self._says: deque[Say] = deque()
        self._say: Say | None = None
        self._fade: Samples | None = None
        self._shown = 0
        self._last: Reply | None = None
        self._held = self._idle = self._may_beep = False

    @property
    def apologising(self) -> bool:
        """An apology is being said, or is waiting to be."""
        current = self._say if self.reply else None
        return any(say and say.apology for say in (current, *self._says))

    def queue(self, say: Say) -> None:
        if say.first:
            self._says.appendleft(say)
        elif len(self._says) < MAX_SAYS:
            self._says.append(say)
        else:
            raise OffhookError(f"at most {MAX_SAYS} texts may wait to be said")

    def answer(self, turn: int, said: str | None, times: Mapping[str, float]) -> None:
        self._take(Reply(self._context, turn, said), None).times.update(times)

    def announce(self, turn: int, what: str) -> bool:
        """Start the oldest `say`, or a built-in phrase. Returns whether it may be interrupted."""
        phrases = language(self._context.call.language).talk
        say = self._says.popleft() if what == "say" else Say(getattr(phrases, what), reusable=True)
        source = _once(say.text) if isinstance(say.text, str) else say.text
        self._take(Reply(self._context, turn, None, source, say.reusable), say)
        self._idle = what != "say"
        return say.interruptible

    def play(self) -> None:
        if self.reply:
            self.reply.play()
            if self._held:
                self._held = False
                self._context.listener.reply_began(self.reply, self._idle)

    def pause(self) -> None:
        if self.reply:
            fade = self.reply.pause()
            if not self._context.playout.clear() and fade is not None:
                self._fade = fade

    def drop(self) -> None:
        if reply := self.reply:
            self.reply = None
            reply.cancel(trace=False)
            self._context.call.usage.wasted_replies += 1
            self._context.bus.observers.note({"type": "wasted", "turn": reply.turn})

    def cancel(self) -> None:
        self.pause()
        if reply := self.reply:
            self.reply = None
            reply.cancel()
            self._report_error(reply)
            cut = reply.audio.heard
            heard, unheard = reply.text[:cut].strip(), reply.text[cut:].rstrip()
            self._emit(
                {"type": "interruption", "turn": reply.turn, "heard": heard, "unheard": unheard}
            )
            self._context.listener.reply_ended(reply)

    def read(self) -> Samples | None:
        """The next 20 ms."""
        frame, self._fade = self._fade, None
        if frame is not None or not (reply := self.reply):
            return frame
        frame = reply.read()
        if frame is not None and not self.sounded:
            self.sounded = True
            if not self._say:
                self._emit(latency.report(reply.turn, reply.times, self._context.clock.time()))
        if frame is not None:
            self._context.playout.taken()
        reply.follow()
        if reply.audio.shown > self._shown:
            text = reply.text[self._shown : reply.audio.shown]
            self._shown = reply.audio.shown
            self._emit({"type": "word", "turn": reply.turn, "text": text})
        if reply.done and self._may_beep and (reply.error or not self.sounded):
            self._may_beep = False
            reply.audio.beep()
        return frame

    def finish(self) -> bool:
        """Retire the reply, which is done. Returns whether the caller is owed an apology."""
        assert self.reply
        reply, self.reply = self.reply, None
        self._report_error(reply)
        heard = reply.text[: reply.audio.heard].strip()
        self._emit({"type": "reply", "turn": reply.turn, "text": heard})
        self._context.listener.reply_ended(reply)
        return bool(reply.error) and not (self._say and self._say.apology)

    def _take(self, reply: Reply, say: Say | None) -> Reply:
        if self._last:
            self._last.audio.release()
        self.reply = self._last = reply
        self._say, self.sounded, self._shown = say, False, 0
        self._held, self._idle = True, False
        self._may_beep = bool(say and say.apology)
        return reply

    def _report_error(self, reply: Reply) -> None:
        if reply.error:
            self._emit(events.error(reply.error))


async def _once(text: str) -> AsyncIterator[str]:
    yield text
