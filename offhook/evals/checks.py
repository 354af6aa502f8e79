"""Compares what happened in a call with what a scenario expects."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from offhook.core.validation import read_object
from offhook.evals.results import Check, Line
from offhook.evals.scenarios import Expect, pattern
from offhook.testing.conversation import Conversation
from offhook.testing.transfers import OtherParty

_CONSTANTS = {True: ("true", "yes"), False: ("false", "no"), None: ("null", "~", "")}
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces between words
_WORD = re.compile(
    rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:(?:'|(?<=\d)[.,:](?=\d))[^\W{_UNSPACED}]+)*"
)
_SHOWN = 300  # characters


def check(expect: Expect, lines: Sequence[Line], caller: Conversation) -> Iterator[Check]:
    """All but `judge`. The call's state, its end and its transfers are taken as they are now."""
    yield from _tools(expect, [line for line in lines if line.who == "tool"])
    yield from _words(expect, " ".join(line.text for line in lines if line.who == "agent"))
    yield from _outcome(expect, caller)
    yield from _timing(expect, lines, caller.call.end_reason)


def matches(wanted: Any, actual: Any) -> bool:
    """Typed text is read as the kind of value that it is compared with. More keys do no harm."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and matches(value, actual[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        as_long = isinstance(actual, list) and len(wanted) == len(actual)
        return as_long and all(map(matches, wanted, actual))
    if not isinstance(wanted, str):  # it comes from a record
        return bool(wanted == actual)
    if actual is None or isinstance(actual, bool):
        return wanted.lower() in _CONSTANTS[actual]
    if isinstance(actual, int | float):
        try:
            return type(actual)(wanted) == actual
        except ValueError:
            return wanted == f"{actual}.0"
    return isinstance(actual, str) and _folded(wanted) == _folded(actual)


def arguments_of(tool: Line) -> dict[str, Any]:
    try:
        return read_object(tool.arguments, "the arguments", lenient=True)
    except ValueError:
        return {}


def _tools(expect: Expect, tools: list[Line]) -> Iterator[Check]:
    def uses(name: str, arguments: dict[str, Any]) -> list[Line]:
        return [t for t in tools if t.text == name and matches(arguments, arguments_of(t))]

    def wanted(verb: str, name: str, arguments: dict[str, Any]) -> str:
        return f"{verb} {name}{f' with {_shown(arguments)}' if arguments else ''}"

    found = "; ".join(f"{t.text}({t.arguments}) → {str(t.result)[:_SHOWN]}" for t in tools)
    found = found or "no tool was called"
    for use in expect.called:
        passed = any(tool.succeeded for tool in uses(*use))
        yield Check(wanted=wanted("calls", *use), passed=passed, found=found)
    for use in expect.not_called:
        yield Check(wanted=wanted("does not call", *use), passed=not uses(*use), found=found)


def _words(expect: Expect, heard: str) -> Iterator[Check]:
    def words(text: str) -> str:
        return " ".join(["", *_WORD.findall(_folded(text)), ""])

    def holds(phrase: str) -> bool:
        if expression := pattern(phrase):
            return bool(expression.search(heard))
        return words(phrase) in words(heard) if words(phrase).strip() else phrase in heard

    found = f"the agent said {_shown(heard) if heard else 'nothing'}"
    for phrase in expect.said:
        yield Check(wanted=f'says "{phrase}"', passed=holds(phrase), found=found)
    for phrase in expect.not_said:
        yield Check(wanted=f'does not say "{phrase}"', passed=not holds(phrase), found=found)


def _outcome(expect: Expect, caller: Conversation) -> Iterator[Check]:
    state, reason = caller.call.state, caller.call.end_reason
    for key, wanted in expect.state.items():
        actual = _plain(state.get(key))
        found = f"it is {_shown(actual)}" if key in state else "it is not set"
        passed = matches(wanted, actual)
        yield Check(wanted=f"state {key} is {_shown(wanted)}", passed=passed, found=found)
    if expect.ended:
        found = f"it ended as {reason}" if reason else "it has not ended"
        yield Check(wanted=f"ends as {expect.ended}", passed=reason == expect.ended, found=found)
    if (to := expect.transferred) is not None:
        reached = caller.transfers[-1].to if reason == "transferred" else None
        tried = ", ".join(each.to for each in caller.transfers)
        found = f"{tried} did not take the call" if tried else "no transfer was tried"
        if isinstance(other := caller.session.call.exchange, OtherParty) and other.refused:
            found = f"{other.refused} is not in --dial-allow"
        names: dict[object, str] = {True: "is transferred", False: "is not transferred"}
        yield Check(
            wanted=names.get(to, f"is transferred to {to}"),
            passed=to in (reached, bool(reached)),
            found=f"it went to {reached}" if reached else found,
        )


def _timing(expect: Expect, lines: Sequence[Line], end_reason: str | None) -> Iterator[Check]:
    if limit := expect.max_wait:
        waits = [line.wait for line in lines if line.wait is not None]
        found = f"the longest wait was {max(waits):.2f} s" if waits else "it gave no answer to time"
        said = [line for line in lines if line.who == "caller"]
        due = said[:-1] if end_reason in ("agent", "transferred") else said
        lost = [a.text for a in due if a.wait is None and not (a.cut_in or a.talked_over)]
        found = f'"{lost[0]}" got no answer' if lost else found
        passed = bool(waits) and max(waits) <= limit and not lost
        yield Check(wanted=f"answers within {limit:g} s", passed=passed, found=found)
    if (most := expect.max_talk_overs) is not None:
        count = sum(line.talked_over for line in lines)
        wanted = f"talks over at most {most} of the caller's lines"
        yield Check(wanted=wanted, passed=count <= most, found=f"it talked over {count}")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold().replace("’", "'")


def _plain(value: Any) -> Any:
    """Dates, models, dataclasses and the like, as JSON would have them."""
    try:
        return to_jsonable_python(value, fallback=str)
    except ValueError:  # it holds itself, or bytes that are no text
        return str(value)


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
