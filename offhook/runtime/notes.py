"""What the agent is told ahead of its next turn, since it happened outside any turn."""

from collections import deque

_MOST = 10  # of each kind


class Notes:
    def __init__(self) -> None:
        self.backchannels: deque[str] = deque(maxlen=_MOST)
        self.results: deque[str] = deque(maxlen=_MOST)
        """The names of tools that have finished since the agent went on without them."""

    @property
    def text(self) -> str | None:
        notes = []
        if self.backchannels:
            said = " ".join(self.backchannels)
            notes.append(f'(Earlier, while listening to you, the caller said: "{said}")')
        if self.results:
            names = ", ".join(dict.fromkeys(self.results))
            notes.append(
                f"(The result of {names} has only now arrived, and stands above. The caller has "
                "not heard it. Tell them, in the light of what they have said since.)"
            )
        return " ".join(notes) or None

    def clear(self) -> None:
        self.backchannels.clear()
        self.results.clear()
