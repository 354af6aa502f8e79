"""Answering an SDP offer with a new call."""

from collections.abc import Callable

from aiohttp import web
from aiortc import RTCIceServer, RTCPeerConnection, RTCSessionDescription

from offhook.core.errors import describe
from offhook.http import access
from offhook.http.errors import Refusal
from offhook.media.codecs import CODECS
from offhook.signaling import ice, offer
from offhook.transports import rtc
from offhook.transports.leg import CallHost, Leg
from offhook.transports.webrtc import WebRtcTransport


async def answer(
    host: CallHost,
    request: web.Request,
    sdp: bytes,
    new_transport: Callable[[RTCPeerConnection, str, bool], WebRtcTransport] = WebRtcTransport,
) -> web.Response:
    """Or raise a `Refusal`. Callers may use a relay, but this side never needs to."""
    settings = host.settings
    offered = offer.read(sdp, ice.media_host(settings, host.address))
    servers = [RTCIceServer(settings.stun_url)] if settings.stun_url else []
    public_ip = str(settings.public_ip) if settings.public_ip else None
    peer = rtc.new_peer(
        offered.addresses, servers, settings.port_range, public_ip, offered.local_only
    )
    try:
        transport = new_transport(peer, offered.codec, offered.has_channel)
        await _negotiate(peer, offered.sdp)
    except BaseException:
        await rtc.close(peer)
        raise
    leg = Leg(host, transport)
    await leg.open(access.metadata(request), CODECS[offered.codec].sample_rate)
    location = f"{request.rel_url.raw_path}/{leg.session.call.id}"
    headers = {"Content-Type": "application/sdp", "Location": location}
    return web.Response(status=201, body=peer.localDescription.sdp.encode(), headers=headers)


async def _negotiate(peer: RTCPeerConnection, sdp: str) -> None:
    try:
        await peer.setRemoteDescription(RTCSessionDescription(sdp, "offer"))
        await peer.createAnswer()
    except Exception as error:
        raise Refusal(400, f"the offer cannot be used: {describe(error)}") from None
    audio, *others = peer.getTransceivers()
    if audio.stopped:
        raise Refusal(400, "the offer's audio is disabled, or in a format that is not supported")
    for other in others:  # aiortc would queue their frames without bound
        other.direction = "inactive"
    try:
        await peer.setLocalDescription()
    except rtc.NoFreePort as error:
        raise Refusal(503, str(error)) from None
