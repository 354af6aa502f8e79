"""Repeats what UDP may have lost, and hides the other side's repeats (RFC 3261, section 17)."""

import asyncio
import re
import secrets
from collections.abc import Callable
from dataclasses import replace

from offhook.core.clock import Alarm
from offhook.signaling.sip.message import Headers, Message, host_port
from offhook.signaling.sip.network import Flow
from offhook.transports.limits import Limits

MAX_REMEMBERED = 20_000  # requests whose answers are kept for their repeats
LIFE = 64  # round trips, after which a transaction is given up or forgotten
_LONGEST_GAP = 8  # round trips

Key = tuple[str, str, int, str]


def new_via(flow: Flow) -> tuple[str, str]:
    """With `alias`, the peer may send its own requests on our connection (RFC 5923)."""
    branch, alias = f"z9hG4bK{secrets.token_hex(8)}", ";alias" * (flow.kind != "UDP")
    return "Via", f"SIP/2.0/{flow.kind} {host_port(*flow.local)};branch={branch};rport{alias}"


class Repeater:
    """Sends again at doubling intervals until it is stopped, or calls `give_up`."""

    def __init__(
        self,
        send: Callable[[], None],
        round_trip: float,
        give_up: Callable[[], None],
        longest_gap: int = _LONGEST_GAP,
    ) -> None:
        loop = self._loop = asyncio.get_running_loop()
        self._send, self._give_up = send, give_up
        self._gap, self._longest = round_trip, longest_gap * round_trip
        self._until = loop.time() + LIFE * round_trip
        self._timer = loop.call_later(round_trip, self._again)

    def stop(self) -> None:
        self._timer.cancel()

    def _again(self) -> None:
        if (left := self._until - self._loop.time()) < 0.001:
            return self._give_up()
        self._send()
        self._gap = min(2 * self._gap, self._longest)
        self._timer = self._loop.call_later(min(self._gap, left), self._again)


class Incoming:
    """A request, and its answers."""

    def __init__(self, request: Message, flow: Flow, limits: Limits) -> None:
        self.request, self.flow, self.status = request, flow, 0
        self.tag = request.to.tag or secrets.token_hex(8)
        self.on_cancel: Callable[[], None] | None = None
        self._limits = limits
        self._last = b""
        self._repeater: Repeater | None = None
        self.back = self._way_back()

    def respond(
        self,
        status: int,
        headers: Headers | None = None,
        body: bytes = b"",
        unacknowledged: Callable[[], None] | None = None,
    ) -> None:
        """Only the first final one counts. With `unacknowledged` it is repeated until the ACK."""
        if self.status >= 200:
            return
        response = self.request.response(status, self.tag if status > 100 else "")
        response.headers += [*(headers or ()), *[("Content-Type", "application/sdp")] * bool(body)]
        self.status, self._last = status, bytes(replace(response, body=body))
        self.repeat()
        if status >= 200:
            self.on_cancel = None
        if unacknowledged:
            self._repeater = Repeater(self.repeat, self._limits.sip_round_trip, unacknowledged)

    def refuse(self, status: int, headers: Headers | None = None) -> None:
        """For an INVITE that has been told `Trying`, and so is no longer repeated by its sender."""
        lossy = self.flow.kind == "UDP"
        self.respond(status, headers, unacknowledged=(lambda: None) if lossy else None)

    def repeat(self) -> None:
        if self._last:
            self.back.send(self._last)

    def acknowledged(self) -> None:
        if self._repeater:
            self._repeater.stop()
            self._repeater = None

    def _way_back(self) -> Flow:
        """Notes in the Via where the request came from (RFC 3581). Answers go nowhere else."""
        request, flow, via = self.request, self.flow, self.request.via
        top = request.all("via")[0]
        seen = re.sub(r"(?i);\s*(rport|received)\s*(=[^;]*)?(?=;|$)", "", top)
        seen += f";received={flow.ip}" + f";rport={flow.port}" * ("rport" in via.parameters)
        at = next(
            n
            for n, (name, line) in enumerate(request.headers)
            if name.lower() == "via" and top in line
        )
        request.headers[at] = "Via", request.headers[at][1].replace(top, seen, 1)
        if flow.kind == "UDP" and "rport" not in via.parameters and via.host == flow.ip:
            return Flow(flow.network, "UDP", flow.ip, via.port or 5060)
        return flow


class Outgoing:
    """A request. `on_response` gets each answer: a final one once, but every copy of a 2xx to an
    INVITE. If none comes, it gets a 408 or a 503 that has no headers."""

    def __init__(
        self,
        owner: "Transactions",
        request: Message,
        flow: Flow,
        on_response: Callable[[Message], None],
    ) -> None:
        self.request, self.flow = request, flow
        self._owner, self._on_response = owner, on_response
        self._loop, self._round_trip = asyncio.get_running_loop(), owner.limits.sip_round_trip
        self._key = request.via.parameters["branch"], request.method
        self._invite = request.method == "INVITE"
        self._proceeding = self.cancelled = self._final = False
        self._expiry = Alarm(self._loop, self._give_up)
        self._failures: set[Callable[[], None]] = getattr(flow, "on_failure", set())
        self._failures.add(self._give_up)
        owner.outgoing[self._key] = self
        data, longest = bytes(request), LIFE if self._invite else _LONGEST_GAP
        again = (lambda: flow.send(data)) if flow.kind == "UDP" else lambda: None
        self._repeater = Repeater(again, self._round_trip, self._give_up, longest)
        flow.send(data)

    def cancel(self) -> None:
        """A CANCEL may go only once the INVITE is known to have arrived."""
        self.cancelled = True
        if self._proceeding and not self._final:
            self._owner.send(self._echo("CANCEL", self.request), self.flow, lambda _: None)
            self._expire()

    def receive(self, response: Message) -> None:
        if response.status < 200:
            if self._final:
                return
            if self._invite and not self._proceeding:
                self._proceeding = True
                self._repeater.stop()
                if self.cancelled:
                    self.cancel()
                elif self.request.to.tag:  # only a new call may ring for long
                    self._expire()
            return self._on_response(response)
        first, self._final = not self._final, True
        self._repeater.stop()
        if not self._invite:
            self.close()
        elif response.status >= 300:
            self.flow.send(bytes(self._echo("ACK", response)))
        if self._invite and first:
            self._expire()
        if first or response.status < 300:
            self._on_response(response)

    def close(self) -> None:
        self._repeater.stop()
        self._expiry.set(None)
        self._failures.discard(self._give_up)
        self._owner.outgoing.pop(self._key, None)

    def _expire(self) -> None:
        self._expiry.set(self._loop.time() + LIFE * self._round_trip)

    def _give_up(self) -> None:
        self.close()
        if not self._final:
            self._final, why = True, self.flow.failure
            self._on_response(
                Message(status=503 if why else 408, reason=why or "it did not answer")
            )

    def _echo(self, method: str, to_of: Message) -> Message:
        request, kept = self.request, ("via", "route", "from", "call-id", "max-forwards")
        headers = [(name, value) for name, value in request.headers if name.lower() in kept]
        headers += [("To", to_of.get("to")), ("CSeq", f"{request.cseq[0]} {method}")]
        return Message(method, request.uri, headers=headers)


class Transactions:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.outgoing: dict[tuple[str, str], Outgoing] = {}
        self.incoming: dict[Key, tuple[float, Incoming]] = {}  # the oldest first
        self._loop = asyncio.get_running_loop()
        self._sweep = Alarm(self._loop, self._forget)

    def send(
        self, request: Message, flow: Flow, on_response: Callable[[Message], None]
    ) -> Outgoing:
        return Outgoing(self, request, flow, on_response)

    def on_response(self, response: Message) -> None:
        key = response.via.parameters.get("branch", ""), response.cseq[1]
        if outgoing := self.outgoing.get(key):
            outgoing.receive(response)

    def find(self, request: Message, method: str) -> Incoming | None:
        """The request of that method which this one repeats, cancels or acknowledges."""
        return self.incoming.get(_key(request, method), (0, None))[1]

    def remember(self, incoming: Incoming) -> None:
        key = _key(incoming.request, incoming.request.method)
        self.incoming[key] = self._loop.time() + 2 * LIFE * self.limits.sip_round_trip, incoming
        self._forget()

    def close(self) -> None:
        self._sweep.set(None)
        for _, incoming in self.incoming.values():
            incoming.acknowledged()
        for outgoing in tuple(self.outgoing.values()):
            outgoing.close()

    def _forget(self) -> None:
        while self.incoming:
            key, (until, _) = next(iter(self.incoming.items()))
            if until > self._loop.time() and len(self.incoming) <= MAX_REMEMBERED:
                return self._sweep.set(until)
            del self.incoming[key]


def _key(request: Message, method: str) -> Key:
    return request.get("call-id"), request.sender.tag, request.cseq[0], method
