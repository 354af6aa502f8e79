"""Takes each SIP message to its transaction, its call, or a new call."""

import asyncio
import logging
from functools import partial

from offhook.core.destinations import AllowList
from offhook.core.errors import BackendError, Failure, OffhookError
from offhook.core.settings import Settings
from offhook.http import clients
from offhook.http.errors import Refusal
from offhook.signaling.sip.admission import Admission
from offhook.signaling.sip.call import SipCall
from offhook.signaling.sip.dialog import ABILITIES
from offhook.signaling.sip.inbound import InboundCall, refuse
from offhook.signaling.sip.message import Message, Uri, number
from offhook.signaling.sip.network import Flow, Network
from offhook.signaling.sip.outbound import OutboundCall
from offhook.signaling.sip.transactions import Incoming, Transactions
from offhook.signaling.sip.trunk import Trunk
from offhook.transports.leg import CallHost

log = logging.getLogger(__name__)

SPARE_DIALOGS = 256  # beyond --max-calls, for those that have yet to start a call or to end


def wanted(settings: Settings) -> bool:
    ports = settings.sip_port is not None or settings.sip_tls_port is not None
    return ports or bool(settings.sip_trunk) or AllowList(settings.dial_allow).has_addresses


class UserAgent:
    def __init__(self, host: CallHost) -> None:
        settings = host.settings
        if (settings.sip_register or settings.sip_password) and not settings.sip_trunk:
            raise OffhookError("--sip-register and --sip-password are for a --sip-trunk")
        self.host = host
        self.calls: dict[tuple[str, str], SipCall] = {}
        self.trunk = Trunk(settings) if settings.sip_trunk else None
        self.admission = admission = Admission(settings, host.address)
        self.transactions = Transactions(host.limits)
        self.network = Network(
            settings, self._receive, admission.admits, self._in_use, admission.trusts
        )
        self._keeping: asyncio.Task[None] | None = None

    async def listen(self) -> None:
        await self.network.start(self.host.address)
        if self.trunk:
            try:
                await self.trunk.find(self)
            except BackendError as error:
                raise OffhookError(f"--sip-trunk: {error}") from None

    def register(self) -> None:
        """Once calls can be taken."""
        if self.trunk:
            self._keeping = asyncio.create_task(self.trunk.keep(self))

    async def close(self, patience: float) -> None:
        try:
            legs = [call.leg for call in self.calls.values()]
            for leg in legs:
                leg.end("shutdown")
            if self._keeping and self.trunk:
                self._keeping.cancel()
                await self.trunk.leave()
            if legs:
                await asyncio.wait([leg.closed for leg in legs], timeout=patience)
        finally:
            self.transactions.close()
            await self.network.aclose()

    def dial(self, to: str, caller: str | None) -> OutboundCall:
        """A number goes through the trunk, which alone is given our password."""
        trunk = self.trunk
        if to.startswith("sip"):
            at_trunk = trunk and trunk.uri[1:] == Uri.parse(to)[1:]
            login = trunk.login if trunk and at_trunk else None
            return OutboundCall(self, to, caller or "offhook", login, partial(self._check, to))
        assert trunk
        caller = caller or trunk.uri.user or "offhook"
        return OutboundCall(
            self, trunk.address_of(to), caller, trunk.login, lambda ip, port: None, trunk.addresses
        )

    def _check(self, to: str, ip: str, port: int) -> None:
        """With `sip:` allowed, an address at the trunk would be a way to any number."""
        if clients.is_loopback(self.network.address) and not clients.is_loopback(ip):
            raise Failure("that SIP address is on another machine, so it needs --host 0.0.0.0")
        trunk, allowed = self.trunk, AllowList(self.host.settings.dial_allow)
        if trunk and ip in trunk.addresses:
            beside = clients.is_loopback(ip) and port != trunk.uri.usual_port
            if not (
                beside or allowed.allows(to, by_host=True) or allowed.allows(Uri.parse(to).user)
            ):
                raise Failure("--dial-allow does not have that number at the trunk")

    def _in_use(self, ip: str) -> bool:
        return ip in self.admission.in_calls or ip in self.admission.trunk

    def _receive(self, message: Message, flow: Flow) -> None:
        if message.status:
            return self.transactions.on_response(message)
        call = self.calls.get((message.get("call-id"), message.to.tag))
        if message.method == "ACK":
            invite = self.transactions.find(message, "INVITE")
            if invite and invite.status >= 300:
                invite.acknowledged()
            elif call:
                call.on_ack(message)
            return
        incoming = Incoming(message, flow, self.host.limits)
        if earlier := self.transactions.find(message, message.method):
            branches = [each.via.parameters.get("branch") for each in (message, earlier.request)]
            if branches[0] == branches[1] and earlier.flow.ip == flow.ip:
                return earlier.repeat()
            if message.method == "INVITE" and earlier.status < 300:  # it came by two paths
                return incoming.respond(482)
        if message.method == "CANCEL":
            self._cancel(incoming)
        elif message.to.tag and not call:
            incoming.respond(481)
        elif call:
            if self._understood(incoming):
                call.on_request(incoming)
        elif (user := self.admission.user(incoming)) is not None and self._understood(incoming):
            self._outside_a_call(incoming, user)

    def _understood(self, incoming: Incoming) -> bool:
        incoming.flow.known = True
        self.transactions.remember(incoming)
        if unknown := [each for each in incoming.request.all("require") if each != "timer"]:
            incoming.respond(420, [("Unsupported", ", ".join(unknown))])
        return not unknown

    def _cancel(self, incoming: Incoming) -> None:
        invite = self.transactions.find(incoming.request, "INVITE")
        if not invite or invite.flow.ip != incoming.flow.ip:
            return incoming.respond(481)
        incoming.tag = invite.tag
        incoming.respond(200)
        if invite.on_cancel:
            invite.on_cancel()

    def _outside_a_call(self, incoming: Incoming, user: str) -> None:
        request = incoming.request
        try:
            match request.method:
                case "INVITE":
                    self._invite(incoming, user)
                case "OPTIONS":  # a trunk asks this to learn whether it may send calls
                    self.host.check_room()
                    incoming.respond(200, [*ABILITIES, ("Accept", "application/sdp")])
                case "REGISTER":  # nothing is kept, but many phones will not call without it
                    seconds = min(3600, number(request.get("expires") or "3600") or 0)
                    contacts = [("Contact", each) for each in request.all("contact") if each != "*"]
                    incoming.respond(200, [*contacts, ("Expires", str(seconds))])
                case "BYE" | "INFO" | "UPDATE" | "NOTIFY":
                    incoming.respond(481)
                case _:
                    incoming.respond(405, ABILITIES)
        except Refusal as refusal:
            if request.method == "INVITE":
                log.warning("refused a call from sip: %s", str(refusal))
                return refuse(incoming, refusal)
            incoming.respond(503)

    def _invite(self, invite: Incoming, user: str) -> None:
        if not invite.request.uri.lower().startswith(("sip:", "sips:", "tel:")):
            return invite.respond(416)
        self.host.check_room()
        if len(self.calls) >= self.host.settings.max_calls + SPARE_DIALOGS:
            raise Refusal(503, "too many SIP dialogs are open without a call")
        invite.respond(100)
        from_trunk = self.trunk and invite.flow.ip in self.trunk.addresses
        InboundCall(self, invite, user, self.trunk.login if self.trunk and from_trunk else None)
