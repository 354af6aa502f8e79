"""The files of a record, and how to read them. `docs/records.md` describes each version.

A later version must go on reading every earlier one: `tests/records/` keeps a sample of each.
"""

import json
import struct
from collections import deque
from collections.abc import Iterator
from datetime import date, datetime
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.validation import read_json

FORMAT, VERSION = "offhook-record", 1
AUDIO, TIMELINE = "audio.wav", "timeline.jsonl"
SAMPLE_RATE = 16_000
CALLER, AGENT = 0, 1  # channels
WAV_HEADER, PAIR = 44, 4  # bytes: before the audio, and for a sample of each side
MAX_SAMPLES = (2**32 - 1 - WAV_HEADER) // PAIR

_REPEATED = ("messages", "tools")  # the lists that a request shares with an earlier one
_BASES = 8  # how many chat requests back that one may be


def wav_header(samples: int) -> bytes:
    size = samples * PAIR
    shape = struct.pack("<HHIIHH", 1, 2, SAMPLE_RATE, SAMPLE_RATE * PAIR, PAIR, 16)
    fields = b"RIFF", size + WAV_HEADER - 8, b"WAVE", b"fmt ", len(shape), shape, b"data", size
    return struct.pack("<4sI4s4sI16s4sI", *fields)


def parse(line: str | bytes) -> Event:
    """NaN and the infinities, which JSON lacks, become strings."""
    text = line if isinstance(line, str) else line.decode()  # broken UTF-8 means damage
    event: Event = read_json(text, lenient=True, parse_constant=str)
    return event


def is_chat(event: Event) -> bool:
    return event["type"] == "request" and "messages" in event


def day_of(header: Event) -> date:
    """The server's day. A record that lacks it is taken to be from this machine's time zone."""
    if "today" in header:
        return date.fromisoformat(header["today"])
    return datetime.fromisoformat(header["started"]).astimezone().date()


class Shortener:
    """Writes what a chat request repeats as slices of a recent one, so growth stays linear."""

    def __init__(self) -> None:
        self._recent: deque[dict[str, list[int]]] = deque(maxlen=_BASES)

    def shorten(self, request: Event) -> Event:
        lists = {name: request[name] for name in _REPEATED if request.get(name)}
        keys = {name: [hash(json.dumps(item)) for item in items] for name, items in lists.items()}
        shared = [
            sum(len(set(keys[name]).intersection(earlier.get(name, ()))) for name in keys)
            for earlier in self._recent
        ]
        if any(shared):
            back = shared.index(max(shared))
            request = {**request, "base": back + 1}
            for name, items in lists.items():
                matcher = SequenceMatcher(None, self._recent[back].get(name, []), keys[name])
                request[name] = []
                for how, start, stop, first, last in matcher.get_opcodes():
                    request[name] += [[start, stop]] if how == "equal" else items[first:last]
        self._recent.appendleft(keys)
        return request


def read(record: Path) -> Iterator[Event]:
    """Yield the header and then each event, with requests whole. A torn last line is left out."""
    recent: deque[Event] = deque(maxlen=_BASES)
    number = 0
    try:
        with (record / TIMELINE).open("rb") as lines:
            yield _header(lines.readline())
            for number, line in enumerate(lines, 1):  # noqa: B007
                if not line.endswith(b"\n"):
                    return
                event = parse(line)
                if not (isinstance(event["type"], str) and event["t"] >= 0):
                    raise ValueError
                if is_chat(event):
                    if back := event.pop("base", None):
                        for name in set(_REPEATED) & set(event):
                            event[name] = _whole(event[name], recent[back - 1].get(name, []))
                    recent.appendleft(dict(event))
                yield event
    except OSError as error:
        raise OffhookError(f"cannot read {TIMELINE}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise OffhookError(f"line {number + 1} of {TIMELINE} is damaged") from None


def _header(line: bytes) -> Event:
    header = parse(line)
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise OffhookError(f"{TIMELINE} is not the timeline of a call record")
    if header["version"] > VERSION:
        raise OffhookError(
            f"this record is of version {header['version']}, and this offhook reads up to "
            f"version {VERSION}: upgrade offhook"
        )
    return header


def _whole(parts: list[Any], base: list[Any]) -> list[Any]:
    whole: list[Any] = []
    for part in parts:
        whole += base[slice(*part)] if isinstance(part, list) else [part]
        if len(whole) > len(base) + len(parts):  # spans that overlap could double it on each line
            raise ValueError
    return whole
