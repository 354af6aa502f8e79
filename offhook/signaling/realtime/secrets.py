"""Client secrets: short-lived keys that can start a Realtime session and do nothing else."""

import hashlib
import json
import secrets
import time
from typing import Literal, NamedTuple

from pydantic import Field

from offhook.signaling.http import Refusal
from offhook.signaling.realtime.config import Config
from offhook.signaling.realtime.wire import Json, Strict

PREFIX = "ek_"
MAX_SECRETS = 10_000
MAX_KEPT = 64 * 2**20  # characters of their configurations


class _Expiry(Strict):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(Strict):
    expires_after: _Expiry = _Expiry()
    session: Json = Field(default_factory=dict)


class _Secret(NamedTuple):
    expires_at: int
    config: str


class Secrets:
    def __init__(self) -> None:
        self._issued: dict[bytes, _Secret] = {}
        self._kept = 0

    def issue(self, config: Config, seconds: int) -> tuple[str, int]:
        """The secret, and when it expires."""
        now = time.time()
        if self._full:
            self._issued = {k: each for k, each in self._issued.items() if each.expires_at > now}
            self._kept = sum(len(each.config) for each in self._issued.values())
        if self._full:
            raise Refusal(503, "too many client secrets have yet to expire")
        value = PREFIX + secrets.token_hex(24)
        secret = self._issued[_digest(value)] = _Secret(
            int(now) + seconds, config.model_dump_json()
        )
        self._kept += len(secret.config)
        return value, secret.expires_at

    def redeem(self, value: str) -> Config | None:
        secret = self._issued.get(_digest(value))
        if secret and time.time() < secret.expires_at:
            return Config.model_validate(json.loads(secret.config))
        return None

    @property
    def _full(self) -> bool:
        return len(self._issued) >= MAX_SECRETS or self._kept >= MAX_KEPT


def _digest(value: str) -> bytes:
    """So that the time a look-up takes tells nothing about a secret."""
    return hashlib.sha256(value.encode(errors="replace")).digest()
