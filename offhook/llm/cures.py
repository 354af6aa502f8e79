"""What to change in a request that a chat service has refused.

Services share no error codes, so the cause is read from their words. Where the words say nothing
that is known, a few guesses follow. `tests/llm/test_cures.py` holds the wordings.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from offhook.core.chat import Message
from offhook.core.validation import read_json
from offhook.engines.service import Refused
from offhook.llm.dialect import Dialect, Quirk
from offhook.llm.request import MIN_ROOM, fingerprints, sizes

_OF_THE_ACCOUNT = re.compile(
    r"(api|bad|wrong)[ _-]?key|credit balance|billing|insufficient_quota|api usage limit"
    r"|model_not_found|invalid[ _]model"
    r"|(provide|missing) (a )?model|model\W+\S*\W*(does not exist|not (found|exist)|is required)"
    r"|not a valid model|location is not supported"
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|exceed\w* (the )?context|too many (input )?tokens"
    r"|(prompt|input|message|conversation)s? (is |are )?too (long|large)|request[ _]too[ _]large"
    r"|maximum (number of tokens|prompt length|model length)|tokens exceed|token limit"
    r"|reduce the length|too large for model|max_new_tokens|range of input length"
)
_FILTERED = re.compile(
    r"content[ _-]?(filter|policy|management)|responsibleai|moderation|flagged|usage polic"
    r"|prohibited_content|safety|blocklist|recitation|content exists risk|data_?inspection"
    r"|inappropriate|sensitive|\b(refusal|spii)\b"
)
_NOT = r"(not support|unsupported|not enabled|not allowed|unknown|unrecognized|not permitted)"
_ROLES = r"roles must alternate|only user and assistant roles"  # no tool role, or no system role
_QUIRKS = [
    (r"missing\W+(a )?\W?thought_signature", Quirk.NEEDS_SIGNATURE),
    (
        r"reasoning_content\W.{0,40}(passed back|missing)|missing\W+reasoning_c",
        Quirk.NEEDS_REASONING,
    ),
    (r"non-empty for object", Quirk.NO_EMPTY_SCHEMA),
    (r"must define \W?tools|toolconfig\W.*must be|without \W?tools\b", Quirk.CALLS_NEED_TOOLS),
    (_ROLES, Quirk.TOOLS_IN_PROMPT),
    (
        rf"{_ROLES}|(system|developer)\W+(role|message|instruction|prompt)s?\W.{{0,20}}{_NOT}"
        rf"|{_NOT}\W+(role\W+)?system\b",
        Quirk.NO_SYSTEM_ROLE,
    ),
    (
        r"not support (tools|tool[ _](use|call)|function[ _]call)|support tool use"
        rf"|\b(tools|tool[ _](use|calling)|function[ _]calling)\W+(is |are )?{_NOT}"
        r"|enable-auto-tool-choice|requires --jinja|(argument supplied|parameter)\W+tools\W(?!\d)",
        Quirk.TOOLS_IN_PROMPT,
    ),
    (r"tool.call.ids?\b.*\b9\b|content or tool_calls|single tool.call", Quirk.SIMPLE_CALLS),
]
_COULD_NOT_READ = re.compile(r"template|jinja|while executing|pars(e|ing)|utf-8|token(iz|is)")
_OF_THE_TOOLS = re.compile(r"\btools\W+(\d|array too long)|schema|function_declarations")
_BAD_FIELD = re.compile(rf"{_NOT}|extra|unexpected|invalid|not available|verified|must|cannot")
_STANDARD = {"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"}


def cures(
    refusal: Refused,
    dialect: Dialect,
    body: dict[str, Any],
    messages: Sequence[Message],
    tools: Sequence[dict[str, Any]],
) -> Iterator[Dialect]:
    """Dialects that may get past what `refusal` says of `body`, the likeliest first."""
    words, status = _words(refusal.body), refusal.status
    if status in (401, 402) or (status == 429 and "too large" not in words):
        return
    if status == 413 or _TOO_LONG.search(words):
        yield from shorter(dialect, messages, tools)
    if _OF_THE_ACCOUNT.search(words):
        return
    if _FILTERED.search(words):
        yield from withholding(dialect, messages)
    for pattern, quirk in _QUIRKS:
        if re.search(pattern, words):
            yield _with(dialect, quirk)
    if status < 500 and _BAD_FIELD.search(words):
        yield from _without_named_fields(words, dialect, body)


def guesses(
    refusal: Refused, dialect: Dialect, body: dict[str, Any], messages: Sequence[Message]
) -> Iterator[Dialect]:
    """For a refusal that no cure fits: a plainer request, then one without a poisoned message."""
    words = _words(refusal.body)
    of_the_request = refusal.status in (400, 422) or _COULD_NOT_READ.search(words)
    if of_the_request and not _OF_THE_ACCOUNT.search(words):
        if "tools" in body and _OF_THE_TOOLS.search(words):  # too many, too long, or too odd
            yield _with(dialect, Quirk.TOOLS_IN_PROMPT)
        plain = replace(_set(dialect, stream_options=None), unsent=dialect.unsent | _attached(body))
        yield plain
        yield _with(dialect, Quirk.CALLS_AS_TEXT)
        yield _with(plain, Quirk.NO_SYSTEM_ROLE | Quirk.CALLS_AS_TEXT)
        if not _TOO_LONG.search(words):
            yield from withholding(dialect, messages)


def is_general(refusal: Refused, body: dict[str, Any]) -> bool:
    """False if it may be about one call: its length, signatures or tools, or words it quotes."""
    words = _words(refusal.body)
    sent = json.dumps([body["messages"], body.get("tools")], ensure_ascii=False).lower()
    found = [each[0] for pattern, _ in _QUIRKS if (each := re.search(pattern, words))]
    if not found:
        particular = (_TOO_LONG, _FILTERED, _OF_THE_TOOLS, "signature|output limit")
        return not any(re.search(pattern, words) for pattern in particular)
    return not any(phrase in sent for phrase in found)


def shorter(
    dialect: Dialect, messages: Sequence[Message], tools: Sequence[dict[str, Any]]
) -> Iterator[Dialect]:
    fixed, room = sizes(messages, tools)
    if dialect.budget is not None:
        room = min(room, dialect.budget - fixed)
    while room > MIN_ROOM:
        room //= 2
        yield replace(dialect, budget=fixed + room)


def withholding(dialect: Dialect, messages: Sequence[Message]) -> Iterator[Dialect]:
    """Without the newest message, the exchange before it, all before it, or any of them."""
    roles, prints = [message.get("role") for message in messages], fingerprints(messages)
    newest = max((n + 1 for n, role in enumerate(roles) if role == "assistant"), default=0)
    exchange = max((n for n, role in enumerate(roles[:newest]) if role == "user"), default=0)
    for suspects in (prints[newest:], prints[exchange:newest], prints[:newest], prints):
        yield replace(dialect, withheld=dialect.withheld.union(suspects))


def _without_named_fields(words: str, dialect: Dialect, body: dict[str, Any]) -> Iterator[Dialect]:
    named = set(re.findall(r"\w+", words.replace("include_usage", "stream_options")))
    if {"messages", "role", "content", "stream"} <= named:  # it quotes the whole request
        return
    if "max_tokens" in body and {"max_tokens", "max_completion_tokens"} <= named:
        yield _set(dialect, max_tokens=None, max_completion_tokens=body["max_tokens"])
    if "max_completion_tokens" in named and "max_completion_tokens" in body:
        yield _set(dialect, max_completion_tokens=None, max_tokens=body["max_completion_tokens"])
    if re.search(r"reasoning_effort to \W*none", words):
        yield _set(dialect, reasoning_effort="none")
    if attached := _attached(body) if "signature" in words else _attached(body) & named:
        yield replace(dialect, unsent=dialect.unsent | attached)
    for name in sorted(body.keys() - {"messages", "model", "tools"}, key=len, reverse=True):
        if name.lower() in named:
            yield _set(dialect, **{name: None})


def _attached(body: dict[str, Any]) -> set[str]:
    calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
    return {name for each in (*body["messages"], *calls) for name in each} - _STANDARD


def _with(dialect: Dialect, quirk: Quirk) -> Dialect:
    return replace(dialect, quirks=dialect.quirks | quirk)


def _set(dialect: Dialect, /, **fields: Any) -> Dialect:
    return replace(dialect, fields={**dialect.fields, **fields})


def _words(body: str) -> str:
    """An error's text, less any part of the request that it echoes, which a caller may word."""

    def without_echo(entries: dict[str, Any]) -> list[Any]:
        return [
            value for key, value in entries.items() if key not in ("input", "failed_generation")
        ]

    with suppress(ValueError, RecursionError):
        body = str(read_json(body, lenient=True, object_hook=without_echo))
    return body[:4000].lower()
