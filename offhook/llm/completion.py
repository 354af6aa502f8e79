"""One reply of a chat service, put together from its chunks."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from offhook.core.chat import Attachments, Text, Tokens, ToolCall, attach
from offhook.core.validation import read_json
from offhook.llm.markup import MarkupFilter, new_call_id

_OF_A_MESSAGE = {"role", "content", "refusal", "tool_calls", "function_call", "annotations"}
_OF_A_MESSAGE |= {"audio", "index", "token_id", "channel"}
_OF_A_CALL = {"index", "id", "type", "function"}
_PROSE = re.compile(r"reasoning(_content|_text)?|thinking|text|summary")


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: str = ""
    attached: dict[str, Any] = field(default_factory=dict)


class Completion:
    def __init__(self, service: str, tools: Sequence[dict[str, Any]]) -> None:
        self.finish_reason: str | None = None
        self.usage: Tokens | None = None
        self.spoken = False
        self.answered = 0  # chunks that added to the answer
        self.reasoned = 0  # chunks that held reasoning, or other text that is not spoken
        self._attachments = Attachments(service)
        self._markup = MarkupFilter(tools)
        self._calls: list[_Call] = []
        self._indexed: dict[Any, _Call] = {}

    def add(self, chunk: dict[str, Any]) -> str:
        """Take a chunk, or a whole completion, and return the text in it to be spoken."""
        self.count(chunk)
        choice = (chunk.get("choices") or [None])[0] or {}
        if choice.get("index"):  # another of several answers
            return ""
        whole = not choice.get("delta") and choice.get("message")
        delta = whole or choice.get("delta") or {}
        reason = choice.get("finish_reason") or ("stop" if whole else None)
        self.finish_reason = reason and str(reason).lower()
        _accumulate(self._attachments.message, delta, _OF_A_MESSAGE)
        for fragment in delta.get("tool_calls") or [{"function": delta.get("function_call")}]:
            self._add_call(fragment)
        content = delta.get("content") or delta.get("refusal") or ""
        reasoning = any(delta.get(f"reasoning{kind}") for kind in ("", "_content", "_details"))
        if isinstance(content, list):
            reasoning |= any(part.get("thinking") for part in content)
            content = "".join(part.get("text") or "" for part in content)
        text = self._say(self._markup.feed(content))
        if text.strip():
            self.answered += 1
        elif reasoning or content.strip():
            self.reasoned += 1
        return text

    def finish(self) -> str:
        """The text that was held back in case it began some markup."""
        return self._say(self._markup.finish())

    def count(self, chunk: dict[str, Any]) -> None:
        match chunk.get("usage"):
            case {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}:
                if 0 <= min(prompt, completion) <= max(prompt, completion) < 2**53:
                    self.usage = Tokens(prompt, completion) if prompt or completion else None

    def calls(self) -> list[ToolCall]:
        """In a reply that was cut short, only those whose arguments are whole."""
        attachments = self._attachments
        cut = not self.finish_reason or re.search("length|token|context|filter", self.finish_reason)
        calls = [
            ToolCall(
                call.id or new_call_id(),
                call.name,
                call.arguments or "{}",
                replace(attachments, call=call.attached),
            )
            for call in self._calls
            if not cut or _is_json(call.arguments)
        ]
        return calls or [replace(call, attachments=attachments) for call in self._markup.calls]

    def _say(self, text: str) -> str:
        text = text if self.spoken else text.lstrip()
        self.spoken |= bool(text)
        return attach(Text(text), self._attachments)

    def _add_call(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, arguments = str(function.get("name") or ""), function.get("arguments") or ""
        call = self._indexed.get(index)
        if call_id or name or arguments:
            if call and name and call.name:  # whole calls may all have one index, or none
                known = call_id and call.id
                if call_id != call.id if known else _is_json(call.arguments):
                    call = None
            if call is None:
                call = self._indexed[index] = _Call()
                self._calls.append(call)
            call.id = call.id or call_id
            call.name = call.name or name
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
            self.answered += 1
        if call:
            _accumulate(call.attached, fragment, _OF_A_CALL)


def _accumulate(whole: dict[str, Any], piece: dict[str, Any], skipped: Any = ()) -> None:
    """Add a chunk's fields to those so far, as they would have stood in an unstreamed reply."""
    for name, value in piece.items():
        if name in skipped or value is None:
            continue
        match whole.get(name), value:
            case str(before), str() if before != value or _PROSE.fullmatch(name):
                whole[name] = before + value
            case dict(before), dict():
                _accumulate(before, value)
            case list(before), list():
                for entry in value:
                    if before and _continues(before[-1], entry):
                        _accumulate(before[-1], entry)
                    else:
                        before.append(entry)
            case _:
                whole[name] = value


def _continues(last: Any, entry: Any) -> bool:
    """OpenRouter streams each block of reasoning as many entries with one index."""
    if not (isinstance(last, dict) and isinstance(entry, dict) and "index" in entry):
        return False
    return "data" not in entry and all(last.get(key) == entry.get(key) for key in ("index", "type"))


def _is_json(text: str) -> bool:
    try:
        read_json(text, lenient=True)
    except ValueError:
        return False
    return True
