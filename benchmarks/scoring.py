"""Pure judgements: of transcripts, and of the packets that a caller received."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from offhook.client.caller import Received
from offhook.core.chat import Message

NATURAL_PAUSE = 0.5
"""Seconds. A longer silence inside a reply is a gap."""
LATE = 0.06
"""Seconds after the packet before it, so 40 ms behind its time, from which a packet is late."""

_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_SPELLED = {str(n): word for n, word in enumerate(_NUMBERS.split())}


def words(text: str) -> list[str]:
    """Lower case, with no punctuation, and small numbers spelled out."""
    return [_SPELLED.get(word, word) for word in re.findall(r"\d+|[^\W\d_]+", text.lower())]


def slots_heard(slots: Iterable[str], transcript: str) -> int:
    """How many slots stand in the transcript, as whole words in their order."""
    heard = f" {' '.join(words(transcript))} "
    return sum(f" {' '.join(words(slot))} " in heard for slot in slots)


def word_errors(said: str, heard: str) -> tuple[int, int]:
    """The edit distance in words, and how many were said. Hesitations do not count, a longer
    number is read digit by digit, and "AM" is two letters."""

    def plain(text: str) -> list[str]:
        text = re.sub(r"\b([ap])m\b", r"\1 m", text.lower().replace("'", ""))
        text = re.sub(r"\d{3,}|0\d", lambda number: " ".join(number[0]), text)
        found = [word for word in words(text) if word not in ("uh", "um")]
        return [
            w for word in found for w in (words(" ".join(word)) if word.isdecimal() else [word])
        ]

    wanted, got = plain(said), plain(heard)
    row = list(range(len(got) + 1))
    for n, word in enumerate(wanted, 1):
        above, row = row, [n]
        for m, other in enumerate(got):
            row.append(min(above[m + 1] + 1, row[m] + 1, above[m] + (word != other)))
    return row[-1], len(wanted)


def said_this_turn(messages: Sequence[Message], reply: str) -> str:
    """The caller's words in a chat request, back to the previous turn's reply.

    A turn that was split has the cut-off start of its own `reply` between its parts.
    """
    parts: list[str] = []
    for message in reversed(messages):
        content = message.get("content") or ""
        text = content if isinstance(content, str) else " ".join(p["text"] for p in content)
        if message["role"] == "user":
            parts.insert(0, text)
        elif message["role"] == "assistant" and words(reply)[: len(words(text))] != words(text):
            break
    return " ".join(parts)


def sounds(packets: Iterable[Received], start: float, end: float) -> list[float]:
    """The arrival times of the audible packets in a span."""
    return [packet.at for packet in packets if packet.audible and start <= packet.at <= end]


def silences(packets: Iterable[Received], start: float, end: float) -> list[float]:
    """The length of each silence between two sounds, be it sent as silence or not sent at all."""
    heard = [packet for packet in packets if packet.audible and start <= packet.at <= end]
    return [b.at - a.at - a.seconds for a, b in pairwise(heard) if b.at - a.at > 1.5 * a.seconds]


def late_packets(packets: Iterable[Received], start: float, end: float) -> int:
    times = [packet.at for packet in packets if start <= packet.at <= end]
    return sum(b - a > LATE for a, b in pairwise(times))


def dropouts(packets: Iterable[Received], start: float, end: float) -> int:
    """How often loud speech fell to nothing within 40 ms: a voice that ran dry in mid-word."""
    levels = [packet.level for packet in packets if start <= packet.at <= end]
    runs = zip(levels, levels[1:], levels[2:], levels[3:], strict=False)
    return sum(a > 0.05 and max(c, d) < 5e-4 <= b for a, b, c, d in runs)


def gaps(packets: Sequence[Received], start: float, end: float) -> int:
    """Silences too long for a pause, and dropouts."""
    long = sum(silence > NATURAL_PAUSE for silence in silences(packets, start, end))
    return long + dropouts(packets, start, end)


def words_between(text: str, start: float, end: float) -> str:
    """The words from one fraction of a text to another.

    They always end in a full stop, so that punctuation does not give away who has finished.
    """
    all_words = text.split()
    part = all_words[round(max(start, 0) * len(all_words)) : round(end * len(all_words))]
    return " ".join(part).rstrip(",.?!") + "." if part else ""
