"""The body of a chat request, from any history. It is one pure function, `build_request`.

By default the body follows the rules of all the strict services at once:

- There is at most one system message, and it comes first.
- The user speaks first and last (or a tool is last), and the two sides alternate.
- No message is empty, and none has a field that its service did not attach.
- Each tool call has a plain name, an id of its own, JSON arguments and one result straight
  after it. The assistant speaks between a result and the user's next message.

Where services contradict each other, a `Dialect` says which way to go.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from offhook.core.chat import Attachments, Message, RequiredTool, attachments_of
from offhook.core.validation import read_json
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.schemas import portable

CALL_BEGINS = "(The call begins.)"
GO_ON = "(Go on.)"
ANSWER_NOW = "(Answer the caller now.)"
SAID_NOTHING = "..."
NO_RESULT = "(No result.)"
WITHHELD = "(Withheld, because the chat service refused it. You cannot help with it.)"
HOW_TO_CALL = (
    'To use a tool, write <tool_call>{"name": "NAME", "arguments": {...}}</tool_call> and stop. '
    "Its result will follow. The tools are:"
)
MIN_ROOM = 400  # bytes of conversation that are sent however small the context is
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral's rule, which suits every other service


@dataclass(frozen=True)
class _Call:
    id: str
    name: str
    arguments: str
    result: str
    attachments: Attachments | None


@dataclass
class _Turn:
    role: str
    text: str
    calls: list[_Call] = field(default_factory=list)
    attachments: Attachments | None = None
    media: list[Any] = field(default_factory=list)
    """The parts of a user's message that are not text."""

    @property
    def size(self) -> int:
        return _size(self.text) + sum(_size(c.name + c.arguments + c.result) for c in self.calls)


def build_request(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]], dialect: Dialect
) -> dict[str, Any]:
    quirks = dialect.quirks
    system, turns = _read(messages, dialect)
    if dialect.budget is not None:
        turns = _fit(turns, max(MIN_ROOM, dialect.budget - sizes(messages, tools)[0]))
    offered = [portable(tool, Quirk.NO_EMPTY_SCHEMA in quirks) for tool in tools]
    lacks_tools = Quirk.CALLS_NEED_TOOLS in quirks and not offered
    if lacks_tools or quirks & (Quirk.CALLS_AS_TEXT | Quirk.TOOLS_IN_PROMPT):
        turns = [each for turn in turns for each in _as_text(turn, bool(offered))]
    if offered and Quirk.TOOLS_IN_PROMPT in quirks:
        described = [json.dumps(tool.get("function"), ensure_ascii=False) for tool in offered]
        system, offered = _join(system, "\n".join([HOW_TO_CALL, *described])), []
    turns = _alternate([*turns, _Turn("user", ANSWER_NOW)] if dialect.insist else turns)
    if Quirk.NO_SYSTEM_ROLE in quirks:
        system, turns[0].text = "", _join(system, turns[0].text)

    written = [{"role": "system", "content": system}] if system else []
    body = {
        "messages": [*written, *_write(turns, dialect)],
        "tools": offered or None,
        "tool_choice": "required" if any(isinstance(t, RequiredTool) for t in tools) else None,
        "stream": True,
        "stream_options": {"include_usage": True},
        **dialect.fields,
    }
    if not body["tools"]:
        body["tool_choice"] = body["parallel_tool_calls"] = None
    if not body["stream"]:
        body["stream_options"] = None
    return {name: value for name, value in body.items() if value is not None}


def sizes(messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> tuple[int, int]:
    """What counts against a budget: the instructions with the tools, and the conversation."""
    system, turns = _read(messages, Dialect())
    return _size(system) + len(json.dumps(list(tools))), sum(turn.size for turn in turns)


def fingerprints(messages: Sequence[Message]) -> list[str]:
    """Each covers a message and what it answers, so that one "Yes" is not taken for another."""
    texts = [_text(message) for message in messages]
    answered = [
        m.get("tool_call_id") or text for m, text in zip(messages, ["", *texts], strict=False)
    ]
    return [_digest(f"{before}\0{text}") for before, text in zip(answered, texts, strict=True)]


def _read(messages: Sequence[Message], dialect: Dialect) -> tuple[str, list[_Turn]]:
    """The instructions, and the turns, with each tool's result beside its call."""
    prints = fingerprints(messages) if dialect.withheld else []
    withheld = {n for n, each in enumerate(prints) if each in dialect.withheld}
    system, turns = "", list[_Turn]()
    unanswered: list[tuple[_Turn, int]] = []
    for n, message in enumerate(messages):
        role, text = message.get("role"), _text(message)
        if role in ("system", "developer"):
            system = _join(system, text)
        elif role == "tool":
            for waiting in unanswered:
                turn, index = waiting
                if turn.calls[index].id == str(message.get("tool_call_id")):
                    result = WITHHELD if n in withheld else text or NO_RESULT
                    turn.calls[index] = replace(turn.calls[index], result=result)
                    unanswered = [each for each in unanswered if each is not waiting]
                    break
        elif role == "assistant":
            turn = _assistant(message, dialect.service)
            if n in withheld:
                calls = [replace(call, arguments="{}", attachments=None) for call in turn.calls]
                turn = _Turn("assistant", SAID_NOTHING, calls)
            if turn.calls and turns and _same_reply(turns[-1], turn):
                turns[-1].calls += turn.calls  # the Realtime API keeps parallel calls apart
            elif turn.text or turn.calls:
                turns.append(turn)
            if turn.calls:
                count = len(turns[-1].calls)
                unanswered[:0] = [(turns[-1], i) for i in range(count - len(turn.calls), count)]
        elif n in withheld:
            turns.append(_Turn("user", WITHHELD))
        elif (media := _media(message)) or text:
            turns.append(_Turn("user", text, media=media))
    return system, turns


def _assistant(message: Message, service: str) -> _Turn:
    def own(item: object) -> Attachments | None:
        attachments = attachments_of(item)
        return attachments if attachments and attachments.service == service else None

    calls = []
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(function.get("name") or "unnamed"))[:64]
        arguments = _json_object(function.get("arguments"))
        calls.append(_Call(str(call.get("id")), name, arguments, NO_RESULT, own(call)))
    attachments = (calls[0].attachments if calls else None) or own(message)
    return _Turn("assistant", _text(message), calls, attachments)


def _same_reply(first: _Turn, second: _Turn) -> bool:
    one, other = first.attachments, second.attachments
    return bool(first.calls and one and other and one.message is other.message)


def _fit(turns: list[_Turn], room: int) -> list[_Turn]:
    """Old turns go in large steps, since each step costs the service its cached prefix."""
    if sum(turn.size for turn in turns) <= room:
        return turns
    longest = room * 2 // 3
    for turn in turns:
        turn.text = _clip(turn.text, longest)
        turn.calls = [replace(call, result=_clip(call.result, longest)) for call in turn.calls]
    *offsets, total = itertools.accumulate((turn.size for turn in turns), initial=0)
    if total <= room:
        return turns
    step = room // 3
    cut = -((room - total) // step) * step
    starts = [n for n, turn in enumerate(turns) if turn.role == "user"] or [len(turns) - 1]
    return turns[next((n for n in starts if offsets[n] >= cut), starts[-1]) :]


def _clip(text: str, size: int) -> str:
    data = text.encode()
    if len(data) <= size:
        return text
    return (data[: size // 2] + b" [...] " + data[-size // 2 :]).decode(errors="ignore")


def _as_text(turn: _Turn, may_call: bool) -> list[_Turn]:
    """A model with no tools is shown only the results, lest it copy the calls."""
    if not turn.calls:
        return [turn]
    asked = "".join(
        f'<tool_call>{{"name": "{call.name}", "arguments": {call.arguments}}}</tool_call>'
        for call in (turn.calls if may_call else ())
    )
    results = [
        f"(The tool {c.name}, given {c.arguments}, returned: {c.result})" for c in turn.calls
    ]
    said = replace(turn, text=_join(turn.text, asked), calls=[])
    return [*([said] if said.text else []), _Turn("user", "\n".join(results))]


def _alternate(turns: list[_Turn]) -> list[_Turn]:
    ordered = [] if turns and turns[0].role == "user" else [_Turn("user", CALL_BEGINS)]
    for turn in turns:
        last = ordered[-1] if ordered else None
        if last and last.calls and turn.role == "user":
            ordered.append(_Turn("assistant", SAID_NOTHING))
        elif last and not last.calls and last.role == turn.role:
            ordered.pop()
            turn.text, turn.media = _join(last.text, turn.text, " "), last.media + turn.media
            turn.attachments = turn.attachments or last.attachments
        ordered.append(turn)
    if ordered[-1].role == "assistant" and not ordered[-1].calls:
        ordered.append(_Turn("user", GO_ON))
    return ordered


def _write(turns: list[_Turn], dialect: Dialect) -> list[Message]:
    def sent(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in dialect.unsent}

    simple = Quirk.SIMPLE_CALLS in dialect.quirks
    messages: list[Message] = []
    ids: set[str] = set()
    for turn in turns:
        if turn.role == "user":
            parts = [{"type": "text", "text": turn.text}] if turn.text else []
            messages.append(
                {"role": "user", "content": parts + turn.media if turn.media else turn.text}
            )
            continue
        attached = sent(turn.attachments.message) if turn.attachments else {}
        if Quirk.NEEDS_REASONING in dialect.quirks and not attached.get("reasoning_content"):
            attached["reasoning_content"] = " "
        if not turn.calls:
            messages.append({"role": "assistant", "content": turn.text, **attached})
            continue
        if simple and turn.text:
            messages.append({"role": "assistant", "content": turn.text, **attached})
            messages.append({"role": "user", "content": GO_ON})
        for group in [[call] for call in turn.calls] if simple else [turn.calls]:
            asked, results = list[Message](), []
            for call in group:
                ids.add(id := _id(call, ids, simple))
                function = {"name": call.name, "arguments": call.arguments}
                asked.append({"id": id, "type": "function", "function": function})
                asked[-1] |= sent(call.attachments.call) if call.attachments else {}
                results.append({"role": "tool", "tool_call_id": id, "content": call.result})
            if Quirk.NEEDS_SIGNATURE in dialect.quirks:
                asked[0].setdefault("extra_content", _UNSIGNED)
            text = None if simple else turn.text or None
            messages += [{"role": "assistant", "content": text, "tool_calls": asked, **attached}]
            messages += results
    return messages


def _id(call: _Call, taken: set[str], short: bool) -> str:
    """A service gets its own ids back. Those from elsewhere take the form that all accept."""
    id = call.id
    usable = id and ((call.attachments and not short) or _SHORT_ID.fullmatch(id))
    while not usable or id in taken:
        id, usable = _digest(f"{id} {len(taken)}")[:9], True
    return id


def _json_object(arguments: Any) -> str:
    """Services parse the arguments of earlier calls, and refuse a request if they cannot."""
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        parsed = read_json(text)
    except (ValueError, TypeError, RecursionError):
        return "{}"
    return text.removeprefix("\ufeff") if isinstance(parsed, dict) else "{}"


def _text(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = " ".join(part["text"] for part in content if part.get("text"))
    return str(content or "").encode(errors="replace").decode().strip()


def _media(message: Message) -> list[Any]:
    content = message.get("content")
    return [part for part in content if "text" not in part] if isinstance(content, list) else []


def _join(first: str, second: str, between: str = "\n\n") -> str:
    return between.join(filter(None, (first, second)))


def _size(text: str) -> int:
    return len(text.encode())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
