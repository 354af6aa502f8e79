"""Outbound calls: what may be dialled, by which way, and how each one went."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from offhook.core.app import App
from offhook.core.destinations import NOT_ALLOWED, AllowList, destination
from offhook.core.errors import Failure, OffhookError, describe, own_words
from offhook.http.errors import Refusal
from offhook.http.rate_limit import RateLimit
from offhook.runtime.session import Session
from offhook.server import warm_transfer
from offhook.server.call_manager import CallManager
from offhook.signaling.phone.routes import Phones
from offhook.signaling.phone.tickets import checked
from offhook.signaling.sip.agent import UserAgent
from offhook.transports.leg import Leg, NotAnswered, Outbound

REMEMBERED, REMEMBERED_FOR = 100_000, 24 * 3600  # calls, and seconds
BURST = 10  # calls that may be dialled at once, beyond --dial-rate

running: list["Dialer"] = []
"""Those of this process's servers, for `offhook.dial`."""


@dataclass
class Placed:
    """What is known of a call that was dialled. It outlasts the call."""

    id: str
    status: str = "dialling"
    cause: str | None = None
    answered_by: str | None = None
    end_reason: str | None = None
    at: float = field(default_factory=time.monotonic)
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once it has been answered, or will not be."""

    def on_event(self, event: Mapping[str, Any]) -> None:
        match event:
            case {"type": "dial", "status": status}:
                self.status, self.cause = status, event.get("cause")
            case {"type": "answered_by", "who": who}:
                self.answered_by = who
            case {"type": "hangup", "reason": reason}:
                self.end_reason = reason
                self.status = self.status if self.settled.is_set() else "cancelled"
        if self.status not in ("dialling", "ringing"):
            self.settled.set()

    def as_json(self) -> dict[str, Any]:
        names = "id", "status", "cause", "answered_by", "end_reason"
        return {name: getattr(self, name) for name in names}


class Dialer:
    def __init__(self, manager: CallManager, phones: Phones) -> None:
        self.sip: UserAgent | None = None
        self.placed: dict[str, Placed] = {}
        self._manager, self._phones, self._settings = manager, phones, manager.settings
        self._allowed = AllowList(self._settings.dial_allow)
        self._rate = RateLimit(
            "outbound calls", self._settings.dial_rate, BURST + self._settings.dial_rate
        )
        self._keys: dict[str, tuple[object, asyncio.Task[Placed]]] = {}
        self._tasks: set[asyncio.Task[Placed]] = set()

    def start(self) -> None:
        self.loop = asyncio.get_running_loop()
        running.append(self)

    def stop(self) -> None:
        if self in running:
            running.remove(self)

    async def place(
        self, to: str, caller: str | None, metadata: Mapping[str, str], key: str | None = None
    ) -> Placed:
        """Returns once the start hook has run, or raises a `Refusal`. A repeat of `key` gets the
        first one's call, and a requester who leaves does not stop it."""
        self._forget()
        asked = to, caller, dict(metadata)
        if key and key in self._keys:
            if self._keys[key][0] != asked:
                raise Refusal(409, "this Idempotency-Key was used for another call")
            return await asyncio.shield(self._keys[key][1])

        async def place() -> Placed:
            try:
                return self.placed[(await self.dial(*asked)).call.id]
            except BaseException:
                self._keys.pop(key or "", None)  # nothing rang
                raise

        self._tasks.add(task := asyncio.create_task(place(), context=Context()))
        task.add_done_callback(self._tasks.discard)
        if key:
            self._keys[key] = asked, task
        return await asyncio.shield(task)

    async def dial(
        self, to: str, caller: str | None, metadata: Mapping[str, str], app: App | None = None
    ) -> Session:
        """With an `app` of its own, it is a leg of another call, which a drain lets in."""
        try:
            to, caller = destination(to, "dial"), caller or self._settings.dial_from
            caller = caller and _caller(caller)
        except Failure as error:
            raise Refusal(400, str(error)) from None
        if not self._allowed.allows(to):
            raise Refusal(403, NOT_ALLOWED, "to")
        self._manager.check_room(promised=bool(app))
        details = checked(metadata)
        self._rate.check()
        transport = self._transport(to, caller)
        leg = Leg(self._manager, transport)
        leg.app, leg.outbound = app, True
        details |= {"to": to, "from": caller or "", "carrier": transport.name}
        await leg.open(details | {"direction": "outbound"}, transport.sample_rate, bool(app))
        session = leg.session
        placed = self.placed[session.call.id] = Placed(session.call.id)
        session.listeners.append(placed.on_event)
        if session.ended.is_set():
            placed.on_event({"type": "hangup", "reason": session.call.end_reason})
        else:
            session.dialled("dialling")
            leg.spawn(self._ring(leg, transport))
        return session

    # For transfers

    def check(self, to: str, suggested: bool) -> None:
        self._allowed.check_transfer(to, suggested)

    async def warm_transfer(self, call_id: str, to: str, briefing: str) -> str:
        if not (session := self._manager.calls.get(call_id)):
            raise Failure("the call has ended, so it was not transferred")

        def dial(*order: Any) -> "asyncio.Task[Session]":  # or it would act for the first's agent
            return asyncio.create_task(self.dial(*order), context=Context())

        return await warm_transfer.transfer(session, to, briefing, dial)

    def _transport(self, to: str, caller: str | None) -> Outbound:
        if self.sip and (to.startswith("sip") or self.sip.trunk):
            return self.sip.dial(to, caller)
        return self._phones.dial(to, caller)

    async def _ring(self, leg: Leg, transport: Outbound) -> None:
        session, rang = leg.session, False

        def on_ringing() -> None:
            nonlocal rang
            if not rang:
                rang = True
                session.dialled("ringing")

        try:
            async with asyncio.timeout(self._settings.dial_timeout):
                await transport.ring(on_ringing)
        except TimeoutError:
            outcome, cause = "no_answer", "nobody answered within --dial-timeout"
        except NotAnswered as error:
            outcome, cause = error.outcome, error.summary
            if outcome == "failed":
                leg.warn(f"it was not put through: {cause}")
        except OffhookError as error:
            outcome, cause = "failed", describe(error)
            leg.warn(f"it could not be dialled: {own_words(error)}", getattr(error, "detail", ""))
        else:
            session.dialled("answered")
            return leg.connect()
        session.dialled(outcome, cause=cause)
        leg.end(outcome)

    def _forget(self) -> None:
        old = time.monotonic() - REMEMBERED_FOR
        _drop(self.placed, lambda placed: placed.at < old)
        _drop(self._keys, lambda each: each[1].done() and each[1].result().id not in self.placed)


def _drop(table: dict[str, Any], stale: Callable[[Any], bool]) -> None:
    while table and (len(table) > REMEMBERED or stale(next(iter(table.values())))):
        del table[next(iter(table))]


def _caller(text: str) -> str:
    """A number, a SIP address or a user name. It goes into a header."""
    if (text := text.strip()).replace(".", "").replace("-", "").replace("_", "").isalnum():
        return text[:64]
    if not set('<>"') & set(found := destination(text, "dial from that")):
        return found
    raise Failure("cannot dial from that; give a number or a sip: address")
