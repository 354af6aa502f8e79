"""Checks an SDP offer, and works out which addresses to answer it with."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

from aiortc import sdp

from offhook.media.codecs import CODECS
from offhook.signaling import rtc
from offhook.signaling.http import Refusal

MAX_BYTES = 65_536
_MAX_SECTIONS = 8
_MAX_CANDIDATES = 64

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Offer:
    sdp: str
    codec: str
    has_channel: bool
    addresses: Sequence[str]
    """Ours, for the media."""


def read(body: bytes, host: str) -> Offer:
    """`host` is the IP address that the server is bound to."""
    lines = [line.strip() for line in body.decode("utf-8-sig", "replace").strip().splitlines()]
    theirs = {line: address for line in lines if (address := _candidate(line))}
    ours = _our_addresses(ipaddress.ip_address(host), list(theirs.values()))
    if ipaddress.ip_address(host).is_loopback:  # the caller is on this machine, so stay on it
        theirs = {k: a for k, a in theirs.items() if a.is_loopback or str(a) in ours}
    usable = list(theirs)[:_MAX_CANDIDATES]
    # A `.local` name would cost a second of multicast. The caller's own checks reach us anyway,
    # so those go, and with them the word that no more candidates will come.
    text = "".join(
        f"{line}\r\n"
        for line in lines
        if line in usable or not line.startswith(("a=candidate", "a=end-of-candidates"))
    )
    if not text.startswith("v=0"):
        raise Refusal(400, "the body is not an SDP offer: it must start with v=0")
    try:
        media = sdp.SessionDescription.parse(text).media
    except Exception as error:  # the parser raises many kinds
        raise Refusal(400, "the offer is malformed SDP") from error
    if len(media) > _MAX_SECTIONS:
        raise Refusal(400, f"an offer may have at most {_MAX_SECTIONS} media sections")
    audio = next((section for section in media if section.kind == "audio"), None)
    if audio is None:
        raise Refusal(400, "the offer has no audio: add a microphone track or an audio transceiver")
    if not (audio.dtls and audio.dtls.fingerprints):
        raise Refusal(400, "the offer has no DTLS fingerprint and setup")
    names = (codec.name.lower() for codec in audio.rtp.codecs)
    codec = next((name for name in names if name in CODECS), None)
    if codec is None:
        raise Refusal(400, f"the offer's audio has none of these codecs: {', '.join(CODECS)}")
    return Offer(text, codec, any(section.kind == "application" for section in media), ours)


def _candidate(line: str) -> _Address | None:
    """The address of a well-formed candidate line."""
    if not line.startswith("a=candidate:"):
        return None
    try:
        candidate = sdp.candidate_from_sdp(line.removeprefix("a=candidate:"))
        return ipaddress.ip_address(candidate.ip) if 0 < candidate.port < 65536 else None
    except (AssertionError, IndexError, ValueError):
        return None


def _our_addresses(bound: _Address, theirs: list[_Address]) -> list[str]:
    on_loopback = any(address.is_loopback for address in theirs)
    if bound.is_unspecified:
        return ["127.0.0.1"] if on_loopback else [*rtc.host_addresses(), "127.0.0.1"]
    if bound.is_loopback and not on_loopback:
        # Not every browser pairs with loopback, so also meet it on its own address, if it is ours.
        named = {str(address) for address in theirs}
        return [str(bound), *(own for own in rtc.host_addresses() if own in named)]
    return [str(bound)]
