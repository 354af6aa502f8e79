"""Writes down a call from its events, and times the agent's answers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.evals.results import Line


class Transcript(CallObserver):
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.errors: list[str] = []
        self._caller: Line | None = None
        self._spoke_until: float | None = None  # None while the caller is speaking
        self._reply: Line | None = None
        self._tools: dict[str, Line] = {}

    def add(self, line: Line) -> Line:
        self.lines.append(line)
        return line

    @contextmanager
    def speaking(self, text: str, recognised: bool = False) -> Iterator[None]:
        """The caller's line lasts as long as this block."""
        self._caller = self.add(Line(who="caller", text=text, heard="" if recognised else None))
        self._caller.cut_in, self._spoke_until = self._reply is not None, None
        yield
        self._spoke_until = time.monotonic()

    def stop_timing(self) -> None:
        """What the agent says from now on does not answer the caller's last line."""
        self._caller = None

    def note(self, event: Event) -> None:
        caller = self._caller
        match event:
            case {"type": "transcript", "final": True} if caller and caller.heard is not None:
                caller.heard = f"{caller.heard} {event['text']}".strip()
            case {"type": "latency"} if caller:  # a reply's first sound
                if self._spoke_until is None:
                    caller.talked_over = True
                elif caller.wait is None:
                    caller.wait = round(time.monotonic() - self._spoke_until, 3)
            case {"type": "word"}:
                self._reply = self._reply or self.add(Line(who="agent", text=""))
                self._reply.text = (self._reply.text + event["text"]).lstrip()
            case {"type": "reply" | "interruption"} if self._reply:
                self._reply.cut_off, self._reply = bool(event.get("unheard")), None
            case {"type": "tool_call"}:
                used = Line(who="tool", text=event["name"], arguments=event["arguments"])
                self._tools[event["id"]] = self.add(used)
            case {"type": "tool_result"} if tool := self._tools.get(event["id"]):
                tool.result = event["result"]
                tool.succeeded = not event["result"].startswith("Error: ")
            case {"type": "failure"}:
                self.errors.append(f"the {event['source']} failed: {event['detail']}")
                self.add(Line(who="note", text=self.errors[-1]))
            case {"type": "hangup"}:
                self.add(Line(who="note", text=f"ended: {event['reason']}"))
