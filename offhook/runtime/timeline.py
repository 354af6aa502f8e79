"""Tells a client that asks, as the phone page does, what each turn is waiting for and why."""

import itertools
import math

from offhook.core.clock import Clock
from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.runtime.event_bus import EventBus
from offhook.runtime.secret_numbers import HIDDEN, SecretNumbers
from offhook.runtime.turns.machine import TurnMachine

_MAX_NAME = 64
_MAX_TEXT = 2000


class Timeline(CallObserver):
    """Turns a call's notes into `step` events, one as a step begins and one as it ends."""

    def __init__(
        self, bus: EventBus, clock: Clock, machine: TurnMachine, secrets: SecretNumbers
    ) -> None:
        self._bus, self._clock, self._machine, self._secrets = bus, clock, machine, secrets
        self._origin: float | None = None
        self._tools = False  # whether the client may see their names, arguments and results
        self._ids = itertools.count(1)
        self._turn = 0  # of the latest reply
        self._voice_due = False  # later clauses keep nobody waiting
        self._requests: dict[int, Event] = {}
        self._calls: dict[tuple[str, str], tuple[Event, int]] = {}  # with `secrets.asked` then

    def start(self, tools: bool) -> None:
        self._tools = tools and self._bus.debug_errors
        if self._origin is None:
            self._origin = self._clock.time()
            self._bus.observe(self)
        self._bus.tell({"type": "timeline", "tools": self._tools})

    def note(self, event: Event) -> None:
        match event:
            case {"type": "begun", "turn": turn}:
                self._turn, self._voice_due = turn, True
            case {"type": "turn_end", "turn": turn}:
                ms = event.get("silence_ms", 0)
                self._bus.tell(self._step("pause", turn, ago=ms) | {"ms": ms, "outcome": "done"})
                self._bus.tell(event)
            case {"type": "ignored"}:
                self._bus.tell(event)
            case {"type": "request", "id": id, "engine": engine}:
                self._request(id, engine)
            case {"type": "response", "id": id} if step := self._requests.pop(id, None):
                if step["stage"] == "voice" and "first_ms" in event:  # the rest is made as it plays
                    self._end(step, "done", most=event["first_ms"])
                else:
                    self._end(step, event["outcome"])
            case {"type": "latency"}:  # the first sound may come well before that response
                for step in self._requests.values():
                    if step["stage"] == "voice":
                        self._end(step, "done")
            case {"type": "tool_call"}:
                self._tool_call(event)
            case {"type": "tool_result"}:
                self._tool_result(event)

    def _request(self, id: int, engine: str) -> None:
        turn = self._turn
        if engine == "recogniser":
            if not self._machine.speech:
                return
            turn = self._machine.speech.turn
        elif engine == "voice":
            if not self._voice_due:
                return
            self._voice_due = False
        self._requests[id] = step = self._step(engine, turn)
        self._bus.tell(step)

    def _tool_call(self, event: Event) -> None:
        step = self._step("tool", self._turn)
        self._calls[event["id"], event["name"]] = step, self._secrets.asked
        if self._tools:
            name = event["name"][:_MAX_NAME]  # the model may have made it up
            name = HIDDEN if self._secrets.found_in(name) else name
            step = step | {"name": name, "arguments": self._shown(event["arguments"])}
        self._bus.tell(step)

    def _tool_result(self, event: Event) -> None:
        if (key := (event["id"], event["name"])) not in self._calls:
            return
        step, asked = self._calls[key] if event["outcome"] == "timeout" else self._calls.pop(key)
        self._voice_due = True
        if self._tools:  # one that has had a secret in hand may give it back in any form
            result = self._shown(event["result"]) if asked == self._secrets.asked else HIDDEN
            step = step | {"result": result}
        # That a tool failed may be a secret too, such as that there is no such patient.
        self._end(step, event["outcome"] if self._tools else "done")

    def _shown(self, text: str) -> str:
        secrets = self._secrets
        if secrets.shapeless or secrets.found_in(text[: 2 * _MAX_TEXT]):  # also across the cut
            return HIDDEN
        return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"

    def _step(self, stage: str, turn: int, ago: int = 0) -> Event:
        at = self._now() - ago
        return {"type": "step", "turn": turn, "id": next(self._ids), "stage": stage, "at_ms": at}

    def _end(self, step: Event, outcome: str, most: float = math.inf) -> None:
        self._bus.tell(step | {"ms": min(most, self._now() - step["at_ms"]), "outcome": outcome})

    def _now(self) -> int:
        return round((self._clock.time() - (self._origin or 0)) * 1000)
