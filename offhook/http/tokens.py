"""Short-lived credentials for browsers. They are signed with the key, so any node can read them.

A token is a plain JWT. A Realtime client secret is the same with the session's configuration among
its claims, and those compressed, since it must fit in a header.
"""

import hashlib
import json
import secrets
import time
import zlib
from typing import Any

import jwt
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from offhook.core.validation import problems, read_object
from offhook.http import bodies
from offhook.http.errors import Refusal

AUDIENCE = "offhook"
SECRET_PREFIX = "ek_"
LONGEST_LIFE = 86_400
MAX_CALLS = 100  # that one token may be good for
MAX_METADATA = 4_096  # bytes as JSON
MAX_SECRET = 48 * 1024  # characters
_MAX_BODY = 64 * 1024
_SKEW = 60  # seconds by which the clock of whoever made a token may be ahead


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    metadata: dict[str, str] = {}
    expires_in: int = Field(default=600, ge=1, le=LONGEST_LIFE)
    calls: int = Field(default=1, ge=1, le=MAX_CALLS)


class Grant(BaseModel):
    """The claims of a token."""

    id: str
    """No claim, but the SHA-256 of them all as they were signed, which has only one spelling."""
    exp: float
    calls: int = Field(default=1, ge=1, le=MAX_CALLS)
    metadata: dict[str, str] = {}
    session: dict[str, Any] = {}

    def check_time(self) -> None:
        left = self.exp - time.time()
        if left <= 0:
            raise Refusal(401, "the token has expired")
        if not left <= LONGEST_LIFE + _SKEW:
            raise Refusal(401, f"the token's exp may be at most {LONGEST_LIFE:,} seconds away")


class _Compressed(jwt.PyJWT):
    """PyJWT calls these only to sign, and after it has checked a signature."""

    def _encode_payload(self, payload: dict[str, Any], *args: Any, **options: Any) -> bytes:
        return zlib.compress(super()._encode_payload(payload, *args, **options))

    def _decode_payload(self, decoded: dict[str, Any]) -> dict[str, Any]:
        return super()._decode_payload({"payload": zlib.decompress(decoded["payload"])})


class TokenIssuer:
    def __init__(self, key: str | None) -> None:
        # HMAC pads a key with zeros anyway. Done here, it stops PyJWT's warning at each use.
        self._key = key.encode(errors="replace").ljust(32, b"\0") if key else secrets.token_hex()

    async def create(self, request: web.Request) -> web.Response:
        """`POST /v1/tokens`."""
        body = await bodies.read(request, _MAX_BODY) or b"{}"
        try:
            asked = TokenRequest.model_validate(read_object(body, "the body"))
        except ValueError as error:
            why = problems(error)[0] if isinstance(error, ValidationError) else error
            raise Refusal(400, str(why)) from None
        token, exp = self.issue(asked.expires_in, asked.metadata, calls=asked.calls)
        return web.json_response({"token": token, "expires_at": exp}, headers=bodies.NO_STORE)

    def issue(
        self,
        seconds: int,
        metadata: dict[str, str],
        session: dict[str, Any] | None = None,
        calls: int = 1,
    ) -> tuple[str, int]:
        """A token, or given a `session` a client secret; and when it expires."""
        if len(json.dumps(metadata)) > MAX_METADATA:
            raise Refusal(400, f"metadata may have at most {MAX_METADATA:,} bytes", "metadata")
        exp = int(time.time()) + seconds
        claims = {"aud": AUDIENCE, "exp": exp, "jti": secrets.token_hex(8), "metadata": metadata}
        claims["calls"] = calls
        if session is None:
            return jwt.encode(claims, self._key, "HS256"), exp
        secret = _Compressed().encode({**claims, "session": session}, self._key, "HS256")
        if len(secret := SECRET_PREFIX + secret) > MAX_SECRET:
            why = f"the session makes a secret of {len(secret):,} characters, and {MAX_SECRET:,}"
            raise Refusal(400, f"{why} is the most; shorten its instructions or tools", "session")
        return secret, exp

    def read(self, given: str) -> Grant | None:
        """None unless it was signed with this key. It may have expired."""
        reader = _Compressed() if given.startswith(SECRET_PREFIX) else jwt.PyJWT()
        try:
            claims = reader.decode(
                given.removeprefix(SECRET_PREFIX).encode(errors="replace"),
                self._key,
                ["HS256"],
                {"verify_exp": False, "verify_iat": False},
                audience=AUDIENCE,
                leeway=_SKEW,
            )
            signed = given.split(".")[1].encode(errors="replace")
            return Grant.model_validate(claims | {"id": hashlib.sha256(signed).hexdigest()})
        except (jwt.DecodeError, jwt.InvalidAlgorithmError, zlib.error):
            return None
        except jwt.InvalidTokenError as error:
            raise Refusal(401, f"the token cannot be used: {str(error)[:200]}") from None
        except ValidationError as error:
            raise Refusal(401, f"the token cannot be used: {problems(error)[0]}") from None
