"""Stands in for whoever a call is transferred to."""

from typing import Literal, NamedTuple, get_args

from offhook.core.destinations import NOT_ALLOWED, UNANSWERED, AllowList
from offhook.core.errors import Failure, OffhookError
from offhook.runtime.session import Session
from offhook.runtime.transport import CallControl

Outcome = Literal["answered", "busy", "no_answer"]


class Transfer(NamedTuple):
    to: str
    briefing: str | None
    """None for a cold transfer."""


class OtherParty(CallControl):
    """Serves as a call's `Exchange` too. A transfer that is answered ends the call at once."""

    session: Session
    allowed: AllowList | None = None
    """With one, it refuses what a server with that list would."""
    refused: str | None = None
    """The last destination that the list ruled out."""

    def __init__(self, outcome: Outcome, tried: list[Transfer]) -> None:
        if outcome not in get_args(Outcome):
            choices = ", ".join(get_args(Outcome))
            raise OffhookError(f"transfer must be one of {choices}, not {outcome!r}")
        self._why, self._tried = UNANSWERED.get(outcome), tried

    def check(self, to: str, suggested: bool) -> None:
        if self.session.ended.is_set():
            raise Failure("the call has ended, so it was not transferred")
        try:
            if self.allowed is not None:
                self.allowed.check_transfer(to, suggested)
        except Failure:
            self.refused = to
            raise

    async def transfer(self, number: str) -> str:
        self._finish(Transfer(number, None))
        return "answered"

    async def warm_transfer(self, call_id: str, to: str, briefing: str) -> str:
        barred = self.allowed is not None and not self.allowed.allows(to)
        for status in ("holding", "failed" if self._why or barred else "joined"):
            self.session.emit({"type": "transfer", "status": status})
        if barred:
            self.refused = to
            raise Failure(f"the transfer failed because {NOT_ALLOWED}")
        self._finish(Transfer(to, briefing))
        return "joined"

    def _finish(self, transfer: Transfer) -> None:
        self._tried.append(transfer)
        if self._why:
            raise Failure(f"the transfer failed because {self._why}")
        self.session.end("transferred")
