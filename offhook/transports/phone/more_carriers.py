"""How the streams of Plivo, Vonage and Exotel differ from Twilio's."""

import base64
import json
from typing import Any

from offhook.media.formats import FORMATS, LINEAR, Format
from offhook.transports.phone.carriers import Carrier, audio_format, texts

VONAGE_AUDIO = "audio/l16;rate=16000"
_EXOTEL_CHUNK = 3200  # bytes at least, which is 200 ms at its default rate


class Plivo(Carrier):
    name, says_stop = "plivo", False

    def read_start(self, message: dict[str, Any]) -> Format:
        start = message["start"]
        self.envelope = {"streamId": str(start["streamId"])}
        ids = {"call_id": start.get("callId"), "account_id": start.get("accountId")}
        self._describe(ids, FORMATS["pcmu"])
        audio = start.get("mediaFormat") or {}
        return audio_format(audio.get("encoding"), audio.get("sampleRate"))

    def read(self, message: str | bytes) -> Any:
        match event := super().read(message):
            case {"event": "playedStream", "name": name}:
                return {"event": "mark", "mark": {"name": name}}
            case {"event": "clearedAudio"}:
                return {"event": "ignored"}
        return event

    def media(self, payload: bytes) -> str:
        audio = {"contentType": "audio/x-mulaw", "sampleRate": 8000}
        media = audio | {"payload": base64.b64encode(payload).decode()}
        return json.dumps({"event": "playAudio", "media": media})

    def mark(self, name: str) -> str:
        return self._message("checkpoint", name=name)

    def clear(self) -> str:
        return self._message("clearAudio")


class Vonage(Carrier):
    name, says_stop = "vonage", False

    def read_start(self, message: dict[str, Any]) -> Format:
        rate = str(message.get("content-type", VONAGE_AUDIO)).rpartition("=")[2]
        self._describe({}, format := audio_format(LINEAR, rate))
        return format

    def read(self, message: str | bytes) -> Any:
        if isinstance(message, bytes):
            return {"event": "media", "audio": message}
        match event := super().read(message):
            case {"event": "websocket:connected"}:
                return event | {"event": "start"}
            case {"event": "websocket:notify", "payload": payload}:
                return {"event": "mark", "mark": payload}
            case {"event": "websocket:dtmf", "digit": digit}:
                return {"event": "dtmf", "dtmf": {"digit": digit}}
            case {"event": "websocket:cleared"}:
                return {"event": "ignored"}
        return event

    def media(self, payload: bytes) -> bytes:
        return payload

    def mark(self, name: str) -> str:
        return json.dumps({"action": "notify", "payload": {"name": name}})

    def clear(self) -> str:
        return json.dumps({"action": "clear"})


class Exotel(Carrier):
    name = "exotel"

    def read_start(self, message: dict[str, Any]) -> Format:
        start = message["start"]
        self.envelope = {"stream_sid": str(message.get("stream_sid") or start["stream_sid"])}
        format = audio_format(LINEAR, (start.get("media_format") or {}).get("sample_rate"))
        self.chunk = -(-_EXOTEL_CHUNK // (format.sample_rate // 25))
        own = {"call_id": start.get("call_sid"), "account_id": start.get("account_sid")}
        own |= {name: start.get(name) for name in ("from", "to")}
        self._describe((start.get("custom_parameters") or {}) | texts(own), format)
        return format
