"""Answering an SDP offer with a new call or an old one, and hanging a call up."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from aiortc import RTCIceServer, RTCSessionDescription

from offhook.core.errors import describe
from offhook.core.validation import read_json
from offhook.http import access, bodies
from offhook.http.errors import Refusal
from offhook.http.routes import Allow, allow
from offhook.media.codecs import CODECS
from offhook.signaling import ice, offer
from offhook.transports import rtc
from offhook.transports.leg import CallHost, Leg
from offhook.transports.resumable import ResumableTransport
from offhook.transports.webrtc import WebRtcTransport


def routes(host: CallHost, dial: Handler) -> list[web.RouteDef]:
    """`dial` takes a POST of JSON, which shares the path of an offer."""
    delete = partial(hang_up, host, 204)
    return [
        web.post("/v1/calls", allow(Allow.TOKEN | Allow.NEW_CALL, partial(create, host, dial))),
        web.delete("/v1/calls/{id}", allow(Allow.TOKEN | Allow.HANG_UP, delete)),
        web.post("/v1/calls/{id}/resume", allow(Allow.TOKEN | Allow.RESUME, partial(resume, host))),
    ]


async def create(host: CallHost, dial: Handler, request: web.Request) -> web.StreamResponse:
    if request.content_type == "application/json":
        return await dial(request)
    if request.content_type != "application/sdp":
        raise Refusal(415, "the Content-Type must be application/sdp, or application/json to dial")
    host.check_room()
    return await answer(host, request, await bodies.read(request, offer.MAX_BYTES))


async def hang_up(host: CallHost, status: int, request: web.Request) -> web.Response:
    if request.query.get("by") == "caller":
        with suppress(Refusal):  # its connection, which it closes at once, may have ended the call
            host.find(request.match_info["id"]).end("caller")
    else:
        host.find(request.match_info["id"]).end("caller" if access.GRANT in request else "api")
    return web.Response(status=status)


async def answer(
    host: CallHost,
    request: web.Request,
    sdp: bytes,
    new_transport: Callable[[rtc.Peer, str, bool], WebRtcTransport] = ResumableTransport,
) -> web.Response:
    """Or raise a `Refusal`."""
    offered = offer.read(sdp, ice.media_host(host.settings, host.address))
    peer = _new_peer(host, offered)
    try:
        transport = new_transport(peer, offered.codec, offered.has_channel)
        await _negotiate(peer, offered.sdp)
    except BaseException:
        await peer.close()
        raise
    leg = Leg(host, transport)
    await leg.open(access.metadata(request), CODECS[offered.codec].sample_rate)
    location = f"{request.rel_url.raw_path}/{leg.session.call.id}"
    headers = {"Content-Type": "application/sdp", "Location": location}
    return web.Response(status=201, body=peer.localDescription.sdp.encode(), headers=headers)


async def resume(host: CallHost, request: web.Request) -> web.Response:
    """Answer a new offer for a call in progress. It needs no room, since it has its place."""
    transport = host.find(request.match_info["id"]).line.control
    sdp, secret, received = _read_resume(await bodies.read(request, offer.MAX_BYTES))
    if not isinstance(transport, ResumableTransport):
        raise Refusal(403, "this kind of call cannot be resumed")
    transport.admit(secret)
    offered = offer.read(sdp.encode(), ice.media_host(host.settings, host.address))
    if offered.codec != transport.codec or not offered.has_channel:
        raise Refusal(400, f"the offer needs a data channel, and {transport.codec} as before")
    peer = _new_peer(host, offered)
    try:
        sender = transport.add_audio(peer)
        await _negotiate(peer, offered.sdp)
        transport.expect(peer, sender, received)
    except BaseException:
        await peer.close()
        raise
    return web.Response(body=peer.localDescription.sdp.encode(), content_type="application/sdp")


def _read_resume(body: bytes) -> tuple[str, str, int]:
    with suppress(ValueError):
        match read_json(body):
            case {"sdp": str(sdp), "secret": str(secret), "received": int(count)} if count >= 0:
                return sdp, secret, count
    raise Refusal(400, 'the body must be JSON: {"sdp": "...", "secret": "...", "received": 0}')


def _new_peer(host: CallHost, offered: offer.Offer) -> rtc.Peer:
    """Callers may use a relay, but this side never needs to."""
    settings = host.settings
    servers = [RTCIceServer(settings.stun_url)] if settings.stun_url else []
    public_ip = str(settings.public_ip) if settings.public_ip else None
    return rtc.Peer(offered.addresses, servers, settings.udp_ports, public_ip, offered.local_only)


async def _negotiate(peer: rtc.Peer, sdp: str) -> None:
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
