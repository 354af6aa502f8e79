"""What a call tells its client. Each event is a JSON object; `docs/calls.md` lists them."""

from typing import Any, Literal

Event = dict[str, Any]
State = Literal["listening", "hearing", "thinking", "speaking"]


def error(message: str) -> Event:
    return {"type": "error", "message": message}
