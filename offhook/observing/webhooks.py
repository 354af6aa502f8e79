"""Tells a backend of each call's start and end, signed as Standard Webhooks are."""

import asyncio
import base64
import binascii
import hmac
import json
import logging
import time
from contextlib import suppress
from contextvars import Context
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import aiohttp

from offhook.core.call import Call
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.observer import CallObserver

log = logging.getLogger(__name__)

WAITS = (1.0, 5.0, 30.0, 120.0, 600.0, 1800.0, 1800.0)  # seconds between tries
MAX_WAITING = 10_000
_TIMEOUT = 10.0  # seconds
_AT_STOP = 2.0  # seconds for a last try
_SHORTEST_KEY = 24  # bytes


class Webhooks:
    def __init__(self, url: str, secret: str) -> None:
        self._url, self._key = url, b""
        with suppress(binascii.Error, ValueError):
            self._key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        if len(self._key) < _SHORTEST_KEY:
            how = "whsec_$(openssl rand -base64 32)"
            raise OffhookError(f"--webhook-url needs a --webhook-secret such as {how}")
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self._http: aiohttp.ClientSession | None = None

    def send(
        self, kind: str, data: dict[str, Any], after: "asyncio.Task[None] | None"
    ) -> "asyncio.Task[None] | None":
        """It waits for `after`, so that a call's end never comes before its start."""
        id = f"{data['id']}_{kind}"
        if len(self._tasks) >= MAX_WAITING:
            log.error("the webhook %s is lost: %d are waiting", id, MAX_WAITING)
            return None
        event = {"type": f"call.{kind}", "timestamp": datetime.now(UTC).isoformat(), "data": data}
        body = json.dumps(event, default=str).encode()
        self._tasks.add(
            task := asyncio.create_task(self._deliver(id, body, after), context=Context())
        )
        task.add_done_callback(self._tasks.discard)
        return task

    async def aclose(self) -> None:
        self._stopping.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_AT_STOP)
        if late := list(self._tasks):
            log.error("%d webhooks were not delivered before the stop", len(late))
            for task in late:
                task.cancel()
            await asyncio.wait(late)
        if self._http:
            await self._http.close()

    async def _deliver(self, id: str, body: bytes, after: "asyncio.Task[None] | None") -> None:
        if after:
            await asyncio.wait([after])
        for wait in (*WAITS, None):
            last = wait is None or self._stopping.is_set()
            if not (fault := await self._post(id, body)):
                return
            if last:
                return log.error("the webhook %s is lost: %s", id, fault)
            if wait == WAITS[0]:
                log.warning("the webhook %s will be sent again: %s", id, fault)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), wait)

    async def _post(self, id: str, body: bytes) -> str:
        """Returns what went wrong, if anything."""
        now = str(int(time.time()))
        signature = base64.b64encode(
            hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        )
        headers = {"webhook-id": id, "webhook-timestamp": now, "Content-Type": "application/json"}
        headers["webhook-signature"] = f"v1,{signature.decode()}"
        self._http = self._http or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT))
        try:
            async with self._http.post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                return "" if reply.status < 300 else f"the backend answered {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return f"the backend cannot be reached ({type(error).__name__})"


class CallWebhooks(CallObserver):
    """A call that its start hook refused gets neither."""

    def __init__(self, webhooks: Webhooks, call: Call) -> None:
        self._webhooks, self._call = webhooks, call
        self._began = False
        self._start: asyncio.Task[None] | None = None

    def note(self, event: Event) -> None:
        if not self._began and event["type"] in ("connected", "dial", "hangup"):
            self._began, self._start = True, self._webhooks.send("started", self._facts(), None)

    async def aclose(self) -> None:
        if self._began:
            call = self._call
            outcome = {"end_reason": call.end_reason, "answered_by": call.answered_by}
            self._webhooks.send(
                "ended", self._facts() | outcome | {"usage": asdict(call.usage)}, self._start
            )

    def _facts(self) -> dict[str, Any]:
        return {"id": self._call.id, "metadata": dict(self._call.metadata)}
