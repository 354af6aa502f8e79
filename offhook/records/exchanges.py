"""A recorded call as exchanges that can be played again: what the caller did, and what followed.

They stop before the first one that a scripted caller and a scripted model cannot bring about.
"""

from dataclasses import dataclass, field
from typing import Any

from offhook.core.events import Event
from offhook.records.format import is_chat

_PROMPTLY = 3.0  # seconds within which a reply is taken to follow from an `app` event or an answer


@dataclass
class Answer:
    """The chat model's, to one request."""

    after_tools: bool
    text: str = ""
    calls: list[Event] = field(default_factory=list)


@dataclass
class Exchange:
    action: str
    """`say`, `type`, `press` or `send`. A call opens with `listen`, or `answer` if outbound."""
    given: Any
    t: float
    answers: list[Answer] = field(default_factory=list)
    tools: list[Event] = field(default_factory=list)
    results: list[Event] = field(default_factory=list)
    """Each has `use`, the index of its tool call among all those of the call."""
    replies: list[str] = field(default_factory=list)
    """What was heard of each."""
    written: str = ""
    """Those replies, with what was cut off."""
    cut: bool = False

    @property
    def heard(self) -> str:
        return " ".join(filter(None, self.replies))


class Exchanges:
    def __init__(self, events: list[Event]) -> None:
        self.outbound = any(event["type"] == "dial" for event in events)
        self.all = [Exchange("answer" if self.outbound else "listen", "", 0)]
        self.greeting = self.language = ""
        self.agent_hung_up = self.transferred = False
        self.stopped: str | None = None
        """Why the rest of the call is left out."""
        self.left_out: Exchange | None = None
        """The first of the rest."""
        self._said = {each["turn"]: each["text"] for each in events if _is_turn(each)}
        self._answered = {each["turn"] for each in events if each["type"] == "latency"}
        self._spoken = {each["turn"] for each in events if each.get("state") == "hearing"}
        self._turns: dict[int, Exchange] = {}
        self._requests: dict[int, Answer] = {}
        self._tools: list[tuple[str, str]] = []  # each one's id, which may be used again, and name
        self._current = self.all[0]
        self._keys = ""
        self._resting = False
        self._opening = self.outbound  # the callee speaks first, until a reply begins
        for event in _without_wasted(events):
            if why := _obstacle(event) or self._take(event):
                self._stop(why)
                break
        else:
            if not any(event["type"] == "hangup" for event in events):
                self._stop("the record ends before the call does")
        self._join_unanswered()
        self._complete_answers()

    def _take(self, event: Event) -> str | None:
        self._opening &= event["type"] != "begun"
        match event:
            case {"type": "transfer", "status": "joined"} | {"reason": "transferred"}:
                self.transferred = True
            case {"type": "request" | "tool_result"} if self.transferred:
                pass  # a test's call ends with the transfer, and no carrier gives its status
            case {"type": "state", "state": state}:
                self._resting = state == "listening"
            case {"type": "request", "engine": "recogniser", "language": str(language)}:
                self.language = self.language or language
            case {"type": "answered_by"}:
                self.all[0].t = event["t"]
            case {"type": "dtmf", "from": "client", "digit": digit}:
                self._keys += digit
            case {"type": "app", "from": "client", "data": data}:
                self.all.append(Exchange("send", data, event["t"]))
            case {"type": "transcript", "text": text} if self._opening and _is_turn(event):
                self.all[0].given = f"{self.all[0].given} {text}".strip()
            case {"type": "begun" | "transcript", "turn": turn} if turn in self._said:
                if event["type"] == "begun" or _is_turn(event):
                    self._turn(turn, event["t"])
            case {"type": "begun", "turn": turn}:
                return self._unprompted(turn, event["t"])
            case {"type": "request"} if is_chat(event):
                answer = Answer(after_tools=event["messages"][-1]["role"] == "tool")
                self._current.answers.append(self._requests.setdefault(event["id"], answer))
            case {"type": "response", "id": id} if id in self._requests:
                self._requests[id].text = event.get("text", "")
                self._requests[id].calls = event.get("tool_calls", [])
            case {"type": "tool_call", "id": id, "name": name}:
                self._tools.append((id, name))
                self._current.tools.append(event)
            case {"type": "tool_result", "id": id, "name": name} if (id, name) in self._tools:
                use = max(n for n, tool in enumerate(self._tools) if tool == (id, name))
                self._current.results.append({**event, "use": use})
            case {"type": "reply", "text": heard} | {"type": "interruption", "heard": heard}:
                self._reply(event, heard)
            case {"type": "hangup", "reason": reason}:
                self.agent_hung_up = reason == "agent" and self._current is self.all[-1]
        return None

    def _turn(self, turn: int, t: float) -> None:
        if turn not in self._turns:
            said, keys, self._keys = self._said[turn], self._keys, ""
            if keys and keys.strip("#") == said.strip("#"):
                self.all.append(Exchange("press", keys, t))
            else:
                self.all.append(Exchange("say" if turn in self._spoken else "type", said, t))
            self._turns[turn] = self._current = self.all[-1]

    def _unprompted(self, turn: int, t: float) -> str | None:
        last = self.all[-1]
        if not self._resting or (not last.replies and t - last.t < _PROMPTLY):
            self._turns[turn] = self._current = last
        elif turn in self._answered:
            return "the agent spoke again of its own accord, which depends on timing"
        else:  # such as "Are you still there?", which a caller who never waits will not hear
            self._turns[turn] = self._current = Exchange("listen", "", t)
        return None

    def _reply(self, event: Event, heard: str) -> None:
        exchange = self._turns.get(event["turn"], self._current)
        exchange.replies.append(heard)
        whole = heard + event.get("unheard", "")
        exchange.written = f"{exchange.written} {whole.strip()}".strip()
        exchange.cut = event["type"] == "interruption"
        if exchange is self.all[0] and not (event["turn"] in self._answered or exchange.answers):
            self.greeting = whole

    def _stop(self, why: str) -> None:
        self.stopped, self.transferred = why, False
        if not (self._resting and self.all[-1].replies):
            self.left_out = self.all.pop()

    def _join_unanswered(self) -> None:
        """A caller who went on before the model had written anything took one turn."""
        kept: list[Exchange] = []
        words = ""
        for exchange in self.all:
            if exchange.action in ("say", "type"):
                exchange.given, words = words + exchange.given, ""
            blank = exchange.answers and not any(answer.text for answer in exchange.answers)
            unanswered = (blank or not exchange.replies) and not (exchange.tools or exchange.heard)
            if not unanswered or exchange.action in ("listen", "answer", "send"):
                kept.append(exchange)
            elif exchange.action != "press":
                words = f"{exchange.given} "
        self.all = kept

    def _complete_answers(self) -> None:
        """A reply that was cut never ran some of its tools, or never asked the model again."""
        waiting: Exchange | None = None
        for exchange in self.all:
            if waiting and exchange.answers and not exchange.answers[0].after_tools:
                waiting.answers.append(Answer(after_tools=True))
            ran = [(tool["id"], tool["name"]) for tool in exchange.tools]
            for answer in exchange.answers:
                if exchange.cut:
                    answer.calls = [c for c in answer.calls if (c["id"], c["name"]) in ran]
                waiting = exchange if answer.calls else None
        if waiting:
            waiting.answers.append(Answer(after_tools=True))


def _is_turn(event: Event) -> bool:
    return bool(event["type"] == "transcript" and event["final"] and event["text"])


def _without_wasted(events: list[Event]) -> list[Event]:
    """Leave out each reply that was begun early and thrown away, with its requests."""
    dropped: set[int] = set()
    reply: list[int] = []
    for n, event in enumerate(events):
        if event["type"] == "begun":
            reply = [n]
        elif is_chat(event):
            reply.append(n)
        elif event["type"] == "wasted":
            dropped.update(reply)
    return [event for n, event in enumerate(events) if n not in dropped]


def _obstacle(event: Event) -> str | None:
    match event:
        case {"type": "paused"}:
            return "the recording was paused"
        case {"type": "failure"}:
            return "something failed"
        case {"type": "tool_result", "outcome": "timeout"}:
            return "a tool timed out"
        case {"type": "transfer", "status": "failed"}:
            return "a transfer failed"
        case {"type": "takeover"}:
            return "a backend took the call over"
        case {"type": "answered_by", "who": "voicemail" | "menu"}:
            return "a machine answered"
    return None
