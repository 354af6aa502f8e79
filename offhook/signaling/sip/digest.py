"""Digest authentication (RFC 3261 and RFC 8760): asking for it, and giving it."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple

from offhook.signaling.proofs import same
from offhook.signaling.sip.message import Headers, Message, number, parameters, quoted

REALM = "offhook"
NONCE_LIFE = 300  # seconds
_MOST_USED = 50_000
_HASHES = {"MD5": "md5", "SHA-256": "sha256"}


class Login(NamedTuple):
    user: str
    password: str


def _fields(header: str) -> dict[str, str]:
    scheme, _, rest = header.partition(" ")
    return parameters(rest, ",") if scheme.lower() == "digest" else {}


def proof(fields: Mapping[str, str], password: str, method: str) -> str:
    def hashed(*parts: str) -> str:
        data = ":".join(parts).encode(errors="surrogateescape")
        return hashlib.new(_HASHES[fields.get("algorithm", "MD5").upper()], data).hexdigest()

    counted = [fields[name] for name in ("nc", "cnonce", "qop")] if "qop" in fields else []
    account = hashed(fields["username"], fields["realm"], password)
    return hashed(account, fields["nonce"], *counted, hashed(method, fields["uri"]))


def answer(challenge: Message, request: Message, login: Login) -> tuple[str, str] | None:
    """The header that answers a 401 or a 407, unless it asks for something else than a digest."""
    proxy = challenge.status == 407
    for asked in map(
        _fields, challenge.lines("proxy-authenticate" if proxy else "www-authenticate")
    ):
        algorithm, kinds = asked.get("algorithm", "MD5").upper(), asked.get("qop", "auth")
        if "nonce" not in asked or algorithm not in _HASHES:
            continue
        if "auth" not in map(str.strip, kinds.split(",")):
            continue
        texts: dict[str, str] = {name: asked[name] for name in ("nonce", "opaque") if name in asked}
        texts |= {"username": login.user, "realm": asked.get("realm", ""), "uri": request.uri}
        tokens = {"algorithm": algorithm}
        if "qop" in asked:
            texts["cnonce"] = secrets.token_hex(8)
            tokens |= {"qop": "auth", "nc": "00000001"}
        texts["response"] = proof(texts | tokens, login.password, request.method)
        written = {name: quoted(text) for name, text in texts.items()} | tokens
        value = "Digest " + ", ".join(map("=".join, written.items()))
        return "Proxy-Authorization" if proxy else "Authorization", value
    return None


class Verifier:
    """A nonce holds its time and a signature of the peer's address, so asking costs no memory."""

    def __init__(self, passwords: Mapping[str, str]) -> None:
        self._passwords = passwords
        self._key = secrets.token_bytes(32)
        self._used: dict[tuple[str, str], None] = {}

    def challenge(self, ip: str, stale: bool = False) -> Headers:
        """Only MD5 is offered, since many phones give up at a challenge that they do not know."""
        nonce = self._nonce(f"{int(time.monotonic())}.{secrets.token_hex(4)}", ip)
        value = f'Digest realm="{REALM}", nonce="{nonce}", algorithm=MD5, qop="auth"'
        return [("WWW-Authenticate", value + ", stale=true" * stale)]

    def given(self, request: Message, ip: str) -> dict[str, str] | None:
        """Its credentials, if they answer a challenge that went to this address."""
        for fields in map(_fields, request.lines("authorization")):
            nonce = fields.get("nonce", "")
            if same(nonce, self._nonce(nonce.rpartition(".")[0], ip)):
                return fields
        return None

    def right(self, fields: Mapping[str, str], method: str) -> bool:
        try:
            password = self._passwords[fields["username"]]
            return same(fields["response"].lower(), proof(fields, password, method))
        except KeyError:
            return False

    def spend(self, fields: Mapping[str, str]) -> bool:
        """Whether they are recent, and have not been used before."""
        use = fields["nonce"], fields.get("nc", "") * ("qop" in fields)
        if use in self._used or time.monotonic() > (number(use[0]) or 0) + NONCE_LIFE:
            return False
        self._used[use] = None
        if len(self._used) > _MOST_USED:
            del self._used[next(iter(self._used))]
        return True

    def _nonce(self, stamp: str, ip: str) -> str:
        signed = f"{stamp} {ip}".encode(errors="replace")
        return f"{stamp}.{hmac.digest(self._key, signed, 'sha256')[:16].hex()}"
