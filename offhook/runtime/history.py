"""One reply's messages in the call's history, which hold only what is heard."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from offhook.core.call import MAX_MESSAGES
from offhook.core.chat import AttachedDict, Attachments, Message, ToolCall, attach, attachments_of


@dataclass
class _Part:
    """The text between two rounds of tools."""

    start: int
    message: AttachedDict | None = None
    attachments: Attachments | None = None


def remove(history: list[Message], messages: Sequence[Message]) -> None:
    """These very messages, and not others that say the same."""
    gone = set(map(id, messages))
    history[:] = [message for message in history if id(message) not in gone]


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
    def __init__(self, history: list[Message], said: str | None) -> None:
        self.messages: list[Message] = []
        """The reply's own messages, with its tools' results."""
        self._history = history
        self._parts = [_Part(0)]
        self._question = append_user(history, said)

    def withdraw(self) -> None:
        remove(self._history, self._question)

    def keep_attachments(self, piece: str) -> None:
        """Keep what a chat service attached to a piece of text, for the message that holds it."""
        part = self._parts[-1]
        part.attachments = attachments_of(piece) or part.attachments

    def set_heard(self, text: str) -> None:
        """`text` is all that has been heard of the reply."""
        ends = [part.start for part in self._parts[1:]]
        for part, end in zip(self._parts, [*ends, len(text)], strict=True):
            if words := text[part.start : end].strip():
                self._message(part)["content"] = words
            elif message := part.message:  # it was heard less far than was thought
                message["content"] = None
                if "tool_calls" not in message:
                    part.message = None
                    remove(self._history, [message])
                    remove(self.messages, [message])

    def add_tool_calls(self, calls: Sequence[ToolCall], offset: int) -> list[Message]:
        """Enter calls made at this offset of the text. Returns their results, to be filled in."""
        self._message(self._parts[-1])["tool_calls"] = [call.as_json() for call in calls]
        self._parts.append(_Part(offset))
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "Still running."} for call in calls
        ]
        self._history += results
        self.messages += results
        return results

    def _message(self, part: _Part) -> Message:
        if part.message is None:
            part.message = AttachedDict(role="assistant", content=None)
            self._history.append(part.message)
            self.messages.append(part.message)
        return attach(part.message, part.attachments)


@dataclass(frozen=True)
class Spoken:
    """What is kept of a reply that is over, in case the client says where it really stopped."""

    history: ReplyHistory
    text: str
    middles: Sequence[tuple[float, int]]
    """For each word, when half of it has played and where it ends in the text."""

    def cut(self, seconds: float) -> str:
        """Leave in the history what this much of its audio holds, and return that."""
        heard = self.text[: max((end for at, end in self.middles if at <= seconds), default=0)]
        self.history.set_heard(heard)
        return heard.strip()
