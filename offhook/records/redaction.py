"""Keeps what was said during a pause from coming back later in a record."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from offhook.core.events import Event
from offhook.core.validation import read_json
from offhook.records.format import AGENT, CALLER, is_chat
from offhook.records.secrets import HIDDEN, Secrets

MAX_HELD = 60.0  # seconds of talk, without a rest, that may wait to be checked
_LEAD_IN = 1.0  # seconds by which speech may begin before the call knows of it
_ECHO = 0.5  # seconds for which the agent's voice may come back on the caller's side
_FADE = 0.1

_WORDLESS = {"connected", "state", "latency", "underrun", "hangup", "paused", "end"}
_REPLY_ENDS = {"reply", "interruption", "wasted"}
_LABELS = {"type", "role", "id", "tool_call_id", "name", "engine", "outcome"}  # nobody's words
_OWN = {"from", "source", "language", "tools"}  # nor are these, at the top of an event


class Silence(NamedTuple):
    """Audio that must not be written."""

    channel: int
    start: float
    end: float


class Redactor:
    """Sees every event of a call in order, and gives back what may be written.

    A history can be merged, trimmed and rewritten on its way into a request, so the pause's words
    cannot be looked for there. Instead, a request keeps only text that the record already holds.

    Speech comes in pieces, and the first may be spoken before the last shows it to be a secret.
    So after a pause, events wait until the call is at rest, and each turn is judged whole.
    """

    def __init__(self, instructions: str) -> None:
        self.silences: list[Silence] = []
        self.secrets = Secrets()
        self._known = {instructions.strip(), ""}
        self._tainted: set[str] = set()  # ids of requests that held hidden text
        self._paused_tools: set[str] = set()  # ids of tools that were started in a pause
        self._has_paused = False
        self._partial = ""  # the last reading of a turn in a pause, in case it is withdrawn
        self._ready: list[Event] = []
        self._held: list[Event] = []
        self._busy: set[str] = set()  # what keeps the call from being at rest

    def add(self, event: Event, paused: bool) -> None:
        self._follow(event)
        if kept := self._filter(event, paused):
            self._held.append(kept)
        if self._held and not (
            self.secrets and self._busy and event["t"] - self._held[0]["t"] < MAX_HELD
        ):
            self._settle()

    def take(self, now: float, last: bool) -> tuple[list[Event], float]:
        """The events that may be written, and the time up to which `silences` is complete."""
        if self._held and (last or now - self._held[0]["t"] >= MAX_HELD):
            self._settle(now)
        ready, self._ready = self._ready, []
        if last or not self.secrets:
            return ready, math.inf
        return ready, (self._held[0]["t"] if self._held else now) - _LEAD_IN

    def _follow(self, event: Event) -> None:
        match event:
            case {"type": "state", "state": "listening"}:
                self._busy.discard("talk")
            case {"type": "state"}:
                self._busy.add("talk")
            case {"type": "dtmf"}:
                self._busy.add("turn")
            case {"type": "transcript"}:
                (self._busy.discard if event.get("final", True) else self._busy.add)("turn")
            case {"type": "begun" | "word"} | {"type": "request", "engine": "voice"}:
                self._busy.add("reply")
            case {"type": kind} if kind in _REPLY_ENDS:
                self._busy.discard("reply")

    # As each event comes

    def _filter(self, event: Event, paused: bool) -> Event | None:
        kind, id = event["type"], str(event.get("id"))
        self._has_paused |= paused
        if kind == "paused":
            self.secrets.allow(self._known)
        if kind in _WORDLESS:
            return event
        if kind == "tool_call":
            (self._paused_tools.add if paused else self._paused_tools.discard)(id)
        if paused:
            self._learn_secrets(event)
            if kind == "request":
                self._tainted.add(id)
            return None
        if kind == "tool_result" and id in self._paused_tools:  # a late one
            self._learn_secrets(event)
            event = {**event, "result": HIDDEN}
        elif is_chat(event) and self._has_paused:
            messages = _rewrite(event["messages"], self._if_known)
            if messages != event["messages"]:
                self._tainted.add(id)
            event = {**event, "messages": messages}
        elif kind == "response" and id in self._tainted:
            event = _rewrite(event, self._if_known)
        _rewrite(event, self._learn)
        return event

    def _learn_secrets(self, event: Event) -> None:
        match event:
            case {"type": "transcript", "text": text, "final": False}:
                self._partial = text  # half a sentence does not show which word is the answer
                self.secrets.from_data(text)
            case {"type": "transcript", "text": text}:
                self.secrets.from_caller(text or self._partial, final=bool(text))
                self._partial = ""
            case {"type": "reply" | "interruption"}:
                self.secrets.from_agent(_written(event))
            case {"arguments": data} | {"result": data} | {"data": data}:
                for text in _values(data):
                    self.secrets.from_data(text)

    def _learn(self, text: str) -> str:
        self._known.add(text.strip())
        return text

    def _if_known(self, text: str) -> str:
        return text if text.strip() in self._known else HIDDEN

    # Once the call is at rest

    def _settle(self, now: float = 0.0) -> None:
        events, self._held = self._held, []
        if self.secrets:
            now = max(now, events[-1]["t"])
            for turn in _cut(events, _is_final):
                self._check_caller(turn, now)
            for reply in _cut(events, lambda event: event["type"] in _REPLY_ENDS):
                self._check_agent(reply, now)
            events = [each if each["type"] in _WORDLESS else self._masked(each) for each in events]
        self._ready += events

    def _check_caller(self, events: list[Event], now: float) -> None:
        keys = [event for event in events if event["type"] == "dtmf"]
        texted = [event for event in events if "text" in event]
        heard = [e for e in texted if e["type"] == "transcript" or e.get("engine") == "recogniser"]
        texts = ["".join(key["digit"] for key in keys), *(event["text"] for event in heard)]
        if not any(map(self.secrets.found_in, texts)):
            return
        for key in keys:
            key["digit"] = HIDDEN
        for event in heard:
            if not _is_final(event):  # a part of the secret, too short to be found
                event["text"] = HIDDEN
        end = events[-1]["t"] if _is_final(events[-1]) else now
        self.silences.append(Silence(CALLER, events[0]["t"] - _LEAD_IN, end))

    def _check_agent(self, events: list[Event], now: float) -> None:
        """A voice request may spell a secret in any way, so it is judged by its reply too."""
        words = [event for event in events if event["type"] == "word"]
        voiced = [event for event in events if event.get("engine") == "voice" and "text" in event]
        ending: Event = events[-1] if events[-1]["type"] in _REPLY_ENDS else {"t": now}
        written = max(_written(ending), "".join(word["text"] for word in words), key=len)
        masked = self.secrets.mask(written)
        spelt_out = self.secrets.found_in(" ".join(event["text"] for event in voiced))
        # Of a reply that failed or was thrown away, the voice has text that no other event shows.
        unseen = not _written(ending) or any(event["type"] == "failure" for event in events)
        if masked != written or spelt_out or unseen:
            for event in voiced:
                event["text"] = HIDDEN
        if masked == written:
            if not spelt_out:
                return
            masked = ""
        safe = set(masked.split())
        for event in (*words, ending):
            for key in {"text", "heard", "unheard"} & event.keys():
                event[key] = (
                    masked if event["type"] == "reply" and masked else _only(safe, event[key])
                )
        if ending.get("type") != "wasted":  # which never sounded
            begun = [event for event in events if event["type"] == "begun"]
            start = (begun or events)[0]["t"]
            self.silences.append(Silence(AGENT, start, ending["t"] + _FADE))
            self.silences.append(Silence(CALLER, start, ending["t"] + _ECHO))

    def _masked(self, event: Event) -> Event:
        own = {key: event[key] for key in _OWN & event.keys()}
        masked: Event = _rewrite(event, self.secrets.mask) | own
        # An application's data may also hold a secret as a key, a label or an integer.
        if event["type"] == "app" and self.secrets.found_in(
            json.dumps(masked.get("data"), ensure_ascii=False)
        ):
            masked["data"] = HIDDEN
        return masked


def _is_final(event: Event) -> bool:
    return event["type"] == "transcript" and bool(event.get("final", True))


def _written(ending: Event) -> str:
    """All the text of a reply, from the event that ends it."""
    return "".join(ending.get(key, "") for key in ("text", "heard", "unheard"))


def _cut(events: list[Event], is_last: Callable[[Event], bool]) -> Iterator[list[Event]]:
    start = 0
    for end, event in enumerate(events, 1):
        if is_last(event) or end == len(events):
            yield events[start:end]
            start = end


def _only(safe: set[str], text: str) -> str:
    return re.sub(r"\S+", lambda word: word[0] if word[0] in safe else HIDDEN, text)


def _values(data: Any) -> Iterator[str]:
    """The texts and numbers in a piece of data, or in a text that is JSON, without its keys."""
    if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            data = read_json(data, lenient=True)
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    else:
        yield str(data)


def _rewrite(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in _LABELS and isinstance(item, str) else _rewrite(item, change)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_rewrite(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
