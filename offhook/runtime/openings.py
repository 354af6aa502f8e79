"""Notices the clauses with which many calls' replies begin, so that their audio can be kept."""

_CALLS = 3  # what fewer have heard may be personal, and a quick answer would give it away
_REMEMBERED = 1024


class Openings:
    def __init__(self) -> None:
        self._heard_by: dict[int, tuple[str, ...]] = {}  # by hash, the least recent first

    def is_common(self, clause: str, call_id: str) -> bool:
        """Also notes that this call has heard it."""
        calls = self._heard_by.pop(hash(clause), ())
        if len(calls) < _CALLS and call_id not in calls:
            calls += (call_id,)
        self._heard_by[hash(clause)] = calls
        if len(self._heard_by) > _REMEMBERED:
            del self._heard_by[next(iter(self._heard_by))]
        return len(calls) == _CALLS
