"""Writes a recorded call as a pytest file. All that the record holds goes in through `_literal`."""

import keyword
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.records.exchanges import Answer, Exchange, Exchanges
from offhook.records.format import day_of, parse, read
from offhook.tts.text.boundaries import UNSPACED

_SLOW_MS = 800  # a tool that takes about a second is covered by a filler, but not on every run
_WIDTH = 88
_TAKEN = {"asyncio", "datetime", "script", "caller", "heard", "answered", "play", "tool_call"}
_FILE = '''\
"""A recorded call, played again. The agent and its tools really run.

The script stands in for every chat model, but not for a speech model or a client of your own.
"""

import asyncio
import datetime

{imports}
{helper}

def {name}():
    asyncio.run(play())


async def play():
{body}
'''
_ANSWERED = '''

async def answered(caller):
    """The agent first listens for who has answered. Returns what it then says."""
    while not any(event["type"] in ("word", "hangup") for event in caller.events):
        await caller.wait(0.1)
    return await caller.listen()
'''


class PytestFile(NamedTuple):
    name: str
    text: str
    stopped: str | None
    """Why it leaves out the rest of the call."""


def pytest_file(record: Path, agent: str) -> PytestFile:
    """`agent` is named as for `offhook serve`."""
    header, *events = read(record)
    imported, agent = _import(agent)
    try:
        call = Exchanges(events)
        if not any(each.heard or each.tools for each in call.all):
            why = call.stopped or "the agent said nothing"
            raise OffhookError(f"this call has no reply that a test could check: {why}")
        body = "\n".join(_indented(_body(call, agent, header)))
    except (LookupError, TypeError, ValueError, OverflowError, AttributeError, RecursionError):
        raise OffhookError("this record is damaged, so no test can be made of it") from None
    name = "test_" + re.sub(r"[^A-Za-z0-9]", "_", str(header.get("call")))[:64]
    parts = [_arguments(used) for each in call.all for one in each.answers for used in one.calls]
    imports = [
        *["from offhook import ToolCall"] * any(not isinstance(each, dict) for each in parts),
        "from offhook.testing import Conversation, ScriptedChat"
        + ", tool_call" * any(isinstance(each, dict) for each in parts),
        f"\n{imported}",
    ]
    helper = _ANSWERED * call.outbound
    text = _FILE.format(imports="\n".join(imports), helper=helper, name=name, body=body)
    return PytestFile(f"{name}.py", text, call.stopped)


def _import(target: str) -> tuple[str, str]:
    """The statement that imports the agent, and the name that it has then."""
    place, _, name = target.strip().rpartition(":")
    module = re.split(r"[./\\]", place.removeprefix("./").removesuffix(".py"))
    if not all(word.isidentifier() and not keyword.iskeyword(word) for word in (*module, name)):
        raise OffhookError(
            "name the agent as FILE.py:NAME or MODULE:NAME, in words that Python can import, "
            "such as agent.py:app"
        )
    statement = f"from {'.'.join(module)} import {name}"
    return (f"{statement} as agent", "agent") if name in _TAKEN else (statement, name)


def _body(call: Exchanges, agent: str, header: Event) -> Iterator[str]:
    answers = [_answer(answer) for each in call.all for answer in each.answers]
    yield from _wrapped("script = ScriptedChat(", answers, ")")
    # An older record does not say whether its greeting was the server's or the start hook's.
    guessed = "greeting" not in header
    greeted = call.outbound or call.all[0].replies
    language, day = call.language or header.get("language"), day_of(header)
    options = {
        "only_chat": True,
        "greeting": call.greeting if guessed else greeted and header["greeting"],
        "language": language != "en" and language,
        "outbound": call.outbound,
        "transfer": call.transferred and "answered",
        "metadata": header.get("metadata"),
    }
    given = [f"{name}={_literal(value)}" for name, value in options.items() if value]
    given.append(f"today=datetime.date({day.year}, {day.month}, {day.day})")
    yield from _wrapped("async with Conversation(", [agent, "chat=script", *given], ") as caller:")
    for exchange, following in zip(call.all, [*call.all[1:], None], strict=True):
        spoken_over = following is not None and following.action in ("say", "type", "press")
        yield from _indented(_exchange(exchange, spoken_over, guessed))
    if call.transferred:
        yield '    assert caller.call.end_reason == "transferred"'
    elif call.agent_hung_up:
        yield '    assert caller.call.end_reason == "agent"'
    if call.stopped:
        yield f"    # The rest of the call is left out, because {call.stopped}."
        if call.left_out and call.left_out.action in ("say", "type", "press"):
            yield f"    # await caller.{call.left_out.action}({_literal(call.left_out.given)})"
    tools = [tool for each in call.all for tool in each.tools]
    uses = [f"({_literal(tool['name'])}, {_literal(_arguments(tool))})" for tool in tools]
    start = "assert [(use.name, use.arguments) for use in caller.tool_calls] == ["
    yield from _wrapped(start, uses, "]")
    results = [one for each in call.all for one in each.results if one["outcome"] == "done"]
    if results:
        yield "# Loosen the line of any result that differs from run to run, as ids and times do."
    for result in results:
        yield f"assert caller.tool_calls[{result['use']}].result == {_literal(result['result'])}"


def _exchange(exchange: Exchange, spoken_over: bool, guessed: bool) -> Iterator[str]:
    given, heard, action = _literal(exchange.given), exchange.heard, exchange.action
    turn = {"listen": "caller.listen()", "answer": "answered(caller)"}.get(action)
    if action == "answer" and exchange.given:
        yield f"await caller.speak({given})"
    elif action == "listen" and not exchange.replies:
        return
    slow = any(
        result["ms"] >= _SLOW_MS and result["id"] == tool["id"]
        for result in exchange.results
        for tool in exchange.tools
    )
    if action == "say" and spoken_over and not slow and (words := _cut_after(exchange)):
        yield f"await caller.speak({given})"
        turn = f"caller.listen(words={words})"
    if action == "listen" and exchange.cut and not guessed:
        # It is heard up to its last word, so that it is checked however early it was cut.
        heard = exchange.written
        if spoken_over and not re.search(f"[{UNSPACED}]", heard):  # `listen` counts by spaces
            turn = f"caller.listen(words={len(heard.split())})"
    turn = turn or f"caller.{action}({given})"

    if slow:
        texts = [answer.text.strip() for answer in exchange.answers]
        checks = [f"{_literal(text)} in heard" for text in texts if text and text in heard]
    elif exchange.cut:
        checks = [f"heard.startswith({_literal(heard)})"] if heard else []
    elif action == "listen" and guessed:  # a hook may say what is taken here for the greeting
        checks = [f"heard.endswith({_literal(heard)})"]
    else:
        checks = [f"heard == {_literal(heard)}"]
    yield f"{'heard = ' * bool(checks)}await {turn}"
    yield from (f"assert {check}" for check in checks)
    for result in exchange.results:
        if result["outcome"] == "done" and not result["result"].startswith("Error: "):
            yield f"caller.assert_called({_literal(result['name'])})"


def _cut_after(exchange: Exchange) -> int:
    """The words after which the caller cut in, or 0 if cutting in there would race a tool."""
    if not exchange.cut or (exchange.tools and not exchange.answers):
        return 0
    words = len(exchange.heard.split())
    before = sum(len(answer.text.split()) for answer in exchange.answers[:-1])
    last = exchange.answers[-1] if exchange.answers else None
    return words if not last or (last.text and not last.calls and words > before) else 0


def _answer(answer: Answer) -> str:
    parts = [_literal(answer.text)] if answer.text or not answer.calls else []
    parts += map(_tool_call, answer.calls)
    return parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]"


def _tool_call(call: Event) -> str:
    name, arguments = _literal(call["name"]), _arguments(call)
    if not isinstance(arguments, dict):
        return f'ToolCall("", {name}, {_literal(call["arguments"])})'
    if any(
        keyword.iskeyword(key) or not re.fullmatch(r"[A-Za-z]\w*", key, re.A) for key in arguments
    ):
        return f"tool_call({name}, **{_literal(arguments)})"
    given = (f"{key}={_literal(value)}" for key, value in arguments.items())
    return f"tool_call({', '.join([name, *given])})"


def _arguments(call: Event) -> Any:
    """As `Conversation.tool_calls` gives them: the model's own text, if that is not JSON."""
    with suppress(ValueError):
        return parse(call["arguments"] or "{}")
    return call["arguments"]


def _literal(value: Any) -> str:
    """Python for a value of JSON, on one line."""
    match value:
        case str() if '"' not in value:
            return f'"{repr(value)[1:-1]}"'
        case dict():
            return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case float() if math.isinf(value):
            return f'float("{value}")'
    return repr(value)


def _wrapped(start: str, items: list[str], end: str) -> list[str]:
    line = start + ", ".join(items) + end
    return [line] if len(line) <= _WIDTH else [start, *(f"    {item}," for item in items), end]


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
