"""One reply's entries in the call's history, which only ever grow by what is heard."""

from collections.abc import Sequence
from dataclasses import dataclass

from offhook.core.chat import Message, ToolCall

MAX_MESSAGES = 2000


@dataclass
class _Part:
    """The text between two rounds of tools."""

    start: int
    message: Message | None = None


class Record:
    def __init__(self, history: list[Message], said: str | None) -> None:
        self._history = history
        self._parts = [_Part(0)]
        self._question = None if said is None else {"role": "user", "content": said}
        if len(history) >= MAX_MESSAGES:
            del history[: MAX_MESSAGES // 10]
            while history and history[0].get("role") == "tool":
                del history[0]
        if self._question:
            history.append(self._question)

    def withdraw(self) -> None:
        self._history[:] = [message for message in self._history if message is not self._question]

    def heard(self, text: str) -> None:
        """`text` is all that has been heard of the reply."""
        ends = [part.start for part in self._parts[1:]]
        for part, end in zip(self._parts, [*ends, len(text)], strict=True):
            if words := text[part.start : end].strip():
                self._message(part)["content"] = words

    def tools(self, calls: Sequence[ToolCall], offset: int) -> list[Message]:
        """Enter calls made at this offset of the text. Returns their results, to be filled in."""
        self._message(self._parts[-1])["tool_calls"] = [call.as_json() for call in calls]
        self._parts.append(_Part(offset))
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "Still running."} for call in calls
        ]
        self._history += results
        return results

    def _message(self, part: _Part) -> Message:
        if part.message is None:
            part.message = {"role": "assistant", "content": None}
            self._history.append(part.message)
        return part.message
