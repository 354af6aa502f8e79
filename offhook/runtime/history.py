"""A reply's text, how much of it has played, and its messages, which hold only what was heard."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from offhook.core.call import MAX_MESSAGES, remove_messages
from offhook.core.chat import AttachedDict, Attachments, Message, ToolCall, attach, attachments_of
from offhook.tts.renderer import Cue

STILL_RUNNING = "Still running. You will be told when it has finished, so do not call it again."
_RECALLED = 300  # characters
_FORESEEN = re.compile(r"(?:\s*\S{1,20}){0,6}")  # people answer before a question has ended


@dataclass
class _Part:
    """The text between two rounds of tools."""

    start: int
    message: AttachedDict | None = None
    attachments: Attachments | None = None


def unanswered(history: list[Message]) -> str:
    """What the caller has said since anyone else did."""
    last = itertools.takewhile(lambda message: message["role"] == "user", reversed(history))
    return " ".join(reversed([message["content"] for message in last]))


def append_user(history: list[Message], said: str | None) -> list[Message]:
    """Make room for a turn, and add the caller's words if it has any. Returns what was added."""
    if len(history) >= MAX_MESSAGES:
        del history[: MAX_MESSAGES // 10]
        while history and history[0].get("role") == "tool":
            del history[0]
    added: list[Message] = [] if said is None else [{"role": "user", "content": said}]
    history += added
    return added


class ReplyHistory:
    def __init__(self, history: list[Message], said: str | None, note: str | None) -> None:
        self.text = ""
        """All that has been written."""
        self.cues: list[Cue] = []
        """When each word of it sounds. `ReplyAudio` adds them."""
        self.begun = 0
        """The offset in the text of the end of the last word that has begun to sound."""
        self.heard = 0
        """The same for the last word of which at least half has played."""
        self.word_start = 0.0
        """When the word that has last begun did so, in seconds of the reply's audio."""
        self.messages: list[Message] = []
        """The reply's own messages, with its tools' results. The list grows as it plays."""
        self._history = history
        self._parts = [_Part(0)]
        self.question = append_user(history, note) + append_user(history, said)
        """The messages that it answers."""
        self._next_cue = 0

    @property
    def prompt(self) -> str:
        """What a caller who speaks now is answering: the last words heard, and the next few."""
        ahead = _FORESEEN.match(self.text, self.heard)
        return self.text[max(0, self.heard - _RECALLED) : ahead.end() if ahead else 0]

    def advance(self, seconds: float, whole: bool) -> str:
        """This much has played, or the `whole` text. Returns the words that have newly begun."""
        begun, heard = self.begun, self.heard
        while self._next_cue < len(self.cues) and (cue := self.cues[self._next_cue]).at < seconds:
            self.begun, self.word_start = max(self.begun, cue.end), cue.at
            if (cue.at + cue.until) / 2 > seconds:
                break
            self.heard, self._next_cue = max(self.heard, cue.end), self._next_cue + 1
        if whole:
            self.begun = self.heard = len(self.text)
        if self.heard > heard:
            self._write(self.text[: self.heard])
        return self.text[begun : self.begun]

    def cut(self, seconds: float) -> str:
        """The client says where it really stopped. Keep what was heard by then, and return it."""
        ends = (cue.end for cue in self.cues if (cue.at + cue.until) / 2 <= seconds)
        self._write(heard := self.text[: max(ends, default=0)])
        return heard.strip()

    def withdraw(self) -> None:
        """The reply was dropped before the turn was over, so the caller's words leave too."""
        remove_messages(self._history, self.question)

    def keep_attachments(self, piece: object) -> None:
        """Keep what a chat service attached to a piece of text, for the message that holds it."""
        part = self._parts[-1]
        part.attachments = attachments_of(piece) or part.attachments

    def add_tool_calls(self, calls: Sequence[ToolCall]) -> list[Message]:
        """Enter calls made after the text so far. Returns their results, to be filled in."""
        self._message(self._parts[-1])["tool_calls"] = [call.as_json() for call in calls]
        self._parts.append(_Part(len(self.text)))
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": STILL_RUNNING} for call in calls
        ]
        self._history += results
        self.messages += results
        return results

    def _write(self, text: str) -> None:
        """Make the messages hold `text`, which is all that has been heard of the reply."""
        ends = [part.start for part in self._parts[1:]]
        for part, end in zip(self._parts, [*ends, len(text)], strict=True):
            if words := text[part.start : end].strip():
                self._message(part)["content"] = words
            elif message := part.message:  # it was heard less far than was thought
                message["content"] = None
                if "tool_calls" not in message:
                    part.message = None
                    remove_messages(self._history, [message])
                    remove_messages(self.messages, [message])

    def _message(self, part: _Part) -> Message:
        if part.message is None:
            part.message = AttachedDict(role="assistant", content=None)
            self._history.append(part.message)
            self.messages.append(part.message)
        return attach(part.message, part.attachments)
