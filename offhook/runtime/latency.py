"""Where the wait before a reply went."""

from collections.abc import Mapping

from offhook.core.events import Event

_SPANS = {
    "pause": ("spoken", "flushed"),
    "recogniser": ("flushed", "recognised"),
    "agent": ("begun", "written"),
    "voice": ("written", "rendered"),
}


def report(turn: int, times: Mapping[str, float], now: float) -> Event:
    """`times` holds the moments named above; a typed turn has only those from `begun` on."""
    total = round((now - times.get("spoken", times["begun"])) * 1000)
    stages = {
        name: max(0, int((times[end] - times[start]) * 1000)) if {start, end} <= set(times) else 0
        for name, (start, end) in _SPANS.items()
    }
    stages["hold"] = total - sum(stages.values())
    return {"type": "latency", "turn": turn, "total_ms": total, "stages": stages}
