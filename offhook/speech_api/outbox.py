"""The sending half of a speech socket, which lets synthesis run a bounded way ahead."""

import asyncio
from collections import deque
from typing import Any

from aiohttp import web

from offhook.speech_api import limits

_OVERHEAD = 256  # bytes that any message counts for


class Outbox:
    """It numbers and counts what it really sends, so the counts hold after a cancel too."""

    def __init__(self, socket: web.WebSocketResponse) -> None:
        self.finished = 0
        """How many utterances have had their `session.done`."""
        self._socket = socket
        self._queue: deque[tuple[dict[str, Any] | bytes, int]] = deque()  # with bytes of audio
        self._weight = 0
        self._changed = asyncio.Event()
        self._cancelled = 0  # every utterance before this one is to end at once
        self._sentences = 0
        self._sent: int | None = None  # bytes of the unit that is open

    async def put(self, message: dict[str, Any] | bytes, audio: int = 0) -> None:
        while self._weight >= limits.UNSENT:
            await self._change()
        audio = len(message) if isinstance(message, bytes) else audio
        self._queue.append((message, audio))
        self._weight += audio + _OVERHEAD
        self._changed.set()

    def cancel(self, utterances: int) -> None:
        """Drop what waits, and end each of the first `utterances` that has not ended."""
        self._queue.clear()
        self._weight, self._cancelled = 0, utterances
        self._changed.set()

    async def run(self) -> None:
        while True:
            if self.finished < self._cancelled:
                if self._sent is not None:
                    await self._send({"type": "audio.done", "error": False, "cancelled": True})
                await self._send({"type": "session.done", "cancelled": True})
            elif self._queue:
                message, audio = self._queue.popleft()
                self._weight -= audio + _OVERHEAD
                self._changed.set()
                if self._sent is not None:
                    self._sent += audio
                await self._send(message)
            else:
                await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _send(self, message: dict[str, Any] | bytes) -> None:
        async with asyncio.timeout(limits.UNREAD):
            if isinstance(message, bytes):
                await self._socket.send_bytes(message)
            else:
                await self._socket.send_json(self._numbered(message))

    def _numbered(self, message: dict[str, Any]) -> dict[str, Any]:
        where = {"utterance_index": self.finished, "sentence_index": self._sentences}
        match message["type"]:
            case "audio.start":
                self._sent = 0
            case "audio.done":
                where["total_bytes"] = self._sent or 0
                self._sent, self._sentences = None, self._sentences + 1
            case "error" if self._sent is None:  # a unit that never started
                self._sentences += 1
            case "session.done":
                where["total_sentences"] = where.pop("sentence_index")
                self.finished, self._sentences = self.finished + 1, 0
        return message | where
