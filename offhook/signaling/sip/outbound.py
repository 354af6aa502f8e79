"""Sending an INVITE, and following it to an answer or a refusal."""

import asyncio
import secrets
from collections.abc import Callable
from urllib.parse import quote

from offhook.core.errors import BackendError
from offhook.signaling.sip.call import BYE_WAIT, SipCall, Stack
from offhook.signaling.sip.dialog import ABILITIES, Dialog
from offhook.signaling.sip.digest import Login
from offhook.signaling.sip.message import Address, Message, Uri, host_port
from offhook.transports.leg import NotAnswered, Outbound

_OUTCOMES = {486: "busy", 600: "busy", 603: "busy", 408: "no_answer", 480: "no_answer"}


class OutboundCall(SipCall, Outbound):
    def __init__(
        self,
        stack: Stack,
        address: str,
        caller: str,
        login: Login | None,
        check: Callable[[str, int], None],
        known: list[str] | None = None,
    ) -> None:
        """`check` may refuse the IP address and port that `address` leads to. If its IP addresses
        are `known`, one that does not answer is put last, for the next call."""
        super().__init__(stack)
        self._address, self._caller, self._login, self._check = address, caller, login, check
        self._known = known
        self._final: asyncio.Future[Message] | None = None
        self._accepted: dict[str, Dialog] = {}  # by the tag of each party that has answered

    async def ring(self, on_ringing: Callable[[], None]) -> None:
        uri, network = Uri.parse(self._address), self._stack.network
        if uri.transport not in ("UDP", "TCP", "TLS"):
            raise BackendError("a SIP address's transport must be udp, tcp or tls")
        ip = (self._known or await network.resolve(uri))[0]
        self._check(ip, uri.usual_port)
        if self.leg.end_reason:
            return
        await self.listen()
        if self.leg.end_reason:
            return
        flow = network.flow(uri.transport, ip, uri.usual_port, uri.host)
        domain = host_port(uri.host if self._login else flow.local[0], None)
        named = self._caller.startswith(("sip:", "sips:"))
        caller = self._caller if named else f"sip:{quote(self._caller, '+')}@{domain}"
        local, remote = f"<{caller}>;tag={secrets.token_hex(8)}", f"<{self._address.split(';')[0]}>"
        user = quote(self._login.user if self._login else Address.parse(local).user, "+")
        first = Dialog(
            self._stack.transactions, flow, local, remote, self._address, login=self._login
        )
        first.user = user or first.user
        self._begin(first)
        self._first, self._on_ringing = first, on_ringing
        self._final = first.request(
            "INVITE", ABILITIES, self._negotiation.offer(), self._on_response
        )
        response = await asyncio.shield(self._final)
        if response.status >= 300:
            if not response.headers:  # it is our own
                if self._known:
                    self._known.sort(key=ip.__eq__)
                raise BackendError(f"the SIP peer failed: {response.reason}")
            outcome = _OUTCOMES.get(response.status, "failed")
            raise NotAnswered(outcome, f"the SIP answer was {response.status}")

    def _on_response(self, response: Message) -> None:
        if response.status < 200:
            if response.status in (180, 183):
                self._on_ringing()
        elif response.status < 300:
            self._on_accepted(response)

    def _on_accepted(self, response: Message) -> None:
        """Every answer is acknowledged, and each but the first one in time is hung up on."""
        if known := self._accepted.get(response.to.tag):
            return known.acknowledge(response)
        dialog = self._accepted[response.to.tag] = self._first.accepted(response)
        dialog.acknowledge(response)
        if self.leg.end_reason or len(self._accepted) > 1:
            dialog.request("BYE")
            return
        self.dialog, self._established = dialog, True
        self._expect(dialog.next_hop().ip)
        self._timer.on_response(response)
        self._take_answer(response)

    async def _end_dialog(self) -> None:
        if self._final and not self._final.done() and self._first.pending:
            self._first.pending.cancel()
            await asyncio.wait([self._final], timeout=BYE_WAIT * self._limits.sip_round_trip)
        await super()._end_dialog()
