"""The STUN and TURN servers that callers are told of."""

import base64
import hmac
import ipaddress
import secrets
import time
from typing import Any

from aiohttp import web

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, secret
from offhook.http import bodies
from offhook.http.routes import Allow, allow

_SLACK = 600  # seconds from fetching credentials to calling, and between the two machines' clocks
_LONGEST = 7 * 86_400


def routes(settings: Settings) -> list[web.RouteDef]:
    if bool(settings.turn_url) != bool(settings.turn_secret):
        raise OffhookError("--turn-url and --turn-secret go together: give both or neither")

    async def listed(request: web.Request) -> web.Response:
        body = {"iceServers": servers(settings, time.time())}
        return web.json_response(body, headers=bodies.NO_STORE)

    return [web.get("/v1/ice", allow(Allow.TOKEN | Allow.CLIENT_SECRET, listed))]


def media_host(settings: Settings, bound: str) -> str:
    """Where media binds. HTTP on loopback with a flag for NAT means that a proxy is in front."""
    return "0.0.0.0" if settings.crosses_nat and ipaddress.ip_address(bound).is_loopback else bound


def servers(settings: Settings, now: float) -> list[dict[str, Any]]:
    """For `RTCPeerConnection`, with fresh credentials in the scheme of the TURN REST API.

    A relay may check them again at each refresh, so they outlast the longest call.
    """
    found: list[dict[str, Any]] = [{"urls": [settings.stun_url]}] if settings.stun_url else []
    if settings.turn_url and settings.turn_secret:
        expiry = int(now + _SLACK + min(settings.max_call_length, _LONGEST))
        name = f"{expiry}:{secrets.token_hex(8)}"  # a name of its own, for the relay's quota
        proof = hmac.digest(secret(settings.turn_secret).encode(), name.encode(), "sha1")
        urls = [url.strip() for url in settings.turn_url.split(",")]
        found.append(
            {"urls": urls, "username": name, "credential": base64.b64encode(proof).decode()}
        )
    return found
