"""Callers that play a carrier's part, by its rules for queues and marks."""

import asyncio
import base64
import secrets
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from xml.etree import ElementTree

import aiohttp
from yarl import URL

from offhook.client.phone import PhoneCaller
from offhook.core.errors import OffhookError
from offhook.core.events import Event
from offhook.core.settings import secret
from offhook.core.validation import read_json
from offhook.media.formats import FORMATS
from offhook.signaling.phone.webhooks import twilio_signature
from offhook.transports.phone import audiosocket


class _StreamCaller(PhoneCaller):
    """Audio and marks share one queue. `clear` empties it, and returns the marks all the same."""

    _envelope: Mapping[str, str] = {}

    async def _webhook(self, carrier: str) -> ElementTree.Element:
        """Announce the call, and return the markup's `Stream`."""
        custom = dict(self._parameters)
        form = {"From": custom.pop("from"), "To": custom.pop("to")}
        form |= {"CallSid": self._id, "AccountSid": "AC" + "0" * 32}
        url = (self._url / f"v1/{carrier}/voice").with_query(custom)
        markup = await self._post(url, form, self._proof(url, form))
        if (stream := ElementTree.fromstring(markup).find("Connect/Stream")) is None:
            raise ValueError
        return stream

    def _proof(self, url: URL, form: Mapping[str, str]) -> dict[str, str]:
        return {}

    async def _open(self, stream: str, start: Event, headers: Mapping[str, str]) -> None:
        """The stream goes to the server that was called, whatever host its markup names."""
        url = self._url / "v1" / stream.rpartition("/v1/")[2]
        self._socket = await self._http.ws_connect(url, headers=headers)
        self._outbox: asyncio.Queue[Event] = asyncio.Queue()
        self._queue: asyncio.Queue[bytes | str] = asyncio.Queue()
        self._chunks = 0
        self._outbox.put_nowait({"event": "connected", "version": "1.0.0"})
        self._say("start", start)
        self._spawn(self._write())
        self._spawn(self._play_queue())

    def drop(self) -> None:
        self._end("the connection dropped")
        self._spawn(self._http.close())

    def _say(self, event: str, body: Event) -> None:
        self._outbox.put_nowait({"event": event, event: body, **self._envelope})

    def _send_audio(self, payload: bytes) -> None:
        place = {"chunk": str(self._chunks + 1), "timestamp": str(20 * self._chunks)}
        self._chunks += 1
        self._say(
            "media", {"track": "inbound", "payload": base64.b64encode(payload).decode(), **place}
        )

    def _press(self, digit: str) -> None:
        self._say("dtmf", {"digit": digit})

    async def _write(self) -> None:
        with suppress(OSError):
            while True:
                await self._socket.send_json(await self._outbox.get())

    async def _listen(self) -> None:
        async for message in self._socket:
            event = read_json(message.data) if message.type is aiohttp.WSMsgType.TEXT else {}
            match event if self._envelope.items() <= event.items() else None:
                case {"event": "media", "media": {"payload": payload}}:
                    self._queue.put_nowait(base64.b64decode(payload))
                case {"event": "mark", "mark": {"name": str(name)}}:
                    self._queue.put_nowait(name)
                case {"event": "clear"}:
                    while not self._queue.empty():
                        if isinstance(item := self._queue.get_nowait(), str):
                            self._say("mark", {"name": item})

    async def _play_queue(self) -> None:
        due = 0.0
        while True:
            ran_dry, item = self._queue.empty(), await self._queue.get()
            due = time.monotonic() if ran_dry else due
            if isinstance(item, str):
                self._say("mark", {"name": item})
            elif not self.ended:
                due += self._sound(item)
                await asyncio.sleep(due - time.monotonic())

    async def _hang_up(self) -> None:
        await self._socket.send_json({"event": "stop", "stop": {}, **self._envelope})
        await self._socket.close()


class TwilioCaller(_StreamCaller):
    async def _connect(self) -> None:
        stream = await self._webhook("twilio")
        self._use(FORMATS["pcmu"], FORMATS["pcmu"])
        self._envelope = {"streamSid": f"MZ{secrets.token_hex(16)}"}
        start = {
            **self._envelope,
            "accountSid": "AC" + "0" * 32,
            "callSid": self._id,
            "tracks": ["inbound"],
            "customParameters": {each.get("name"): each.get("value") for each in stream},
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
        }
        await self._open(stream.get("url", ""), start, self._signature(stream.get("url", ""), {}))

    def _proof(self, url: URL, form: Mapping[str, str]) -> dict[str, str]:
        base = (self._settings.public_url or str(self._url)).rstrip("/")
        return self._signature(base + str(url).removeprefix(str(self._url).rstrip("/")), form)

    def _signature(self, url: str, form: Mapping[str, str]) -> dict[str, str]:
        token = secret(self._settings.twilio_auth_token)
        return {"X-Twilio-Signature": twilio_signature(token, url, form.items())} if token else {}


class TelnyxCaller(_StreamCaller):
    """Only Telnyx can sign a webhook, so with a token the call comes as under Call Control."""

    async def _connect(self) -> None:
        format, custom = FORMATS[self._settings.telnyx_format], dict(self._parameters)
        self._use(format, format)
        audio = {"encoding": format.codec.upper(), "sample_rate": format.sample_rate, "channels": 1}
        start: Event = {"call_control_id": self._id, "media_format": audio}
        start |= {"from": custom.pop("from"), "to": custom.pop("to")}
        if token := secret(self._settings.telnyx_stream_token):
            proof = {"X-Telnyx-Streaming-Auth-Token": token}
            await self._open("telnyx/stream", start | {"custom_parameters": custom}, proof)
        else:
            await self._open((await self._webhook("telnyx")).get("url", ""), start, {})


class AsteriskCaller(PhoneCaller):
    """It has no queue: audio plays as it arrives, and anything else but a hang-up is fatal."""

    async def _connect(self) -> None:
        if not (port := self._settings.audiosocket_port):
            raise OffhookError("--as asterisk needs --audiosocket-port")
        self._id = await self._post(
            self._url / "v1/asterisk/calls", self._parameters, self._headers
        )
        id = uuid.UUID(self._id).bytes
        self._use(FORMATS[self._settings.audiosocket_format], FORMATS["l16"])
        self._reader, self._writer = await asyncio.open_connection(self._url.host, port)
        self._writer.write(audiosocket.pack(audiosocket.ID, id))

    def drop(self) -> None:
        """In the middle of a message, since a close between two is Asterisk's hang-up."""
        self._writer.write(audiosocket.pack(audiosocket.AUDIO, bytes(320))[:100])
        self._end("the connection dropped")
        self._writer.write_eof()

    def _send_audio(self, payload: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(audiosocket.pack(audiosocket.AUDIO, payload))

    def _press(self, digit: str) -> None:
        self._writer.write(audiosocket.pack(audiosocket.DIGIT, digit.encode()))

    async def _listen(self) -> None:
        try:
            while (message := await audiosocket.unpack(self._reader))[0] == audiosocket.AUDIO:
                self._sound(message[1])
        finally:
            self._writer.close()

    async def _hang_up(self) -> None:
        self._writer.close()


CALLERS: dict[str, type[PhoneCaller]] = {
    "twilio": TwilioCaller,
    "telnyx": TelnyxCaller,
    "asterisk": AsteriskCaller,
}
