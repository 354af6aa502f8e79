"""Offers and answers for one stream of audio (RFC 3264), with SRTP's keys in them (RFC 4568)."""

import base64
import email.message
import email.parser
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from offhook.core.errors import OffhookError
from offhook.http import clients
from offhook.media.codecs import CODECS
from offhook.signaling.sip.message import Message
from offhook.transports.rtp import KEYS, SUITES, Media

_OURS = {9: "g722", 0: "pcmu", 8: "pcma", 111: "opus", 101: KEYS, 102: KEYS}
_STATIC = {0: ("pcmu", 8000), 8: ("pcma", 8000), 9: ("g722", 8000)}
_RATES = {number: CODECS[name].clock_rate for number, name in _OURS.items() if name != KEYS}
_RATES |= {101: 8000, 102: 48_000}
_REVERSED = {"sendrecv": "sendrecv", "sendonly": "recvonly", "recvonly": "sendonly"}
_REVERSED["inactive"] = "inactive"
_CRYPTO = re.compile(r"crypto:(\d{1,9}) (\w+) inline:([A-Za-z0-9+/]{40})(?:\|[\d^]+)?", re.ASCII)
_MOST_STREAMS = 16

Formats = dict[int, tuple[str, int]]


class Unusable(OffhookError):
    """Its text says why, for the other party and the log."""


@dataclass
class _Section:
    kind: str = ""
    port: int = 0
    profile: str = ""
    formats: list[str] = field(default_factory=list)
    address: str = ""
    attributes: list[str] = field(default_factory=list)

    def known(self) -> Formats:
        """The formats that we have too, in the other party's order."""
        named: Formats = dict(_STATIC)
        for each in self.attributes:
            if found := re.match(r"rtpmap:(\d{1,3}) +([\w-]+)/(\d{1,6})", each, re.ASCII):
                name, rate = found[2].lower(), int(found[3])
                named[int(found[1])] = name, CODECS[name].clock_rate if name == "g722" else rate
        numbers = [int(each) for each in self.formats if re.fullmatch("[0-9]{1,3}", each)]
        return {n: named[n] for n in numbers if n < 128 and n in named and _have(*named[n])}

    def crypto(self) -> tuple[str, str, bytes] | None:
        for found in map(_CRYPTO.fullmatch, self.attributes):
            if found and found[2] in SUITES:
                return found[1], found[2], base64.b64decode(found[3])
        return None


def _have(name: str, rate: int) -> bool:
    return name == KEYS or (name in CODECS and CODECS[name].clock_rate == rate)


def body_of(message: Message) -> bytes | None:
    """Its SDP, which a trunk may send as one of several parts. None: the body is another kind."""
    if not message.body.strip() or message.content_type == "application/sdp":
        return message.body.strip()
    if message.content_type.startswith("multipart/"):
        head = f"Content-Type: {message.get('content-type')}\r\n\r\n".encode(errors="replace")
        whole = email.parser.BytesParser().parsebytes(head + message.body[:16_384])
        for part in whole.get_payload() if whole.is_multipart() else ():
            if (
                isinstance(part, email.message.Message)
                and part.get_content_type() == "application/sdp"
            ):
                return str(part.get_payload()).encode(errors="replace")
    return None


def _sections(sdp: bytes) -> list[_Section]:
    sections = [common := _Section()]
    for line in re.split(r"[\r\n]+", sdp.decode(errors="replace")):
        kind, _, value = line.strip().partition("=")
        if kind == "m":
            found = re.fullmatch(
                r"(\w+) +(\d{1,5})(?:/\d+)? +([\w/]+) ++([!-~ ]++)", value, re.ASCII
            )
            if not found or int(found[2]) > 65535 or len(sections) > _MOST_STREAMS:
                raise Unusable("the SDP is malformed")
            described = found[1], int(found[2]), found[3], found[4].split()
            sections.append(_Section(*described, common.address, [*common.attributes]))
        elif kind == "c":
            sections[-1].address = value.rpartition(" ")[2].partition("/")[0]
        elif kind == "a":
            sections[-1].attributes.append(value)
    return sections[1:]


class Negotiation:
    """One call's side of it. Once the audio is encrypted it stays so."""

    def __init__(
        self, address: str, port: int, secure: bool, offered: Iterable[int] = _OURS
    ) -> None:
        """With `secure`, our own offer is of SRTP alone."""
        self._address, self._port, self._secure = address, port, secure
        self._key = secrets.token_bytes(30)
        self._id, self._version = secrets.randbits(31), 0
        self._formats: Formats = {number: (_OURS[number], _RATES[number]) for number in offered}
        self._lines: list[str] = []

    def offer(self, anew: bool = False) -> bytes:
        """After the first, it is what was last agreed, and if `anew` it ends a hold."""
        crypto = ("1", next(iter(SUITES))) if self._secure else None
        first = self._audio("RTP/SAVP" if crypto else "RTP/AVP", crypto, "sendrecv")
        lines = ["a=sendrecv" if anew and line[2:] in _REVERSED else line for line in self._lines]
        return self._written(lines or first)

    def answer(self, offer: bytes) -> tuple[bytes, Media]:
        """Or raise `Unusable`, and change nothing."""
        sections = _sections(offer)
        chosen, media = self._choose(sections)
        known, crypto = chosen.known(), chosen.crypto()
        self._formats = {n: known[n] for n in (media.number, media.keys_number) if n is not None}
        lines = []
        for each in sections:
            if each is chosen:
                lines += self._audio(
                    each.profile, crypto and crypto[:2], _REVERSED[media.direction]
                )
            else:
                lines.append(f"m={each.kind} 0 {each.profile} {each.formats[0]}")
        media.received = {number: name for number, (name, _) in known.items()}
        return self._written(lines), media

    def accept(self, answer: bytes) -> Media:
        section, media = self._choose(_sections(answer))
        formats = section.known() | self._formats
        media.received = {number: name for number, (name, _) in formats.items()}
        return media

    def _choose(self, sections: list[_Section]) -> tuple[_Section, Media]:
        why = "there is no audio in G.711, G.722 or Opus"
        for each in sorted(sections, key=lambda each: not each.crypto()):
            known, crypto = each.known(), each.crypto()
            number = next((n for n, (name, _) in known.items() if name != KEYS), None)
            if each.kind != "audio" or not each.port or number is None:
                continue
            plain = each.profile in ("RTP/AVP", "RTP/AVPF")
            if not (plain or each.profile in ("RTP/SAVP", "RTP/SAVPF")):
                why = "the audio must be RTP, or SRTP with its keys in the SDP"
            elif not crypto and (not plain or (self._secure and self._lines)):
                why = f"the audio must be SRTP with {' or '.join(SUITES)}"
            else:
                codec, rate = known[number]
                keys = sorted((r != rate, n) for n, (name, r) in known.items() if name == KEYS)
                ways = [name for name in each.attributes if name in _REVERSED] or ["sendrecv"]
                ip = clients.parse(each.address)
                direction = "inactive" if ip and ip.is_unspecified else ways[-1]
                address = (str(ip), each.port) if ip and not ip.is_multicast else None
                media = Media(address, codec, number, keys[0][1] if keys else None, direction)
                media.srtp = crypto and (crypto[1], self._key, crypto[2])
                self._secure = bool(crypto)
                return each, media
        raise Unusable(why)

    def _audio(self, profile: str, crypto: tuple[str, str] | None, direction: str) -> list[str]:
        lines = [f"m=audio {self._port} {profile} {' '.join(map(str, self._formats))}"]
        for number, (name, rate) in self._formats.items():
            written = {"opus": "opus/48000/2", KEYS: f"{KEYS}/{rate}"}.get(name)
            lines.append(f"a=rtpmap:{number} {written or f'{name.upper()}/{rate}'}")
            lines += [f"a=fmtp:{number} 0-15"] * (name == KEYS)
        if crypto:
            lines.append(
                f"a=crypto:{' '.join(crypto)} inline:{base64.b64encode(self._key).decode()}"
            )
        return [*lines, "a=ptime:20", f"a={direction}"]

    def _written(self, lines: list[str]) -> bytes:
        self._version += lines != self._lines
        self._lines = lines
        where = f"IN IP{6 if ':' in self._address else 4} {self._address}"
        head = ["v=0", f"o=- {self._id} {self._version} {where}", "s=-", f"c={where}", "t=0 0"]
        return "\r\n".join([*head, *lines, ""]).encode()
