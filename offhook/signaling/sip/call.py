"""A SIP call once its dialog exists, whichever side began it: changes, keys, transfer and BYE."""

import asyncio
import random
import re
from typing import Protocol

from offhook.core.destinations import UNANSWERED
from offhook.core.errors import Failure
from offhook.http.clients import is_loopback
from offhook.signaling.sip import sdp
from offhook.signaling.sip.admission import Admission
from offhook.signaling.sip.dialog import ABILITIES, Dialog
from offhook.signaling.sip.message import (
    Address,
    Headers,
    Malformed,
    Message,
    Uri,
    host_port,
    number,
    quoted,
)
from offhook.signaling.sip.network import Flow, Network
from offhook.signaling.sip.session_timer import SessionTimer
from offhook.signaling.sip.transactions import Incoming, Transactions
from offhook.transports import rtp
from offhook.transports.leg import RESULT_WAIT, CallHost

BYE_WAIT = 8  # round trips for which the call's end waits. The BYE is repeated for longer
_INFO_KEY = re.compile(r"(?i)(?:\bsignal\s*=\s*|^\s*)(1[0-5]|[0-9*#A-D])(?![\w=])")


class Stack(Protocol):
    """What a call needs of the `UserAgent`."""

    host: CallHost
    network: Network
    transactions: Transactions
    admission: Admission
    calls: "dict[tuple[str, str], SipCall]"


def warning(why: str) -> Headers:
    return [("Warning", f"399 offhook {quoted(why[:200])}")]


class SipCall(rtp.RtpTransport):
    name = "sip"
    dialog: Dialog

    def __init__(self, stack: Stack) -> None:
        super().__init__(sock := rtp.bind(stack.network.address, stack.host.settings.udp_ports))
        self._stack, self._port = stack, sock.getsockname()[1]
        self._limits = stack.host.limits
        self._timer = SessionTimer(self._refresh, self._expire)
        self._established = False  # so that it must be ended with a BYE
        self._refreshing = False
        self._their_count = -1
        self._unacknowledged: Incoming | None = None
        self._acknowledged = asyncio.Event()
        self._answer_due = False  # in the ACK
        self._refer_accepted = False
        self._referred: asyncio.Future[int] | None = None

    def _begin(self, dialog: Dialog) -> None:
        self.dialog, flow = dialog, dialog.flow
        self._negotiation = sdp.Negotiation(flow.local[0], self._port, flow.kind == "TLS")
        self._stack.calls[dialog.key] = self
        self._expect(flow.ip)
        self.local_peer = is_loopback(flow.ip)

    def _expect(self, ip: str) -> None:
        if ip not in self.peers:
            self.peers.add(ip)
            self._stack.admission.in_calls[ip] += 1

    # The other party's requests

    def on_request(self, incoming: Incoming) -> None:
        request = incoming.request
        if request.cseq[0] <= self._their_count:
            return incoming.respond(500)
        self._their_count = request.cseq[0]
        match request.method:
            case "BYE":
                incoming.respond(200)
                self._established = False
                self._acknowledged.set()
                if (
                    self._referred and self._refer_accepted
                ):  # many phones say nothing more than this
                    self._settle(200)
                else:
                    self.leg.end("caller")
            case "INVITE" | "UPDATE":
                self._on_change(incoming)
            case "INFO":
                self._on_info(incoming)
            case "NOTIFY" if request.get("event").lower().startswith("refer"):
                incoming.respond(200)
                if status := re.match(rb"\s*SIP/2\.0 ([2-6]\d\d)", request.body):
                    self._settle(int(status[1]))
            case "OPTIONS" | "NOTIFY":
                incoming.respond(200, ABILITIES)
            case "REFER":  # it would have this server call a number of the other party's choice
                incoming.respond(403)
            case _:
                incoming.respond(405, ABILITIES)

    def on_ack(self, ack: Message) -> None:
        invite = self._unacknowledged
        if not invite or ack.cseq[0] != invite.request.cseq[0]:
            return
        answer_due = self._answer_due
        self._confirm()
        if answer_due and not self._take_answer(ack):
            return
        self.leg.connect()

    def _confirm(self) -> None:
        if self._unacknowledged:
            self._unacknowledged.acknowledged()
        self._unacknowledged, self._answer_due = None, False
        self._acknowledged.set()

    def _on_change(self, incoming: Incoming) -> None:
        request = incoming.request
        negotiates = request.method == "INVITE" or request.body
        if self.leg.end_reason:
            return incoming.respond(481)
        if not self._established or (negotiates and self._answer_due):
            return incoming.respond(500, [("Retry-After", "1")])
        if negotiates and self._refreshing:
            return incoming.respond(491)
        if self._unacknowledged and not self._answer_due:  # its ACK was lost, and no other may come
            self._confirm()
            self.leg.connect()
        if (agreed := self._negotiate(incoming)) is not None:
            self.dialog.retarget(request)
            if incoming.flow.ip in self.peers and self.dialog.direct:  # a NAT may have moved it
                self.dialog.flow = incoming.back
            self._accept(incoming, *agreed)

    def _negotiate(self, incoming: Incoming) -> tuple[bytes, rtp.Media | None] | None:
        """Our SDP, and what it settles unless it is an offer. With None, it has been refused."""
        request, shortest = incoming.request, self._limits.sip_session
        if (number(request.get("session-expires")) or shortest) < shortest:
            incoming.refuse(422, [("Min-SE", str(shortest))])
        elif (offer := sdp.body_of(request)) is None:
            incoming.refuse(415, [("Accept", "application/sdp")])
        elif not offer:
            return self._negotiation.offer(anew=True) if request.method == "INVITE" else b"", None
        else:
            try:
                return self._negotiation.answer(offer)
            except sdp.Unusable as error:
                self.leg.warn(str(error))
                incoming.refuse(488, warning(str(error)))
        return None

    def _accept(self, incoming: Incoming, ours: bytes, media: rtp.Media | None) -> None:
        if media:
            self.use(media)
        headers = [self.dialog.contact, *ABILITIES, *self._timer.on_request(incoming.request)]
        if incoming.request.method == "UPDATE":
            return incoming.respond(200, headers, ours)
        self._established, self._unacknowledged, self._answer_due = True, incoming, not media
        self._acknowledged.clear()
        incoming.respond(200, headers, ours, lambda: self.leg.end("dropped", "no ACK came"))

    def _take_answer(self, message: Message) -> bool:
        try:
            self.use(self._negotiation.accept(sdp.body_of(message) or b""))
        except sdp.Unusable as error:
            self.leg.end("error" if self.leg.connected else "failed", str(error))
        return not self.leg.end_reason

    def _on_info(self, incoming: Incoming) -> None:
        request, kinds = incoming.request, ("application/dtmf-relay", "application/dtmf")
        if request.body and request.content_type not in kinds:
            return incoming.respond(415, [("Accept", ", ".join(kinds))])
        incoming.respond(200)
        if self.leg.opened and (found := _INFO_KEY.search(request.body[:200].decode("latin-1"))):
            key = "*#ABCD"[int(found[1]) - 10] if len(found[1]) == 2 else found[1].upper()
            self.leg.sink.press_key(key)

    # Ours

    def _refresh(self) -> None:
        def on_response(response: Message) -> None:
            if 200 <= response.status < 300:
                self.dialog.acknowledge(response)
            if response.status < 200 or not self._refreshing:
                return
            self._refreshing = False
            if self.leg.end_reason:
                return
            if response.status < 300:
                self._timer.on_response(response)
                self._take_answer(response)
            elif response.status in (408, 481):
                self._expire()
            else:
                self._timer.retry(random.uniform(2.1, 4))

        if self._unacknowledged:
            return self._timer.retry(1)
        self._refreshing, headers = True, [*ABILITIES, *self._timer.asking]
        self.dialog.request("INVITE", headers, self._negotiation.offer(), on_response)

    def _expire(self) -> None:
        self.leg.end("dropped", "the session was not refreshed")

    async def transfer(self, number: str) -> str:
        if self.transferring:
            raise Failure("the call is already being transferred")
        if self.leg.end_reason or not self._established:
            raise Failure("the call is not connected, so it was not transferred")
        if re.search(r'[<>"]', number):
            raise Failure("cannot transfer; give a number or a sip: address", repr(number[:50]))
        target = number if number.startswith("sip") else f"sip:{number}@{self._domain()}"
        self._referred = outcome = self._loop.create_future()
        self.transferring, self._refer_accepted = True, False

        def on_response(response: Message) -> None:
            self._refer_accepted = 200 <= response.status < 300
            if response.status >= 300 and outcome is self._referred:
                self._settle(response.status)

        referrer = Address.parse(self.dialog.local).uri
        headers = [("Refer-To", f"<{target}>"), ("Referred-By", f"<{referrer}>")]
        self.dialog.request("REFER", headers, on_response=on_response)
        self._referral_limit = self._loop.call_later(
            self._limits.transfer_outcome, self._settle, 408
        )
        if (status := await asyncio.shield(outcome)) < 300:
            return "accepted"
        why = dict.fromkeys((486, 600), UNANSWERED["busy"]) | {499: "the call ended"}
        why |= dict.fromkeys((408, 480, 487), UNANSWERED["no_answer"])
        raise Failure(f"the transfer failed because {why.get(status, f'the answer was {status}')}")

    def _settle(self, status: int) -> None:
        if outcome := self._referred:
            self._referred, self.transferring = None, status < 300
            self._referral_limit.cancel()
            self._heard_at = self._loop.time()
            outcome.set_result(status)
            if status < 300:
                self._loop.call_later(RESULT_WAIT, self.leg.end, "transferred")

    def _domain(self) -> str:
        """Where a bare number means something: at the other party's PBX or carrier."""
        try:
            uri = Uri.parse(Address.parse(self.dialog.remote).uri)
            if not uri.host.endswith(".invalid"):  # an anonymous caller's
                return host_port(uri.host, uri.port)
        except Malformed:
            pass
        flow: Flow = self.dialog.flow
        return host_port(flow.ip, None)

    async def _end_dialog(self) -> None:
        """No BYE may go before the ACK, or the other side might not know the call yet."""
        patience = BYE_WAIT * self._limits.sip_round_trip
        if self._unacknowledged:
            waiting = asyncio.ensure_future(self._acknowledged.wait())
            await asyncio.wait([waiting], timeout=patience)
            waiting.cancel()
        self._confirm()
        if self._established:
            self._established = False
            await asyncio.wait([self.dialog.request("BYE")], timeout=patience)

    async def hang_up(self) -> None:
        self._timer.stop()
        self._settle(499)
        self.transferring = False
        self.close()
        try:
            await self._end_dialog()
        finally:
            if hasattr(self, "dialog"):
                del self._stack.calls[self.dialog.key]
            self._stack.admission.in_calls.subtract(self.peers)
            for ip in self.peers:
                if self._stack.admission.in_calls[ip] <= 0:
                    del self._stack.admission.in_calls[ip]
