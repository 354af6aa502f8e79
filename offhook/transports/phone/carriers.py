"""How carriers differ during a call, and Twilio and Telnyx: their messages and their APIs."""

import asyncio
import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree.ElementTree import Element, tostring

import aiohttp
from yarl import URL

from offhook.core.errors import BackendError, Failure
from offhook.core.settings import Settings, secret
from offhook.core.validation import read_json, read_object
from offhook.engines.service import error_message
from offhook.media.formats import FORMATS, LINEAR, Format

RING = 30  # seconds for which a transfer rings
_ENCODINGS = {"audio/x-mulaw": "pcmu", "audio/x-alaw": "pcma", "audio/x-l16": LINEAR}  # Twilio's
_LINEAR_SAMPLE_RATES = (8_000, 16_000, 24_000, 48_000)
_API_SECONDS = 10.0
_RETRY_WAITS = (0.5, 1.5)  # seconds, between the tries of a hang-up
_CALL_HAS_ENDED = "90018"  # Telnyx's error code
_MAX_QUERY = 1_000  # characters: Twilio takes 4,000 of markup, and XML lengthens each `&`
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Refused(BackendError):
    """The carrier's API said no, and would say so again."""


class _CallEnded(Refused):
    """The call is over already."""


class Carrier(ABC):
    """One call, as its carrier knows it."""

    name: str
    in_order = True
    call_control = False
    says_stop = True
    """Or else it only closes the socket when the caller hangs up."""
    chunk = 1
    """The frames that a message of audio must have."""
    outbound: Format
    """Of the audio that we send. It is there once `read_start` has returned."""

    def __init__(self, settings: Settings, announced: Mapping[str, str] | None) -> None:
        """`announced` is what a webhook said of the call, if one did."""
        self.metadata: Mapping[str, str] = {}
        self.envelope: Mapping[str, str] = {}
        """What every message to the carrier must hold."""
        self._settings = settings
        self._announced = announced

    @property
    def call_id(self) -> str:
        return self.metadata.get("call_id", "")

    @abstractmethod
    def read_start(self, message: dict[str, Any]) -> Format:
        """Take in a stream's `start`, and return the format of the audio that will come."""

    def read(self, message: str | bytes) -> Any:
        """A message of the carrier's, as Twilio would have put it. Or a `ValueError`."""
        return read_json(message, lenient=True)

    def media(self, payload: bytes) -> str | bytes:
        return self._message("media", media={"payload": base64.b64encode(payload).decode()})

    def mark(self, name: str) -> str:
        return self._message("mark", mark={"name": name})

    def clear(self) -> str:
        return self._message("clear")

    async def transfer(self, number: str, callback: str) -> str:
        """Returns the status that its API gives. The outcome comes later, at `callback`."""
        raise Failure(f"a call from {self.name} can be transferred only with a briefing")

    async def place(self, to: str, caller: str, callback: str) -> None:
        """Dial. The carrier tells `callback` how that goes."""
        raise NotImplementedError

    async def restart_stream(self, url: str) -> None:
        """Only under Call Control. With markup, the answer to a callback does it."""
        raise NotImplementedError

    async def hang_up(self) -> None:  # noqa: B027
        """With markup, closing the stream does it."""

    def _message(self, event: str, **body: object) -> str:
        return json.dumps({"event": event, **self.envelope, **body}, separators=(",", ":"))

    def _describe(self, details: Mapping[str, object], outbound: Format) -> None:
        """The first stream settles these. A later one brings the caller back from a transfer."""
        if not hasattr(self, "outbound"):
            self.metadata, self.outbound = {**texts(details), **(self._announced or {})}, outbound

    def _dial(self, number: str, callback: str) -> str:
        """The carrier tells `callback` of an answer, and asks it what to do once the dial is over.

        The custom parameters go with that question, for a node that no longer has the call.
        """
        own = ("from", "to", "call_id", "account_id", "transfer_failed")
        query = urlencode({name: value for name, value in self.metadata.items() if name not in own})
        action = f"{callback}?{query}" if 0 < len(query) <= _MAX_QUERY else callback
        noun = "Sip" if number.startswith("sip") else "Number"
        party = Element(noun, statusCallback=callback, statusCallbackEvent="answered")
        party.text = number
        return markup(tag("Dial", party, action=action, timeout=str(RING)))


class Twilio(Carrier):
    name = "twilio"

    def read_start(self, message: dict[str, Any]) -> Format:
        start = message["start"]
        audio = start.get("mediaFormat") or {}
        format = audio_format(audio.get("encoding"), audio.get("sampleRate"))
        ids = texts({"call_id": start.get("callSid"), "account_id": start.get("accountSid")})
        self.envelope = {"streamSid": str(message.get("streamSid") or start["streamSid"])}
        self._describe((start.get("customParameters") or {}) | ids, format)
        return format

    async def transfer(self, number: str, callback: str) -> str:
        if not secret(self._settings.twilio_auth_token):
            raise Failure("a transfer needs --twilio-auth-token")
        order = {"Twiml": self._dial(number, callback)}
        return _status(await self._post("Calls", f"{self.call_id}.json", data=order))

    async def place(self, to: str, caller: str, callback: str) -> None:
        settings = self._settings
        self._describe({"account_id": settings.twilio_account_sid}, FORMATS["pcmu"])
        order = [("To", to), ("From", caller), ("Url", f"{callback}?answered=1")]
        order += [
            ("Timeout", f"{settings.dial_timeout:.0f}"),
            ("TimeLimit", str(_longest(settings))),
        ]
        order += [("StatusCallback", callback)]
        order += [("StatusCallbackEvent", each) for each in ("ringing", "completed")]
        placed = await self._post("Calls.json", data=order)
        self.metadata = {**self.metadata, **texts({"call_id": placed.get("sid")})}

    async def hang_up(self) -> None:
        """A call that still rings has no stream to close."""
        if not self.envelope:
            await self._post("Calls", f"{self.call_id}.json", data={"Status": "completed"})

    async def _post(self, *path: str, **body: Any) -> dict[str, Any]:
        api, account = self._settings.twilio_api_url, self.metadata.get("account_id", "")
        login = f"{account}:{secret(self._settings.twilio_auth_token)}".encode()
        url = _url(api, "2010-04-01/Accounts", account, *path)
        return await _post("Twilio", url, f"Basic {base64.b64encode(login).decode()}", **body)


class Telnyx(Carrier):
    """A call comes by TeXML, whose webhook announces it, or else by Call Control.

    Telnyx names no byte order for linear audio. Its own client, team-telnyx/eva, is little-endian.
    """

    name = "telnyx"
    in_order = False

    def read_start(self, message: dict[str, Any]) -> Format:
        start, self.call_control = message["start"], self._announced is None
        audio = start.get("media_format") or {}
        format = audio_format(audio.get("encoding"), audio.get("sample_rate"))
        custom = start.get("custom_parameters") or {}
        if isinstance(custom, list):
            custom = {each["name"]: each["value"] for each in custom}
        own = {name: start.get(name) for name in ("from", "to", "client_state")}
        outbound = format if self.call_control else FORMATS[self._settings.telnyx_format]
        self._describe(custom | texts(own | {"call_id": start.get("call_control_id")}), outbound)
        return format

    async def transfer(self, number: str, callback: str) -> str:
        if not secret(self._settings.telnyx_api_key):
            raise Failure("a transfer needs --telnyx-api-key")
        if self.call_control:
            order = {"to": number, "timeout_secs": RING, "webhook_url": callback}
            return _status(await self._command("transfer", order))
        path = ("v2/texml/Accounts", self.metadata.get("account_id", ""), "Calls", self.call_id)
        return _status(await self._post(*path, data={"Texml": self._dial(number, callback)}))

    async def place(self, to: str, caller: str, callback: str) -> None:
        settings, self.call_control = self._settings, True
        self._describe({}, FORMATS[settings.telnyx_format])
        order = {"connection_id": settings.telnyx_connection_id, "to": to, "from": caller}
        limits = {
            "timeout_secs": max(5, round(settings.dial_timeout)),
            "time_limit_secs": _longest(settings),
        }
        match await self._post("v2/calls", json={**order, **limits, "webhook_url": callback}):
            case {"data": {"call_control_id": str(id)}}:
                self.metadata = {"call_id": id}

    async def restart_stream(self, url: str) -> None:
        order = {
            "stream_url": url,
            "stream_bidirectional_mode": "rtp",
            "stream_bidirectional_codec": self.outbound.codec.upper(),
            "stream_bidirectional_sampling_rate": self.outbound.sample_rate,
        }
        await self._command("streaming_start", order)

    async def hang_up(self) -> None:
        """Under Call Control, a call outlives its stream. Hanging up twice does no harm."""
        if not self.call_control:
            return
        if not secret(self._settings.telnyx_api_key):
            raise Failure("a hang-up under Call Control needs --telnyx-api-key")
        for wait in (*_RETRY_WAITS, None):
            try:
                with suppress(_CallEnded):
                    await self._command("hangup", {})
                return
            except BackendError as error:
                if wait is None or isinstance(error, Refused):
                    raise
                await asyncio.sleep(wait)

    async def _command(self, action: str, order: Mapping[str, Any]) -> dict[str, Any]:
        return await self._post("v2/calls", self.call_id, "actions", action, json=order)

    async def _post(self, *path: str, **body: Any) -> dict[str, Any]:
        url, key = _url(self._settings.telnyx_api_url, *path), secret(self._settings.telnyx_api_key)
        return await _post("Telnyx", url, f"Bearer {key}", **body)


def tag(name: str, /, *children: Element, **attributes: str) -> Element:
    element = Element(name, attributes)
    element.extend(children)
    return element


def markup(*verbs: Element) -> str:
    """A document of TwiML or TeXML."""
    return _NOT_XML.sub("\ufffd", tostring(tag("Response", *verbs), "unicode"))


def audio_format(encoding: object, sample_rate: Any) -> Format:
    name = str(encoding or "pcmu").lower()
    if (codec := _ENCODINGS.get(name, name)) in ("pcmu", "pcma", "g722"):
        return FORMATS[codec]
    if codec == LINEAR and int(sample_rate or 8_000) in _LINEAR_SAMPLE_RATES:
        return Format(codec, int(sample_rate or 8_000))
    raise Failure("the audio is not supported", f"{encoding} at {sample_rate} Hz"[:80])


def texts(values: Mapping[str, object]) -> dict[str, str]:
    return {str(name): str(value) for name, value in values.items() if value is not None}


def _url(base: str, route: str, *segments: str) -> URL:
    path = "".join(f"/{quote(segment, safe=':')}" for segment in segments)
    return URL(f"{base.rstrip('/')}/{route}{path}", encoded=True)


def _longest(settings: Settings) -> int:
    """The carrier's own limit on a call, within its range. It holds if this server fails."""
    return min(max(30, round(settings.dial_max_length)), 14_400)


def _status(result: dict[str, Any]) -> str:
    match result:
        case {"data": {"result": str(status)}} | {"status": str(status)} if status:
            return status
    return "accepted"


async def _post(who: str, url: URL, authorization: str, **body: Any) -> dict[str, Any]:
    """Sent once. Unless it raises `Refused`, it may have acted."""
    try:
        async with (
            asyncio.timeout(_API_SECONDS),
            aiohttp.request(
                "POST", url, headers={"Authorization": authorization}, allow_redirects=False, **body
            ) as response,
        ):
            text = await response.text(errors="replace")
    except TimeoutError:
        raise BackendError(f"{who} did not answer within {_API_SECONDS:g} s") from None
    except aiohttp.ClientError:
        raise BackendError(f"{who} cannot be reached", where=f"{url.host}:{url.port}") from None
    result = {}
    with suppress(ValueError):
        result = read_object(text, "the answer", lenient=True)
    if response.status < 300:
        return result
    match result:
        case {"errors": [error, *_]} | ({"message": _} as error):
            why = " ".join(error_message(error).split())[:300]
        case _:
            error, why = None, response.reason or "no reason given"
    if response.status == 429 or response.status >= 500:  # these pass
        raise BackendError(f"{who} answered {response.status}", why)
    ended = isinstance(error, dict) and error.get("code") == _CALL_HAS_ENDED
    raise (_CallEnded if ended else Refused)(f"{who} answered {response.status}", why)
