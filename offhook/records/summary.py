"""What a list of records needs to know of one, found without parsing all of its timeline."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.records.format import AUDIO, PAIR, SAMPLE_RATE, TIMELINE, WAV_HEADER, parse, read
from offhook.records.search import fold

_FRESH = 5.0  # seconds since the last write within which a record is still being written
_WANTED = re.compile(
    rb'"type": ?"(?:transcript"(?!.*"final": ?false)|reply"|interruption"|tool_|failure"|end").*\n'
)


@dataclass
class Summary:
    record: Path
    header: Event | None = None
    end: Event | None = None
    error: str | None = None
    failures: int = 0
    """Of the agent, an engine or a tool."""
    tools: set[str] = field(default_factory=set)
    text: str = ""
    """All that a search looks in, a line for each thing."""
    folded: str = ""

    @property
    def ending(self) -> str:
        """The reason why the call ended, or else why the record has none."""
        if self.error:
            return "unreadable"
        if self.end:
            return str(self.end.get("reason"))
        with suppress(OSError):
            if time.time() - (self.record / AUDIO).stat().st_mtime < _FRESH:
                return "in progress"
        return "cut short"

    def as_json(self) -> dict[str, Any]:
        if self.error:
            return {"name": self.record.name, "error": self.error}
        try:
            size = (self.record / AUDIO).stat().st_size
        except OSError as error:
            return {"name": self.record.name, "error": f"cannot read {AUDIO}: {error.strerror}"}
        return {
            "name": self.record.name,
            "header": self.header,
            "ended": self.end is not None,
            "ending": self.ending,
            "failures": self.failures,
            "seconds": max(0, size - WAV_HEADER) / PAIR / SAMPLE_RATE,
        }


def summarise(record: Path) -> Summary:
    """A damaged line is passed over, and a record that cannot be opened has an `error`."""
    summary, lines = Summary(record), [record.name]
    try:
        summary.header = header = next(read(record))
        timeline = (record / TIMELINE).read_bytes()
    except (OffhookError, OSError) as error:
        summary.error = str(error)
    else:
        lines = [str(header.get("call"))]
        if isinstance(metadata := header.get("metadata"), dict):
            lines += [f"{name}={value}" for name, value in metadata.items()]
        for found in _WANTED.finditer(timeline):
            start = timeline.rfind(b"\n", 0, found.start()) + 1
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                if line := _take(summary, parse(timeline[start : found.end()])):
                    lines.append(line)
    summary.text = "\n".join(line.replace("\n", " ") for line in lines)
    summary.folded = fold(summary.text)
    return summary


def _take(summary: Summary, event: Event) -> str | None:
    """Count the event, and return its words."""
    match event["type"]:
        case "transcript" | "reply":
            return str(event["text"])
        case "interruption":
            return str(event["heard"])
        case "tool_call":
            summary.tools.add(fold(event["name"]))
            return f"{event['name']} {_unescaped(event['arguments'])}"
        case "tool_result":
            summary.failures += event["outcome"] in ("error", "timeout", "unknown")
            return _unescaped(event["result"])
        case "failure":
            summary.failures += 1
            return f"{event['source']}: {event.get('detail') or event['cause']}"
        case "end":
            summary.end = event
    return None


def _unescaped(text: str) -> str:
    """JSON may spell "é" as an escape, which nobody would search for."""
    if "\\u" in text:
        with suppress(ValueError):
            return json.dumps(parse(text), ensure_ascii=False)
    return str(text)
