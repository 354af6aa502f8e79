"""The carrier or PBX of --sip-trunk: where it is, and our registration with it.

The registration is refreshed halfway through its time, retried with a growing pause, and withdrawn
at a stop.
"""

import asyncio
import logging
import secrets
from contextlib import suppress
from urllib.parse import quote

from offhook.core.errors import BackendError, OffhookError
from offhook.core.settings import Settings, secret
from offhook.http import clients
from offhook.signaling.sip.call import BYE_WAIT, Stack
from offhook.signaling.sip.dialog import Dialog
from offhook.signaling.sip.digest import Login
from offhook.signaling.sip.message import Address, Malformed, Message, Uri, host_port, number

log = logging.getLogger(__name__)

EXPIRES = 300  # seconds that a registration asks for, and between lookups of the trunk's name
_KEEP_ALIVE = 25.0  # seconds, within which a NAT remembers a flow
_RECONNECT = 20.0  # seconds at least between registrations, if it keeps closing the connection
_RETRY = 2.0  # seconds, doubled at each failure


class Trunk:
    def __init__(self, settings: Settings) -> None:
        text = settings.sip_trunk or ""
        try:
            self.uri = uri = Uri.parse(
                text if text.startswith(("sip:", "sips:")) else f"sip:{text}"
            )
        except Malformed:
            raise OffhookError(
                "--sip-trunk must be an address such as sip:USER@HOST:PORT"
            ) from None
        if ":" in text.removeprefix("sips:").removeprefix("sip:").rpartition("@")[0]:
            raise OffhookError("--sip-trunk must not hold a password; give --sip-password")
        if uri.transport not in ("UDP", "TCP", "TLS"):
            raise OffhookError("--sip-trunk's transport must be udp, tcp or tls")
        if (settings.sip_register or settings.sip_password) and not uri.user:
            raise OffhookError("--sip-trunk needs the account's name, as in sip:USER@HOST")
        self.login = Login(settings.sip_auth_user or uri.user, secret(settings.sip_password))
        self.addresses: list[str] = []
        """The first is used. One that fails goes to the end."""
        self.registered = asyncio.Event()
        self._registers, self._expires = settings.sip_register, EXPIRES
        kind = "" if uri.transport == "UDP" else f";transport={uri.transport.lower()}"
        self._where = host_port(uri.host, uri.port) + kind
        self._dialog: Dialog | None = None

    def address_of(self, number: str) -> str:
        return f"sip:{number}@{self._where}"

    async def find(self, stack: Stack) -> None:
        found = await stack.network.resolve(self.uri)
        self.addresses[:] = sorted(found, key=lambda ip: [ip] != self.addresses[:1])
        if clients.is_loopback(stack.network.address) and not clients.is_loopback(
            self.addresses[0]
        ):
            raise OffhookError("--sip-trunk is on another machine, so it needs --host 0.0.0.0")
        stack.admission.trunk = set(self.addresses)

    async def keep(self, stack: Stack) -> None:
        """Until it is cancelled."""
        failures, loop = 0, asyncio.get_running_loop()
        while True:
            try:
                await self.find(stack)
                wait = await self._register(stack, failures) / 2 if self._registers else EXPIRES
                failures = 0
            except OffhookError as error:
                self.registered.clear()
                wait, failures = min(EXPIRES, _RETRY * 2 ** min(failures, 10)), failures + 1
                log.error("%s; trying again in %g s", str(error), wait)
            until, flow = loop.time() + wait, self._dialog and self._dialog.flow
            pinged, soonest = loop.time(), until if failures else loop.time() + _RECONNECT
            while (now := loop.time()) < until and not (flow and flow.failure and now > soonest):
                await asyncio.sleep(min(until - now, 1))
                if flow and now > pinged + _KEEP_ALIVE:
                    flow.send(b"\r\n\r\n")
                    pinged = now

    async def leave(self) -> None:
        if self._dialog and self.registered.is_set():
            self.registered.clear()
            patience = BYE_WAIT * self._dialog.transactions.limits.sip_round_trip
            await asyncio.wait(
                [self._dialog.request("REGISTER", [("Expires", "0")])], timeout=patience
            )

    async def _register(self, stack: Stack, failures: int) -> int:
        """Returns the seconds that were granted."""
        if failures:
            self.addresses.append(self.addresses.pop(0))
        uri, ip = self.uri, self.addresses[0]
        flow, user = (
            stack.network.flow(uri.transport, ip, uri.usual_port, uri.host),
            quote(uri.user, "+"),
        )
        own = f"<sip:{user}@{host_port(uri.host, None)}>"
        local, target = f"{own};tag={secrets.token_hex(8)}", f"sip:{self._where}"
        self._dialog = self._dialog or Dialog(
            stack.transactions, flow, local, own, target, user, self.login
        )
        dialog, self._dialog.flow = self._dialog, flow
        response = await dialog.request("REGISTER", [("Expires", str(self._expires))])
        if response.status == 423 and (least := number(response.get("min-expires"))):
            self._expires = least
            response = await dialog.request("REGISTER", [("Expires", str(least))])
        if response.status >= 300:
            why = f"it answered {response.status}" if response.headers else response.reason
            hint = "; check --sip-password" * (response.status in (401, 403, 407))
            raise BackendError(f"cannot register with --sip-trunk: {why}{hint}")
        if not self.registered.is_set():
            log.info("registered with the SIP trunk")
        self.registered.set()
        return max(2, self._granted(response, Address.parse(dialog.contact[1]).uri))

    def _granted(self, response: Message, ours: str) -> int:
        """A registrar lists every phone of the account, and may have rewritten our address."""
        times = {}
        for each in response.all("contact"):
            with suppress(Malformed):
                contact = Address.parse(each)
                times[contact.uri] = number(contact.parameters.get("expires", "")) or self._expires
        stated = number(response.get("expires")) or min(times.values(), default=self._expires)
        return min(times.get(ours, stated), self._expires)
