"""Who may start a call: trunks by their address, and phones by their password."""

import logging
from collections import Counter

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, secret
from offhook.http import clients
from offhook.http.rate_limit import RateLimit
from offhook.signaling.sip.digest import Verifier
from offhook.signaling.sip.network import group_of
from offhook.signaling.sip.transactions import Incoming

log = logging.getLogger(__name__)

STRANGER_RATE, STRANGER_BURST, ALL_STRANGERS = 20, 100, 500  # messages a second
GUESSES, GUESS_EVERY = 10, 60  # wrong passwords, and then the seconds for each further one
SHORTEST_PASSWORD = 12
_MOST_ADDRESSES = 10_000


class Admission:
    def __init__(self, settings: Settings, address: str) -> None:
        """`address` is the one that the server is bound to."""
        self.trunk: set[str] = set()
        self.in_calls = Counter[str]()
        """The addresses that calls in progress may hear from."""
        passwords = {user: secret(each) for user, each in (settings.sip_users or {}).items()}
        local = clients.is_loopback(address)
        if not local and any(len(each) < SHORTEST_PASSWORD for each in passwords.values()):
            raise OffhookError(
                f"--sip-users needs passwords of {SHORTEST_PASSWORD} characters or more"
            )
        self._networks = clients.networks(settings.sip_allow, "--sip-allow")
        self._open = local and not (passwords or self._networks) and settings.sip_port is not None
        self._verifier = Verifier(passwords) if passwords else None
        self._strangers: dict[str, RateLimit] = {}
        self._guesses: dict[str, RateLimit] = {}
        self._all_strangers = RateLimit("messages", ALL_STRANGERS)
        ways_in = self._open or passwords or self._networks or settings.sip_trunk
        if settings.sip_port is not None and not ways_in:
            log.warning("nobody can call --sip-port: give --sip-trunk, --sip-allow or --sip-users")

    def trusts(self, ip: str) -> bool:
        if self._open or ip in self.trunk:
            return True
        address = clients.parse(ip) if self._networks else None
        return bool(address and any(address in each for each in self._networks))

    def admits(self, ip: str) -> bool:
        """Whether a message from there is worth reading."""
        if ip in self.in_calls or self.trusts(ip):
            return True
        if not self._verifier:
            return False
        own = _limit(self._strangers, ip, STRANGER_RATE, STRANGER_BURST)
        return not (own.take() or self._all_strangers.take())

    def user(self, incoming: Incoming) -> str | None:
        """Who sent it, or "" for a trusted address. With None, it has been answered."""
        ip, request, verifier = incoming.flow.ip, incoming.request, self._verifier
        if self.trusts(ip):
            return ""
        if not verifier:
            incoming.respond(403)
        elif not (fields := verifier.given(request, ip)):
            incoming.respond(401, verifier.challenge(ip))
        elif (guesses := _limit(self._guesses, ip, 1 / GUESS_EVERY, GUESSES)).take(0):
            incoming.respond(403)
        elif not verifier.right(fields, request.method):
            guesses.take()
            log.warning("a wrong SIP password came from %s", ip)
            incoming.respond(403)
        elif verifier.spend(fields):
            return fields["username"]
        else:
            incoming.respond(401, verifier.challenge(ip, stale=True))
        return None


def _limit(table: dict[str, RateLimit], ip: str, rate: float, burst: int) -> RateLimit:
    group = group_of(ip)
    table[group] = limit = table.pop(group, None) or RateLimit("messages", rate, burst)
    if len(table) > _MOST_ADDRESSES:
        del table[next(iter(table))]
    return limit
