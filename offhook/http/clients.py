"""Who sent a request: this machine, or an address that a proxy may have passed on."""

import ipaddress
import re
from contextvars import ContextVar
from dataclasses import dataclass

from aiohttp import HttpVersion10, web
from aiohttp.typedefs import Handler

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# The starts of the names of headers that proxies, tunnels and CDNs add.
_FORWARDING = (
    *("forwarded", "x-forwarded", "x-original-", "via", "cdn-loop", "x-real-ip"),
    *("client-ip", "x-client-ip", "true-client-ip", "x-cluster-client-ip", "x-originating-ip"),
    *("cf-connecting-ip", "cf-ray", "fastly-client-ip", "fly-client-ip", "cloudfront-"),
    *("x-envoy-", "x-azure-", "x-appengine-", "x-varnish", "tailscale-", "ngrok-"),
)
_CHAIN = 1024  # characters at the end of a list of hops that are read
_THIS_MACHINE = ipaddress.IPv4Address("127.0.0.1")
_current: ContextVar["Client"] = ContextVar("client")


@dataclass(eq=False)
class Client:
    """The sender of one request."""

    local: bool = True
    """Whether it is on this machine, with no sign of a proxy between."""
    address: str | None = None
    """What limits count it under. None for this machine, a proxy, or a holder of the key."""
    stranger: bool = False
    """Whether it lacks the key and is outside the trusted networks, or may be."""
    token: str | None = None
    """The id of the token that let it in."""
    started_call: bool = False


def current() -> Client:
    """That of the request which this task serves, or which started this task."""
    return _current.get(None) or Client()


def networks(listed: str, flag: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    try:
        entries = filter(None, map(str.strip, listed.split(",")))
        return [ipaddress.ip_network(entry, strict=False) for entry in entries]
    except ValueError as error:
        why = f"{flag} takes addresses and networks such as 10.0.0.0/8: {error}"
        raise OffhookError(why) from None


class Clients:
    def __init__(self, settings: Settings) -> None:
        self._proxies = networks(settings.trusted_proxies, "--trusted-proxies")

    @web.middleware
    async def identify(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        peer = parse(request.remote or "") or _THIS_MACHINE  # a Unix socket has no address
        forwarded = _forwarded(request)
        local = peer.is_loopback and not forwarded and _names_this_machine(host_name(request))
        sender = self._behind(peer, _hops(request)) if forwarded else peer
        stranger = not (sender and self._trusts(sender))
        _current.set(Client(local, group(sender), stranger))  # each request has a task of its own
        return await handler(request)

    def _behind(self, peer: Address, hops: list[str]) -> Address | None:
        """Each proxy appends its peer, so only what trusted ones appended is believed."""
        if self._trusts(peer) and not hops:
            return None
        sender: Address | None = peer
        while sender and hops and self._trusts(sender):
            hop = hops.pop().strip()
            sender = parse(hop) or parse(without_port(hop))
        return sender

    def _trusts(self, address: Address) -> bool:
        return address.is_loopback or any(address in network for network in self._proxies)


def group(address: Address | None) -> str | None:
    """What limits count an address under. One IPv6 subscriber has a whole /64."""
    if address is None or address.is_loopback:
        return None
    if address.version == 4:
        return str(address)
    return str(ipaddress.IPv6Network((int(address), 64), strict=False))


def parse(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := parse(host)) else host.lower() == "localhost"


def host_name(request: web.Request) -> str:
    return without_port(request.headers.get("Host", "localhost"))


def without_port(site: str) -> str:
    """Of `name:port`, or `[address]:port`."""
    name = site[1:].partition("]")[0] if site.startswith("[") else site.partition(":")[0]
    return name.lower().removesuffix(".")


def _names_this_machine(name: str) -> bool:
    """A proxy that adds no header still passes on the name by which it was reached."""
    return is_loopback(name) or name.endswith(".localhost") or name in ("0.0.0.0", "::")


def _forwarded(request: web.Request) -> bool:
    if any(name.lower().startswith(_FORWARDING) for name in request.headers):
        return True
    # A bare `proxy_pass` in nginx adds no header and rewrites Host, but speaks in this odd way.
    return request.version == HttpVersion10 and request.headers.get("Connection") == "close"


def _hops(request: web.Request) -> list[str]:
    """The addresses that the request says it has passed through, the nearest last."""

    def tail(name: str) -> str:
        return ",".join(request.headers.getall(name, ()))[-_CHAIN:]

    if listed := tail("X-Forwarded-For") or tail("X-Real-IP"):
        return listed.split(",")
    return re.findall(r'(?i)\bfor="?([^";,]+)', tail("Forwarded"))
