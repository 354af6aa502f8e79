"""Keeps what was said during a pause from coming back later in the timeline."""

import json
import re
from collections.abc import Callable
from typing import Any

from offhook.core.events import Event
from offhook.records.format import is_chat

HIDDEN = "[not recorded]"

_WORDLESS = {"connected", "state", "latency", "underrun", "hangup", "paused", "end"}
_LABELS = {"type", "role", "id", "tool_call_id", "name", "engine", "outcome"}  # nobody's words
_GIVEN = {"transcript": "text", "tool_call": "arguments", "app": "data"}  # where numbers come in
_NUMBER = re.compile(r"\d(?:[ ,.-]{0,2}\d){2,}")


class Redactor:
    """Sees every event of a call in order, and returns what may be written.

    A history can be merged, trimmed and rewritten on its way into a request, so the pause's words
    cannot be looked for there. Instead, a request keeps only text that the record already holds.
    """

    def __init__(self, instructions: str) -> None:
        self._known = {hash(instructions.strip()), hash("")}
        self._digits: set[str] = set()  # of the pause's numbers, in fours
        self._tainted: set[str] = set()  # ids of requests that held hidden text
        self._has_paused = False

    def redact(self, event: Event, paused: bool) -> Event | None:
        kind, id = event["type"], str(event.get("id"))
        self._has_paused |= paused
        if kind in _WORDLESS:
            return event
        if paused:
            if kind in _GIVEN:
                for number in _NUMBER.findall(str(event.get(_GIVEN[kind]))):
                    self._digits |= _fours(number)
            elif kind == "request":
                self._tainted.add(id)
            return None
        if is_chat(event) and self._has_paused:
            messages = _rewrite(event["messages"], self._if_known)
            if messages != event["messages"]:
                self._tainted.add(id)
            event = {**event, "messages": messages}
        elif kind == "response" and id in self._tainted:
            event = _rewrite(event, self._if_known)
        _rewrite(event, self._learn)
        if not self._digits:
            return event
        masked: Event = _rewrite(event, self._mask)
        if kind == "app":  # whose data may also hold a number as a key, a label or an integer
            data = json.dumps(masked.get("data"), ensure_ascii=False)
            if self._mask(data) != data:
                masked["data"] = HIDDEN
        return masked

    def _learn(self, text: str) -> str:
        self._known.add(hash(text.strip()))
        return text

    def _if_known(self, text: str) -> str:
        return text if hash(text.strip()) in self._known else HIDDEN

    def _mask(self, text: str) -> str:
        """A model that remembers a number may use it again, turns later."""
        return _NUMBER.sub(lambda it: HIDDEN if _fours(it[0]) & self._digits else it[0], text)


def _fours(number: str) -> set[str]:
    digits = re.sub(r"\D", "", number)
    return {digits[at : at + 4] for at in range(max(1, len(digits) - 3))}


def _rewrite(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in _LABELS and isinstance(item, str) else _rewrite(item, change)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_rewrite(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
