"""Writes down a call from its events, and times the agent's answers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.evals.results import Line


class Transcript(CallObserver):
    def __init__(self, filler: Callable[[], str] = str) -> None:
        """`filler` gives the phrase that covers a slow tool at present."""
        self.lines: list[Line] = []
        self.errors: list[str] = []
        self._caller: Line | None = None
        self._spoke_until: float | None = None  # None while the caller is speaking
        self._reply: Line | None = None
        self._tools: dict[str, Line] = {}
        self._filler = filler
        self._answering: int | None = None  # the turn of the reply that is being timed
        self._answer: list[tuple[str, float]] = []  # its text so far at each word, and the wait

    def add(self, line: Line) -> Line:
        self.lines.append(line)
        return line

    @contextmanager
    def speaking(self, text: str, recognised: bool = False) -> Iterator[None]:
        """The caller's line lasts as long as this block."""
        self._caller = self.add(Line(who="caller", text=text, heard="" if recognised else None))
        self._caller.cut_in, self._spoke_until = self._reply is not None, None
        self._answering = None
        yield
        self._spoke_until = time.monotonic()

    def stop_timing(self) -> None:
        """What the agent says from now on does not answer the caller's last line."""
        self._caller = None

    def without_filler(self, said: str) -> str:
        """What follows any filler that it begins with."""
        said, filler = said.lstrip(), self._filler().strip()
        while filler and said.startswith(filler):
            said = said.removeprefix(filler).lstrip()
        return said

    def note(self, event: Event) -> None:
        caller = self._caller
        match event:
            case {"type": "transcript", "final": True} if caller and caller.heard is not None:
                caller.heard = f"{caller.heard} {event['text']}".strip()
            case {"type": "latency"} if caller:  # a reply's first sound
                if self._spoke_until is None:
                    caller.talked_over = True
                else:
                    self._answering, self._answer = event["turn"], []
            case {"type": "word"}:
                self._reply = self._reply or self.add(Line(who="agent", text=""))
                self._reply.text = (self._reply.text + event["text"]).lstrip()
                self._time(event, self._reply.text)
            case {"type": "reply" | "interruption"} if self._reply:
                self._time(event, self._reply.text)
                self._reply.cut_off, self._reply = bool(event.get("unheard")), None
            case {"type": "tool_call"}:
                used = Line(who="tool", text=event["name"], arguments=event["arguments"])
                self._tools[event["id"]] = self.add(used)
            case {"type": "tool_result"} if tool := self._tools.get(event["id"]):
                tool.result = event["result"]
                tool.succeeded = not event["result"].startswith("Error: ")
                if event.get("crashed") or event.get("outcome") in ("timeout", "unknown"):
                    self.errors.append(f"{tool.text}({tool.arguments}) → {tool.result}")
            case {"type": "failure"}:
                self.errors.append(f"the {event['source']} failed: {event['detail']}")
                self.add(Line(who="note", text=self.errors[-1]))
            case {"type": "hangup"}:
                self.add(Line(who="note", text=f"ended: {event['reason']}"))

    def _time(self, event: Event, said: str) -> None:
        """The wait ends at the reply's first word that is not the filler."""
        caller, since = self._caller, self._spoke_until
        if not (caller and since and caller.wait is None and event["turn"] == self._answering):
            return
        self._answer.append((said, round(time.monotonic() - since, 3)))
        rest = self.without_filler(said)
        may_be_filler = event["type"] != "reply" and self._filler().strip().startswith(rest)
        if rest and not may_be_filler:
            skipped = len(said) - len(rest)
            caller.wait = next(wait for text, wait in self._answer if len(text) > skipped)
