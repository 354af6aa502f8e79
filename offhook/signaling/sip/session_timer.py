"""Session timers (RFC 4028), which end a call whose other side has vanished."""

import asyncio
from collections.abc import Callable

from offhook.core.clock import Alarm
from offhook.signaling.sip.message import Headers, Message, number, parameters


class SessionTimer:
    def __init__(self, refresh: Callable[[], object], expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._refresh, self._expire = Alarm(self._loop, refresh), Alarm(self._loop, expire)
        self._seconds = 0

    @property
    def asking(self) -> Headers:
        """For our own refresh."""
        return [("Session-Expires", f"{self._seconds};refresher=uac")]

    def on_request(self, request: Message) -> Headers:
        """Returns the headers for its 2xx."""
        header, supported = request.get("session-expires"), "timer" in request.all("supported")
        theirs = supported and parameters(header).get("refresher", "uac") == "uac"
        if not self._start(number(header) or 0, ours=not theirs):
            return []
        agreed = "Session-Expires", f"{self._seconds};refresher={'uac' if theirs else 'uas'}"
        return [agreed, *[("Require", "timer")] * supported]

    def on_response(self, response: Message) -> None:
        """One that knows nothing of timers leaves the refreshing with us."""
        header = response.get("session-expires")
        self._start(number(header) or self._seconds, parameters(header).get("refresher") != "uas")

    def retry(self, seconds: float) -> None:
        self._refresh.set(self._loop.time() + seconds)

    def stop(self) -> None:
        self._start(0, ours=False)

    def _start(self, seconds: int, ours: bool) -> bool:
        now, self._seconds = self._loop.time(), seconds
        self._refresh.set(now + seconds / 2 if seconds and ours else None)
        self._expire.set(now + seconds - min(32, seconds / 3) if seconds else None)
        return bool(seconds)
