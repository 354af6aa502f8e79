"""Checks an SDP offer, and works out which addresses to answer it with."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

from aiortc import sdp

from offhook.http.errors import Refusal
from offhook.media.codecs import CODECS
from offhook.transports import rtc

MAX_BYTES = 65_536
_MAX_SECTIONS = 8
_MAX_CANDIDATES = 64

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_IPV6_INTERNET = ipaddress.ip_network("2000::/3")
_IPV4_INSIDE = [
    ipaddress.ip_network(network)
    for networks in (
        "0.0.0.0/8 127.0.0.0/8 224.0.0.0/3",  # this machine, multicast and broadcast
        "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15",  # private
        "169.254.0.0/16 192.0.0.0/24 168.63.129.16/32",  # link-local, and clouds' own services
    )
    for network in networks.split()
]


@dataclass(frozen=True)
class Offer:
    sdp: str
    codec: str
    has_channel: bool
    addresses: Sequence[str]
    """Ours, for the media."""
    local_only: bool
    """Whether the media must come from this machine."""


def read(body: bytes, host: str) -> Offer:
    """`host` is the IP address for the media; an unspecified one means all of ours."""
    lines = [line.strip() for line in body.decode("utf-8-sig", "replace").strip().splitlines()]
    theirs = {line: address for line in lines if (address := _candidate(line))}
    bound, own = ipaddress.ip_address(host), rtc.host_addresses()
    hosts = [address for line, address in theirs.items() if " typ host" in line]
    ours = _our_addresses(bound, own, hosts)
    # We send checks to every candidate, so a stranger may name only the internet at large. From
    # anywhere else the caller's own checks reach us, as they do in place of a `.local` name, which
    # would cost a second of multicast. So the word that no more candidates will come goes too.
    usable = [
        line
        for line, address in theirs.items()
        if not bound.is_loopback and _outside(address) and str(address) not in own
    ][:_MAX_CANDIDATES]
    text = "".join(
        f"{line}\r\n"
        for line in lines
        if line in usable or not line.startswith(("a=candidate", "a=end-of-candidates"))
    )
    if not text.startswith("v=0"):
        raise Refusal(400, "the body is not an SDP offer: it must start with v=0")
    try:
        parsed = sdp.SessionDescription.parse(text)
    except Exception as error:  # the parser raises many kinds
        raise Refusal(400, "the offer is malformed SDP") from error
    _check_sections(parsed)
    media = parsed.media
    enabled = (section for section in media if section.port or section.bundle_only)
    audio = next((section for section in enabled if section.kind == "audio"), None)
    if audio is None:
        raise Refusal(400, "the offer has no audio: add a microphone track or an audio transceiver")
    if not (audio.dtls and audio.dtls.fingerprints):
        raise Refusal(400, "the offer has no DTLS fingerprint and setup")
    names = (codec.name.lower() for codec in audio.rtp.codecs)
    codec = next((name for name in names if name in CODECS), None)
    if codec is None:
        raise Refusal(400, f"the offer's audio has none of these codecs: {', '.join(CODECS)}")
    has_channel = any(section.kind == "application" for section in media)
    return Offer(text, codec, has_channel, ours, local_only=bound.is_loopback)


def _check_sections(offer: sdp.SessionDescription) -> None:
    """aiortc trusts these to hold, and could not even close the peer if they did not."""
    kinds = [section.kind for section in offer.media]
    mids = [section.rtp.muxId for section in offer.media]
    if len(kinds) > _MAX_SECTIONS:
        raise Refusal(400, f"an offer may have at most {_MAX_SECTIONS} media sections")
    if set(kinds) - {"audio", "video", "application"} or kinds.count("application") > 1:
        raise Refusal(400, "an offer may have only audio, video and one application section")
    if len(set(mids)) < len(mids):
        raise Refusal(400, "each media section of the offer needs a mid of its own")
    if any(set(group.items) - set(mids) for group in offer.group if group.semantic == "BUNDLE"):
        raise Refusal(400, "the offer's BUNDLE names a mid that no section has")


def _candidate(line: str) -> _Address | None:
    """The address of a well-formed candidate line, unless its port is a well-known service's."""
    if not line.startswith("a=candidate:"):
        return None
    try:
        candidate = sdp.candidate_from_sdp(line.removeprefix("a=candidate:"))
        return ipaddress.ip_address(candidate.ip) if 1023 < candidate.port < 65536 else None
    except (AssertionError, IndexError, ValueError):
        return None


def _outside(address: _Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        return address in _IPV6_INTERNET and not address.scope_id
    return not any(address in network for network in _IPV4_INSIDE)


def _our_addresses(bound: _Address, own: list[str], theirs: list[_Address]) -> list[str]:
    on_loopback = any(address.is_loopback for address in theirs)
    if bound.is_unspecified:
        return ["127.0.0.1", *own] if on_loopback else own or ["127.0.0.1"]
    if bound.is_loopback and not on_loopback:
        # Firefox does not pair with loopback, so also meet it on its own address, if that is ours.
        # When it hides the address behind a `.local` name, it may be any of ours.
        named = {str(address) for address in theirs}
        return [str(bound), *(address for address in own if address in named or not named)]
    return [str(bound)]
