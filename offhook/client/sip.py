"""A caller that is a SIP phone, with G.711 over UDP."""

import asyncio
import random
import secrets
from contextlib import suppress
from typing import Any

from offhook.client.phone import PhoneCaller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.http.clients import is_loopback
from offhook.media.formats import FORMATS
from offhook.media.rtp import RtpSender, unpack
from offhook.signaling.sip import sdp
from offhook.signaling.sip.dialog import Dialog
from offhook.signaling.sip.message import Message, Uri, host_port
from offhook.signaling.sip.network import Flow, Network
from offhook.signaling.sip.transactions import Incoming, Transactions
from offhook.transports import rtp
from offhook.transports.limits import Limits

_PCMU, _KEYS = 0, 101


class SipCaller(PhoneCaller, asyncio.DatagramProtocol):
    async def _connect(self) -> None:
        if not (port := self._settings.sip_port):
            raise OffhookError("--as sip needs --sip-port")
        host, custom = self._url.host or "", dict(self._parameters)
        self._over, self._transactions = asyncio.Event(), Transactions(Limits())
        self._network = Network(Settings.model_construct(), self._receive, bool, bool)
        await self._network.start("127.0.0.1" if is_loopback(host) else "0.0.0.0")
        ip = (await self._network.resolve(Uri("", host, port, "UDP")))[0]
        flow, sock = self._network.flow("UDP", ip, port), rtp.bind(self._network.address, None)
        loop = asyncio.get_running_loop()
        self._use(FORMATS["pcmu"], FORMATS["pcmu"])
        self._udp, _ = await loop.create_datagram_endpoint(lambda: self, sock=sock)
        self._sender = RtpSender(random.getrandbits(32))
        ours = sdp.Negotiation(flow.local[0], sock.getsockname()[1], False, (_PCMU, _KEYS))
        target = f"sip:{custom.pop('to')}@{host_port(ip, port)}"
        local = f"<sip:{custom.pop('from')}@{flow.local[0]}>;tag={secrets.token_hex(8)}"
        dialog = Dialog(self._transactions, flow, local, f"<{target}>", target, call_id=self._id)
        headers = [(f"X-{name}", " ".join(text.split())) for name, text in custom.items()]

        def acknowledge(response: Message) -> None:
            if 200 <= response.status < 300:
                dialog.accepted(response).acknowledge(response)

        response = await dialog.request("INVITE", headers, ours.offer(), acknowledge)
        if response.status >= 300:
            raise OffhookError(f"the call was refused ({response.status}): {response.reason}")
        self._dialog = dialog.accepted(response)
        self._to = ours.accept(response.body).address

    def datagram_received(self, data: bytes, sender: tuple[Any, ...]) -> None:
        with suppress(ValueError):
            number, *_, payload = unpack(data)
            if number == _PCMU and not self.ended:
                self._sound(payload)

    def drop(self) -> None:
        self._end("the connection dropped")

    def _receive(self, message: Message, flow: Flow) -> None:
        if message.status:
            self._transactions.on_response(message)
        elif message.method == "BYE":
            Incoming(message, flow, Limits()).respond(200)
            self._over.set()
        elif message.method != "ACK":
            Incoming(message, flow, Limits()).respond(405)

    def _send_audio(self, payload: bytes) -> None:
        self._udp.sendto(self._sender.packet(payload, _PCMU, 8000), self._to)

    def _press(self, digit: str) -> None:
        for n, payload in enumerate(rtp.key_payloads(digit, 8000)):
            self._udp.sendto(self._sender.event(payload, _KEYS, 8000, n == 0), self._to)

    async def _listen(self) -> None:
        await self._over.wait()

    async def _hang_up(self) -> None:
        await asyncio.wait([self._dialog.request("BYE")], timeout=2)

    async def _close(self) -> None:
        if hasattr(self, "_network"):
            self._transactions.close()
            await self._network.aclose()
        if hasattr(self, "_udp"):
            self._udp.close()
        await super()._close()
