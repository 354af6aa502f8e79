"""Keeping reasoning and tool-call syntax out of speech, when a model writes them as its text.

A server with no parser for its model passes these on as content. Text is held back only while it
may be the start of such markup, and then until the markup ends.

It knows the calls of Hermes, Qwen, Mistral, Llama, DeepSeek, Gemma, GLM, Kimi, gpt-oss and ReAct,
and those in bare JSON or Python.
"""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from offhook.core.chat import ToolCall
from offhook.core.errors import BackendError
from offhook.llm.written_calls import written_calls

_MAX_HELD = 2**20  # characters
_SLICE = 1024
_LOOK_AHEAD = 96
_NEVER = "\ud800"  # the closer of markup that runs to the end of the reply

_START = re.compile(r"[<\[{`]|(?<![A-Za-z0-9_])[A-Za-z_]")
_TAG = re.compile(r"<(/?[A-Za-z|｜][^\s<>=@/]{0,60})([\s>=]?)|</?$")
_THOUGHT = re.compile(r"(seed:)?think(ing)?|thought|reasoning|tool_(response|result)|\|channel")
_CALL = re.compile(r"tool|function|invoke|python_tag|_action", re.IGNORECASE)
_LIKE_A_CALL = re.compile(
    r"""^```(tool|function)|.*["'](tool_calls?|function_call)["']\s*:|^[\w.\[]+\(\s*\w+\s*="""
    r"""|(?=.*["']name["']\s*:).*["'](arguments|parameters)["']\s*:""",
    re.DOTALL,
)
_CUT_SHORT = re.compile(r"</?([|｜]|\w\w)|\[T[A-Z]")  # held back when the reply ended
_NUMBERED = re.compile(r"\w+\([\d\s.,-]+\)")  # "your order(123)" is prose
_LINE_OPENERS = ("to=functions.", "commentary to=", "assistantcommentary to=", "tool_code\n")
_WORD_OPENERS = ("functools[", "default_api.", "print(default_api.")

Kind = Literal["hidden", "call", "unsure", "header"]


@dataclass
class _Span:
    """Markup that has begun. With no `closer`, it ends where its first bracket closes."""

    kind: Kind
    closer: str | None = None
    scanned: int = 0
    _depth: int = 0
    _quote: str = ""
    _escaped: bool = False

    def end(self, text: str) -> int | None:
        start = self.scanned
        if self.closer is not None:
            self.scanned = max(start, len(text) - len(self.closer))
            found = text.find(self.closer, start)
            return None if found < 0 else found + len(self.closer)
        self.scanned = len(text)
        for n, character in enumerate(text[start:], start):
            if self._quote:
                self._quote = "" if character == self._quote and not self._escaped else self._quote
                self._escaped = character == "\\" and not self._escaped
            elif character in "\"'":
                self._quote = character
            elif character in "([{":
                self._depth += 1
            elif character in ")]}":
                self._depth -= 1
                if self._depth <= 0:
                    return n + 1
        return None


class MarkupFilter:
    """`feed` it a reply in pieces of any size, then `finish`. Both return what is to be said."""

    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        self.calls: list[ToolCall] = []
        functions = [tool.get("function") or {} for tool in tools]
        self._tools = {
            str(each.get("name")): _properties(each.get("parameters")) for each in functions
        }
        self._held = ""
        self._before = "\n"
        self._span: _Span | None = None
        self._after_call = False
        unsure = ['{"', "{'", '[{"', "[{'", *(f"[{name}(" for name in self._tools)]
        self._brackets: dict[str, tuple[Kind, str | None]] = {
            "[TOOL_CALLS]": ("call", _NEVER),
            "[TOOL_REQUEST]": ("call", "[END_TOOL_REQUEST]"),
            "[THINK]": ("hidden", "[/THINK]"),
            **dict.fromkeys(unsure, ("unsure", None)),
        }
        self._words: dict[str, tuple[Kind, str | None]] = {}
        for name in self._tools:
            self._words |= {f"{name}(": ("unsure", None), f"{name}[ARGS]": ("call", _NEVER)}
            for opener in (f"{name}{{", f"functions.{name}", f"print({name}(", f"call:{name}{{"):
                self._words[opener] = ("call", None)
        self._words |= dict.fromkeys(_WORD_OPENERS if tools else (), ("call", None))
        self._lines = dict(self._words)
        self._lines |= dict.fromkeys(_LINE_OPENERS if tools else (), ("call", None))
        self._lines |= {f"Action: {name}\nAction Input": ("call", None) for name in self._tools}
        self._initials = {opener[0] for opener in self._lines}

    def feed(self, text: str) -> str:
        said = ""
        for start in range(0, len(text), _SLICE):
            self._held += text[start : start + _SLICE]
            if len(self._held) > _MAX_HELD:
                raise BackendError(f"the chat model wrote over {_MAX_HELD} characters of markup")
            said += self._advance(last=False)
        return said

    def finish(self) -> str:
        if self._span is None and _CUT_SHORT.match(self._held):
            self._held = ""
        return self._advance(last=True)

    def _advance(self, last: bool) -> str:
        said = ""
        while self._held:
            if self._span is None:
                if self._after_call:  # Llama puts these between calls
                    self._held = self._held.lstrip(",;")
                    self._after_call = not self._held
                at, self._span = self._next_span(last)
                said += self._take(at)
                if self._span is None:
                    break
            end = self._span.end(self._held)
            if end is None and not last:
                break
            said += self._close(self._span, end or len(self._held))
        return said

    def _take(self, count: int) -> str:
        taken, self._held = self._held[:count], self._held[count:]
        self._before = taken[-1:] or self._before
        return taken

    def _next_span(self, last: bool) -> tuple[int, _Span | None]:
        """Where markup begins. With no span, that is where it may begin, or the text's end."""
        for found in _START.finditer(self._before + self._held, 1):
            at = found.start() - 1
            span = self._opened(self._held[at : at + _LOOK_AHEAD], found.string[at])
            if isinstance(span, _Span):
                return at, span
            if span and not last and at + _LOOK_AHEAD > len(self._held):
                return at, None
        return len(self._held), None

    def _opened(self, ahead: str, before: str) -> _Span | bool:
        """The span that begins here, or else whether more text might yet begin one."""
        if ahead[0] == "<":
            return self._tag(ahead)
        if ahead[0] == "`":
            return _Span("unsure", "```", 3) if ahead.startswith("```") else "```".startswith(ahead)
        if ahead[0] in "[{":
            ahead, openers = "".join(ahead.split()), self._brackets
        elif ahead[0] in self._initials:
            openers = self._lines if before == "\n" else self._words
        else:
            return False
        for opener, (kind, closer) in openers.items():
            if ahead.startswith(opener):
                return _Span(kind, closer)
        return any(opener.startswith(ahead) for opener in openers)

    def _tag(self, ahead: str) -> _Span | bool:
        if not (tag := _TAG.match(ahead)):
            return False
        if not tag[2]:
            return tag.end() == len(ahead)
        name = tag[1].removeprefix("/")
        special = name[0] in "|｜" or name in ("start_of_turn", "end_of_turn", "eos")
        is_thought, is_call = _THOUGHT.fullmatch(name), _CALL.search(name) or name in self._tools
        if name in ("|start|", "|channel|"):  # gpt-oss's harmony format
            return _Span("header", "<|message|>")
        if not (is_thought or is_call or special):
            return False
        if tag[1] != name or re.search(r"(?i)(^|[|_▁])end", name) or not (is_thought or is_call):
            return _Span("hidden", ">")
        if re.search(r"(?i)begin|start", name):
            closer = re.sub("begin|start", "end", name).replace("START", "END") + ">"
        elif name[-1] in "|｜":
            closer = _NEVER
        else:
            closer = f"<{name[1:]}|>" if name[0] == "|" else f"</{name}>"
        return _Span("hidden" if is_thought else "call", closer)

    def _close(self, span: _Span, end: int) -> str:
        self._span = None
        if span.kind == "header":
            header = self._held[:end]
            if "to=" in header or "analysis" in header:
                self._span = _Span("call") if "to=" in header else _Span("hidden", "<|end|>")
                return ""
        markup = self._take(end)
        may_call = span.kind in ("call", "unsure") and not _NUMBERED.fullmatch(markup)
        calls = written_calls(markup, self._tools) if may_call else []
        if span.kind == "unsure" and not (calls or self._is_like_a_call(markup)):
            return markup
        self._before, self._after_call = "\n", span.kind != "header"
        for name, arguments in calls if self._tools else ():
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            self.calls.append(ToolCall(new_call_id(), name, text))
        return ""

    def _is_like_a_call(self, markup: str) -> bool:
        """For what did not parse, since it was cut short or is malformed."""
        named = re.findall(r"""["']name["']\s*:\s*["']([\w-]*)(["']?)""", markup[:200])
        known = any(name in self._tools or not closed for name, closed in named)
        return known or "<tool_call" in markup or bool(_LIKE_A_CALL.match(markup[:2000]))


def new_call_id() -> str:
    return uuid.uuid4().hex[:9]


def _properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}
