"""What two user agents share for the length of a call, and the requests that are sent within it."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from offhook.http import clients
from offhook.signaling.sip import digest
from offhook.signaling.sip.digest import Login
from offhook.signaling.sip.message import Address, Headers, Malformed, Message, Uri, host_port
from offhook.signaling.sip.network import Flow
from offhook.signaling.sip.transactions import Incoming, Outgoing, Transactions, new_via

METHODS = "INVITE, ACK, BYE, CANCEL, OPTIONS, INFO, UPDATE, NOTIFY, REGISTER"
ABILITIES = [("Allow", METHODS), ("Supported", "timer")]
_CHALLENGES = 3  # that one request answers: a proxy's, the callee's, and a stale one


@dataclass
class Dialog:
    transactions: Transactions
    flow: Flow
    local: str
    remote: str
    """These two are headers, with their tags."""
    target: str
    user: str = "offhook"
    login: Login | None = None
    call_id: str = field(default_factory=lambda: secrets.token_hex(16))
    routes: list[str] = field(default_factory=list)
    direct: bool = True
    """No proxy is known to be in between."""
    sequence: int = 0
    pending: Outgoing | None = None
    """The last INVITE."""

    @classmethod
    def answering(cls, transactions: Transactions, invite: Incoming, login: Login | None) -> Self:
        request = invite.request
        local, remote = f"{request.get('to')};tag={invite.tag}", request.get("from")
        dialog = cls(transactions, invite.back, local, remote, request.sender.uri, login=login)
        dialog.call_id, dialog.routes = request.get("call-id"), request.all("record-route")
        dialog.direct = len(request.all("via")) == 1
        dialog.retarget(request)
        return dialog

    def accepted(self, response: Message) -> Self:
        """A copy for the party that sent this 2xx, since a proxy may have rung several."""
        routes = response.all("record-route")[::-1]
        dialog = replace(self, remote=response.get("to"), routes=routes, direct=False)
        dialog.retarget(response)
        return dialog

    def retarget(self, message: Message) -> None:
        with suppress(Malformed):
            self.target = Address.parse(next(iter(message.all("contact")), "")).uri

    @property
    def key(self) -> tuple[str, str]:
        return self.call_id, Address.parse(self.local).tag

    @property
    def contact(self) -> tuple[str, str]:
        kind = "" if self.flow.kind == "UDP" else f";transport={self.flow.kind.lower()}"
        return "Contact", f"<sip:{self.user}@{host_port(*self.flow.local)}{kind}>"

    def next_hop(self) -> Flow:
        """Where the headers lead, unless that is behind a NAT or the call's connection is open."""
        flow = self.flow
        if (flow.kind != "UDP" and not flow.failure) or not (hop := self._hop()):
            return flow if not flow.failure else flow.network.flow(flow.kind, flow.ip, flow.port)
        named, seen = clients.parse(hop.host), clients.parse(flow.ip)
        hidden = not (named and seen) or _scope(named) != _scope(seen)
        if flow.kind == "UDP" and (hidden or (self.direct and not self.routes)):
            return flow
        ip = flow.ip if hidden else str(named)
        return flow.network.flow(flow.kind, ip, hop.usual_port, hop.host)

    def request(
        self,
        method: str,
        headers: Headers | None = None,
        body: bytes = b"",
        on_response: Callable[[Message], None] = lambda response: None,
    ) -> "asyncio.Future[Message]":
        """Answers challenges. The future holds the final response, and need not be awaited."""
        final: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

        def send(proofs: dict[str, str], left: int) -> None:
            def receive(response: Message) -> None:
                asked = response.status in (401, 407) and left and not outgoing.cancelled
                login = self.login if asked else None
                proof = digest.answer(response, request, login) if login else None
                if proof and (proof[0] not in proofs or "stale=true" in str(response).lower()):
                    return send(proofs | dict([proof]), left - 1)
                if response.status >= 200 and not final.done():
                    final.set_result(response)
                on_response(response)

            self.sequence += 1
            flow, more = self.next_hop(), [*(headers or ()), *proofs.items()]
            request = self._message(method, self.sequence, flow, more, body)
            outgoing = self.transactions.send(request, flow, receive)
            self.pending = outgoing if method == "INVITE" else self.pending

        send({}, _CHALLENGES)
        return final

    def acknowledge(self, response: Message) -> None:
        sent = self.pending.request.headers if self.pending else []
        proofs, flow = [each for each in sent if each[0].endswith("Authorization")], self.next_hop()
        flow.send(bytes(self._message("ACK", response.cseq[0], flow, proofs, b"")))

    def _message(self, method: str, count: int, flow: Flow, more: Headers, body: bytes) -> Message:
        headers = [
            new_via(flow),
            *(("Route", each) for each in self.routes),
            ("Max-Forwards", "70"),
        ]
        headers += [("From", self.local), ("To", self.remote), ("Call-ID", self.call_id)]
        headers += [("CSeq", f"{count} {method}"), ("User-Agent", "offhook"), *more]
        headers += [self.contact] * (method not in ("ACK", "BYE"))
        headers += [("Content-Type", "application/sdp")] * bool(body)
        return Message(method, self.target, headers=headers, body=body)

    def _hop(self) -> Uri | None:
        with suppress(Malformed):
            return Uri.parse(Address.parse(self.routes[0]).uri if self.routes else self.target)
        return None


def _scope(address: clients.Address) -> tuple[int, bool, bool]:
    return address.version, address.is_loopback, address.is_private
