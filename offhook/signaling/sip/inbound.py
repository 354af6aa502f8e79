"""Answering an INVITE."""

import asyncio
from contextlib import suppress

from offhook.http import clients
from offhook.http.errors import Refusal
from offhook.media.codecs import CODECS
from offhook.signaling.sip.call import SipCall, Stack, warning
from offhook.signaling.sip.dialog import Dialog
from offhook.signaling.sip.digest import Login
from offhook.signaling.sip.message import Address, Malformed, Message, Via
from offhook.signaling.sip.transactions import Incoming
from offhook.transports.leg import Leg


def refuse(invite: Incoming, refusal: Refusal) -> None:
    status = refusal.sip_status or {429: 503}.get(refusal.status, refusal.status)
    later = [("Retry-After", str(refusal.retry_after))] * (status == 503)
    invite.refuse(status, [*later, *warning(str(refusal))])


class InboundCall(SipCall):
    def __init__(self, stack: Stack, invite: Incoming, user: str, login: Login | None) -> None:
        """`user` has given a password, and `login` is ours for the peer that sent this."""
        super().__init__(stack)
        self._invite, request = invite, invite.request
        self._begin(Dialog.answering(stack.transactions, invite, login))
        self._their_count = request.cseq[0]
        self._expect(self.dialog.next_hop().ip)
        with suppress(Malformed):  # behind a proxy, this is the phone's NAT
            first = Via.parse(request.all("via")[-1])
            if address := clients.parse(first.parameters.get("received", first.host)):
                self._expect(str(address))
        Leg(stack.host, self)
        invite.on_cancel = self._on_cancel
        self._answering = self.leg.spawn(self._answer(_metadata(request, user)))

    async def _answer(self, metadata: dict[str, str]) -> None:
        invite = self._invite
        if self.leg.end_reason or not (agreed := self._negotiate(invite)):
            return self.leg.end("error")
        if media := agreed[1]:
            self.sample_rate = CODECS[media.codec].sample_rate
        await self.listen()
        invite.respond(180, [self.dialog.contact])
        try:
            await self.leg.open(metadata, self.sample_rate)
        except Refusal as refusal:
            self.leg.refused(refusal)
            return refuse(invite, refusal)
        if not self.leg.end_reason:
            self._accept(invite, *agreed)

    def _on_cancel(self) -> None:
        self._invite.refuse(487)
        self.leg.end("caller")

    async def hang_up(self) -> None:
        self._invite.refuse({"shutdown": 503, "caller": 487}.get(self.leg.end_reason or "", 480))
        try:
            await asyncio.wait([self._answering])  # a start hook is owed its end hook
        finally:
            await super().hang_up()


def _metadata(invite: Message, user: str) -> dict[str, str]:
    names = {name.lower() for name, _ in invite.headers}
    own = {name: ", ".join(invite.lines(name)) for name in sorted(names) if name.startswith("x-")}
    dialled = Address("", invite.uri, {})
    own |= {
        "from": invite.sender.user,
        "from_name": invite.sender.name,
        "from_uri": invite.sender.uri,
    }
    own |= {"to": invite.to.user or dialled.user, "to_uri": invite.uri, "sip_user": user}
    own |= {"call_id": invite.get("call-id"), "carrier": "sip", "direction": "inbound"}
    return {
        name: text.encode(errors="surrogateescape").decode(errors="replace")
        for name, text in own.items()
        if text or name in ("from", "to")
    }
