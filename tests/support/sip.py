"""A SIP phone that a test scripts line by line. It shares no code with the server's stack."""

import asyncio
import hashlib
import re
import secrets
import struct

import pytest

from offhook.testing.speech import AnySound
from tests.support.light import parrot

LOUD, QUIET = b"\x10\x90" * 80, b"\xff" * 160


def header(message, name):
    found = re.search(rf"(?im)^{name}: *(.*?)\r$", message)
    return found[1] if found else None


def status(message):
    return int(message.split()[1])


@pytest.fixture
def sip(light):
    """Starts servers without models that answer SIP, and take any sound for speech."""

    async def sip(agent=parrot, **settings):
        server = await light(agent, **{"sip_port": 0} | settings)
        server.manager.detector = AnySound
        return server

    return sip


class _Port(asyncio.DatagramProtocol):
    def __init__(self):
        self.got = []

    def connection_made(self, transport):
        self.transport, self.port = transport, transport.get_extra_info("sockname")[1]

    def datagram_received(self, data, sender):
        self.got.append(data)


class Phone:
    def __init__(self, server, ip="127.0.0.1"):
        self.server, self.ip = ("127.0.0.1", server.sip.network.port), ip
        self.call_id, self.count, self.sequence = secrets.token_hex(8), 0, 0
        self.local = f'"Ada" <sip:+15550100@{ip}>;tag=ada'
        self.remote, self.theirs = "<sip:+15550199@127.0.0.1>", None

    async def __aenter__(self):
        bind = asyncio.get_running_loop().create_datagram_endpoint
        (_, self.sip), (_, self.rtp) = [await bind(_Port, (self.ip, 0)) for _ in range(2)]
        self.address = f"sip:ada@{self.ip}:{self.sip.port}"
        return self

    async def __aexit__(self, *_):
        if self.theirs:
            self.request("BYE")
        self.sip.transport.close()
        self.rtp.transport.close()

    def sdp(self, *more, formats="0 101", profile="RTP/AVP", address=None):
        lines = [
            "v=0",
            f"o=- 1 1 IN IP4 {self.ip}",
            "s=-",
            f"c=IN IP4 {address or self.ip}",
            "t=0 0",
        ]
        lines += [
            f"m=audio {self.rtp.port} {profile} {formats}",
            "a=rtpmap:101 telephone-event/8000",
        ]
        return "\r\n".join([*lines, *more, ""])

    def send(self, lines, body="", kind="application/sdp"):
        lines = [*lines, f"Contact: <{self.address}>", *[f"Content-Type: {kind}"] * bool(body)]
        self.last = "\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode()
        self.sip.transport.sendto(self.last, self.server)

    def request(self, method, *headers, body="", kind="application/sdp"):
        if method not in ("ACK", "CANCEL"):
            self.count += 1
        via = (
            f"SIP/2.0/UDP {self.ip}:{self.sip.port};branch=z9hG4bK{self.call_id}{self.count};rport"
        )
        lines = [f"{method} sip:+15550199@127.0.0.1 SIP/2.0", f"Via: {via}", "Max-Forwards: 70"]
        lines += [f"From: {self.local}", f"To: {self.remote}", f"Call-ID: {self.call_id}"]
        self.send([*lines, f"CSeq: {self.count} {method}", *headers], body, kind)

    async def ask(self, method, *headers, **body):
        """Its final response."""
        self.request(method, *headers, **body)
        return await self.final(method)

    async def final(self, method):
        return await self.next(rf"(?s)SIP/2.0 [2-6].*CSeq: {self.count} {method}")

    async def next(self, pattern):
        async with asyncio.timeout(30):
            while True:
                for data in self.sip.got:
                    if re.match(pattern, text := data.decode(errors="replace")):
                        self.sip.got = [each for each in self.sip.got if each != data]
                        return text
                await asyncio.sleep(0.005)

    async def invite(self, *headers, body=None, answer="", **kind):
        response = await self.ask(
            "INVITE", *headers, body=self.sdp() if body is None else body, **kind
        )
        if status(response) == 200:
            self.remote = header(response, "To")
            self._note(response)
        self.request("ACK", body=answer)
        return response

    def reply(self, request, code, *headers, body=""):
        to = header(request, "To") + ";tag=ada" * ("tag=" not in header(request, "To"))
        copied = [f"{name}: {header(request, name)}" for name in ("Via", "From", "Call-ID", "CSeq")]
        self.send([f"SIP/2.0 {code} Reason", *copied, f"To: {to}", *headers], body)
        if code == 200 and request.startswith("INVITE"):
            self.local, self.remote = to, header(request, "From")
            self.call_id = header(request, "Call-ID")
            self._note(request)

    async def answer(self):
        self.reply(invite := await self.next("INVITE"), 180)
        self.reply(invite, 200, body=self.sdp())
        await self.next("ACK")
        return invite

    async def hung_up(self):
        self.reply(await self.next("BYE"), 200)
        self.theirs = None

    def _note(self, message):
        self.theirs = "127.0.0.1", int(re.search(r"m=audio (\d+)", message)[1])

    def packet(self, payload, kind=0, at=None):
        self.sequence += 1
        return (
            struct.pack("!BBHLL", 0x80, kind, self.sequence, at or self.sequence * 160, 7) + payload
        )

    def play(self, payload, count=1):
        for _ in range(count):
            self.rtp.transport.sendto(self.packet(payload), self.theirs)

    def press(self, keys):
        for key in keys:
            at = self.sequence * 160 + 160
            for end in (0, 0, 0x80, 0x80, 0x80):
                event = struct.pack("!BBH", "0123456789*#".index(key), end | 10, 800)
                self.rtp.transport.sendto(self.packet(event, 101, at), self.theirs)

    @property
    def sounds(self):
        return [each[12:] for each in self.rtp.got if each[1] & 0x7F == 0 and each[12:] != QUIET]

    @property
    def keys(self):
        starts = [each for each in self.rtp.got if each[1] == 0x80 | 101]
        return "".join("0123456789*#"[each[12]] for each in starts)


def authorization(challenge, user, password, method="INVITE"):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    nonce, uri = re.search('nonce="(.*?)"', challenge)[1], "sip:+15550199@127.0.0.1"
    proof = md5(md5(user, "offhook", password), nonce, "00000001", "c", "auth", md5(method, uri))
    texts = f'username="{user}", realm="offhook", nonce="{nonce}", uri="{uri}", response="{proof}"'
    return f'Authorization: Digest {texts}, cnonce="c", nc=00000001, qop=auth'
