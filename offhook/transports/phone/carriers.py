"""How Twilio and Telnyx differ: their proofs, their markup, their envelopes and their APIs."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree.ElementTree import Element, SubElement, tostring

import aiohttp
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from yarl import URL

from offhook.core.errors import BackendError, Failure
from offhook.core.settings import Settings, secret
from offhook.core.validation import read_object
from offhook.engines.service import error_message
from offhook.media.codecs import CODECS
from offhook.media.formats import FORMATS, LINEAR, Format

Form = Iterable[tuple[str, str]]

RING = 30  # seconds for which a transfer rings
HANG_UP, NOTHING = "<Response><Hangup /></Response>", "<Response />"
ENCODINGS = {
    "audio/x-mulaw": "pcmu", "audio/x-alaw": "pcma", "audio/x-l16": LINEAR,
    "pcmu": "pcmu", "pcma": "pcma", "g722": "g722", "l16": LINEAR,
}  # fmt: skip
_LINEAR_RATES = (8_000, 16_000, 24_000, 48_000)
_API_SECONDS = 10.0
_HANG_UP_WAITS = (0.0, 0.5, 1.5)  # seconds before each try
_CALL_HAS_ENDED = "90018"  # Telnyx's error code
_MAX_QUERY = 1_000  # characters: Twilio takes 4,000 of markup, and XML lengthens each `&`
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Refused(BackendError):
    """The carrier's API said no, and would say so again."""

    def __init__(self, summary: str, detail: str, code: object) -> None:
        super().__init__(summary, detail)
        self.code = code


@dataclass(frozen=True)
class Start:
    """What a stream says of its call."""

    metadata: dict[str, str]
    inbound: Format
    outbound: Format
    envelope: dict[str, str]
    """What every message to the carrier must hold."""


class Twilio:
    name = "twilio"
    in_order = True
    call_control = False
    SIGNATURE = "X-Twilio-Signature"

    def __init__(self, settings: Settings, ticket: Mapping[str, str]) -> None:
        """`ticket` is what the webhook said of the call."""
        self._ticket = ticket
        self._token = secret(settings.twilio_auth_token)
        self._api = settings.twilio_api_url

    def signed(self, url: str, form: Form, headers: Mapping[str, str]) -> bool:
        given = headers.get(self.SIGNATURE, "")
        return bool(self._token) and any(
            _same(given, twilio_signature(self._token, each, form)) for each in _spellings(url)
        )

    def answer(self, stream: str) -> str:
        """The call ends when the stream does, since no verb follows."""
        response = Element("Response")
        element = SubElement(SubElement(response, "Connect"), "Stream", url=stream)
        for name, value in self._ticket.items():
            SubElement(element, "Parameter", name=name, value=value)
        return _xml(response)

    def start(self, message: dict[str, Any]) -> Start:
        start = message["start"]
        audio = start.get("mediaFormat") or {}
        format = _format(audio.get("encoding"), audio.get("sampleRate"))
        ids = _texts({"call_id": start.get("callSid"), "account_id": start.get("accountSid")})
        envelope = {"streamSid": str(message.get("streamSid") or start["streamSid"])}
        metadata = _texts(start.get("customParameters") or {}) | ids | dict(self._ticket)
        return Start(metadata, format, format, envelope)

    async def transfer(self, call: Mapping[str, str], number: str, callback: str) -> str:
        if not self._token:
            raise Failure("a transfer needs --twilio-auth-token")
        account = call.get("account_id", "")
        url = _url(self._api, "2010-04-01/Accounts", account, "Calls", f"{call['call_id']}.json")
        login = base64.b64encode(f"{account}:{self._token}".encode()).decode()
        markup = _dial(number, callback, call)
        result = await _post("Twilio", url, f"Basic {login}", data={"Twiml": markup})
        return str(result.get("status") or "accepted")

    async def hang_up(self, call: Mapping[str, str]) -> None:
        """Closing the stream does it."""


class Telnyx:
    """A call comes by TeXML, whose webhook hands out a ticket, or by Call Control, with a token."""

    name = "telnyx"
    in_order = False
    SIGNATURE = "Telnyx-Signature-Ed25519"
    SIGNED_FOR = 300  # seconds

    def __init__(self, settings: Settings, ticket: Mapping[str, str] | None = None) -> None:
        self._public_key = settings.telnyx_public_key
        self._token = secret(settings.telnyx_stream_token)
        self._key = secret(settings.telnyx_api_key)
        self._api = settings.telnyx_api_url
        self._format = FORMATS[settings.telnyx_format]
        self._ticket = ticket
        self.call_control = ticket is None

    def signed(self, body: bytes, headers: Mapping[str, str]) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(base64.b64decode(self._public_key or ""))
            stamp = headers["Telnyx-Timestamp"]
            signature = base64.b64decode(headers[self.SIGNATURE])
            key.verify(signature, f"{stamp}|".encode() + body)
            # Base64 has other spellings of the same bytes, which would hide a replay.
            usual = base64.b64encode(signature).decode() == headers[self.SIGNATURE]
            return usual and abs(time.time() - int(stamp)) <= self.SIGNED_FOR
        except (KeyError, ValueError, InvalidSignature):
            return False

    def has_token(self, headers: Mapping[str, str]) -> bool:
        given = headers.get("X-Telnyx-Streaming-Auth-Token", "")
        return bool(self._token) and _same(given, self._token)

    def answer(self, stream: str) -> str:
        response, codec = Element("Response"), self._format.codec.upper()
        SubElement(
            SubElement(response, "Connect"),
            "Stream",
            url=stream,
            codec=codec,
            bidirectionalMode="rtp",
            bidirectionalCodec=codec,
            bidirectionalSamplingRate=str(self._format.sample_rate),
            enableReconnect="false",  # or our hang-up would bring the stream back as a new call
        )
        SubElement(response, "Hangup")
        return _xml(response)

    def start(self, message: dict[str, Any]) -> Start:
        start = message["start"]
        audio = start.get("media_format") or {}
        format = _format(audio.get("encoding"), audio.get("sample_rate"))
        custom = start.get("custom_parameters") or {}
        if isinstance(custom, list):
            custom = {each["name"]: each["value"] for each in custom}
        own = {name: start.get(name) for name in ("from", "to", "client_state")}
        metadata = _texts(custom) | _texts(own | {"call_id": start.get("call_control_id")})
        outbound = format if self.call_control else self._format
        return Start(metadata | dict(self._ticket or {}), format, outbound, {})

    async def transfer(self, call: Mapping[str, str], number: str, callback: str) -> str:
        if not self._key:
            raise Failure("a transfer needs --telnyx-api-key")
        if self.call_control:
            order = {"to": number, "timeout_secs": RING, "webhook_url": callback}
            return await self._command(call, "transfer", order)
        account = call.get("account_id", "")
        url = _url(self._api, "v2/texml/Accounts", account, "Calls", call["call_id"])
        markup = _dial(number, callback, call)
        result = await _post("Telnyx", url, f"Bearer {self._key}", data={"Texml": markup})
        return str(result.get("status") or "accepted")

    async def stream_again(self, call: Mapping[str, str], stream: str, format: Format) -> None:
        """Under Call Control, for a call whose stream has stopped."""
        order = {
            "stream_url": stream,
            "stream_bidirectional_mode": "rtp",
            "stream_bidirectional_codec": format.codec.upper(),
            "stream_bidirectional_sampling_rate": format.sample_rate,
        }
        await self._command(call, "streaming_start", order)

    async def hang_up(self, call: Mapping[str, str]) -> None:
        """Under Call Control, a call outlives its stream. Hanging up twice does no harm."""
        if not self.call_control:
            return
        if not self._key:
            raise Failure("a hang-up under Call Control needs --telnyx-api-key")
        for wait in _HANG_UP_WAITS:
            await asyncio.sleep(wait)
            try:
                await self._command(call, "hangup", {})
                return
            except Refused as error:
                if error.code == _CALL_HAS_ENDED:
                    return
                raise
            except BackendError:
                if wait == _HANG_UP_WAITS[-1]:
                    raise

    async def _command(self, call: Mapping[str, str], action: str, body: Mapping[str, Any]) -> str:
        url = _url(self._api, "v2/calls", call["call_id"], "actions", action)
        match await _post("Telnyx", url, f"Bearer {self._key}", json=body):
            case {"data": {"result": str(result)}}:
                return result
        return "accepted"


def twilio_signature(token: str, url: str, form: Form = ()) -> str:
    signed = url + "".join(name + value for name, value in sorted(set(form)))
    digest = hmac.digest(token.encode(), signed.encode(errors="replace"), hashlib.sha1)
    return base64.b64encode(digest).decode()


def destination(number: str) -> str:
    """A number without its punctuation, or a SIP address."""
    text = str(number).strip()
    if re.fullmatch(r"sips?:[!-~]{1,250}", text):
        return text
    if re.fullmatch(r"\+?[0-9]{2,20}", digits := re.sub(r"[\s().-]", "", text)):
        return digits
    raise Failure("cannot transfer; give a number or a sip: address", repr(text[:50]))


def _spellings(url: str) -> Iterator[str]:
    """Twilio may sign a URL with its port or without, and a stream's with a slash at its end."""
    if parts := re.fullmatch(r"(\w+)://([^/]*?)(:\d+)?(/.*)", url):
        scheme, host, port, path = parts.groups()
        for each in ("", port or (":443" if scheme in ("https", "wss") else ":80")):
            yield f"{scheme}://{host}{each}{path}"
            if scheme in ("ws", "wss"):
                yield f"{scheme}://{host}{each}{path}/"


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def _format(encoding: object, sample_rate: Any) -> Format:
    codec = ENCODINGS.get(str(encoding or "pcmu").lower())
    if codec in CODECS:
        return Format(codec, CODECS[codec].sample_rate)
    if codec and int(sample_rate or 8_000) in _LINEAR_RATES:
        return Format(codec, int(sample_rate or 8_000))
    raise Failure("the audio is not supported", f"{encoding} at {sample_rate} Hz"[:80])


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {str(name): str(value) for name, value in values.items() if value is not None}


def _dial(number: str, callback: str, call: Mapping[str, str]) -> str:
    """The carrier tells `callback` of an answer, and asks it what to do once the dial is over.

    The custom parameters go with that question, for a node that no longer has the call.
    """
    own = ("from", "to", "call_id", "account_id", "transfer_failed")
    query = urlencode({name: value for name, value in call.items() if name not in own})
    action = f"{callback}?{query}" if 0 < len(query) <= _MAX_QUERY else callback
    response = Element("Response")
    dial = SubElement(response, "Dial", action=action, timeout=str(RING))
    noun = "Sip" if number.startswith("sip") else "Number"
    SubElement(dial, noun, statusCallback=callback, statusCallbackEvent="answered").text = number
    return _xml(response)


def _xml(root: Element) -> str:
    return _NOT_XML.sub("\ufffd", tostring(root, "unicode"))


def _url(base: str, route: str, *segments: str) -> URL:
    path = "/".join(quote(segment, safe=":") for segment in segments)
    return URL(f"{base.rstrip('/')}/{route}/{path}", encoded=True)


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
    if response.status >= 300:
        match result:
            case {"errors": [error, *_]} | ({"message": _} as error):
                why = " ".join(error_message(error).split())[:300]
                code = error.get("code") if isinstance(error, dict) else None
            case _:
                why, code = response.reason or "no reason given", None
        summary = f"{who} answered {response.status}"
        passing = response.status == 429 or response.status >= 500
        raise BackendError(summary, why) if passing else Refused(summary, why, code)
    return result
