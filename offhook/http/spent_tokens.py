"""The tokens that have started their calls, as empty files that outlast the process.

Creating a file that must not exist is atomic, so nodes that share the folder need no lock.
"""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from offhook.core.settings import Settings
from offhook.http.clients import Client
from offhook.http.errors import Refusal
from offhook.http.tokens import Grant

log = logging.getLogger(__name__)

USED = "the token has already been used; get a new one"
_SWEEP_EVERY = 600  # seconds; a file is kept as long after its token expires, for slow clocks


class SpentTokens:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.token_dir or platformdirs.user_cache_path("offhook") / "tokens"
        # No other server stands beside, or takes over from, one on a port picked at random.
        self._scope = "" if settings.port or settings.token_dir else secrets.token_hex()
        self._swept_at = 0.0

    @contextmanager
    def spending(self, grant: Grant, client: Client) -> Iterator[None]:
        """Around a request for a call. The token is given back if no call starts."""
        mark = self._take(grant)
        try:
            yield
        finally:
            if not client.started_call:
                mark.unlink(missing_ok=True)

    def _take(self, grant: Grant) -> Path:
        if time.time() > self._swept_at + _SWEEP_EVERY:
            self._swept_at = time.time()
            asyncio.get_running_loop().run_in_executor(None, self.sweep)
        name = hashlib.sha256((self._scope + grant.id).encode()).hexdigest()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            for use in range(grant.calls):
                with suppress(FileExistsError):
                    mark = self._folder / f"{int(grant.exp)}-{name}-{use}.used"
                    mark.touch(exist_ok=False)
                    return mark
        except OSError as error:
            log.error("cannot write to %s: %s; set --token-dir", self._folder, error.strerror)
            raise Refusal(
                500, "the server cannot note used tokens; its log has the cause"
            ) from None
        raise Refusal(401, USED)

    def sweep(self) -> None:
        """Forget the tokens that have expired."""
        with suppress(OSError):
            for mark in self._folder.glob("*.used"):
                expiry = mark.name.partition("-")[0]
                if expiry.isdecimal() and int(expiry) + _SWEEP_EVERY < time.time():
                    mark.unlink(missing_ok=True)
