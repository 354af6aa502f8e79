"""Gemini Live as a speech model, with its own turn detection off.

Nothing can be taken out of its conversation. So once that differs from ours, as after a barge-in,
a new connection is given the history as text. That happens while the caller is still speaking.

It is not told of an "mm-hmm" that it spoke through.
"""

import asyncio
import json
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence

from offhook.core.audio import STT_RATE
from offhook.core.chat import Tokens, ToolCall
from offhook.core.errors import OffhookError
from offhook.core.speech_model import Conversation, Entry, Utterance, Voiced
from offhook.core.workers import Workers
from offhook.engines import vendors
from offhook.engines.service import Service
from offhook.engines.spec import EngineSpec
from offhook.llm.request import GO_ON
from offhook.llm.schemas import portable
from offhook.llm.speech.session import Json, RemoteModel, Session, merged, shared_start
from offhook.media.pcm import from_pcm16, to_pcm16

DEFAULT_MODEL = "gemini-3.1-flash-live-preview"
_ADDRESS = "https://generativelanguage.googleapis.com"
_ROUTE = "ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"


class GeminiLive(RemoteModel):
    def __init__(self, spec: EngineSpec, workers: Workers) -> None:
        if not ((key := spec.key or ("" if spec.url else vendors.key_of("google"))) or spec.url):
            raise OffhookError(f"Gemini Live needs its key in {spec.flag}-key or GEMINI_API_KEY")
        self._spec = spec
        self._service = Service(
            "Gemini Live",
            re.sub("^ws", "http", spec.url or _ADDRESS),
            first_byte=spec.timeout,
            stall=spec.settings.stall_timeout,
            headers={"x-goog-api-key": key},
        )

    def session(self, on_tokens: Callable[[Tokens], None]) -> "_Session":
        return _Session(self._service, self._spec, on_tokens)


class _Session(Session):
    def __init__(
        self, service: Service, spec: EngineSpec, on_tokens: Callable[[Tokens], None]
    ) -> None:
        super().__init__(service, _ROUTE, on_tokens)
        self._spec = spec
        self._setup: Json = {}
        self._known: list[Entry] | None = None  # None until a new connection is given its history
        self._utterance: Utterance | None = None
        self._ending = False  # the service has said that it will close this connection

    async def update(self, conversation: Conversation, respond: bool) -> None:
        setup, entries = self._setup_for(conversation), conversation.entries
        same = self.connected and not self._ending and setup == self._setup
        if not (same and (self._known is None or _follows(self._known, entries))):
            self._setup, self._known, self._ending = setup, None, False
            await self.connect({"setup": setup})
        if not respond:
            return
        self.events, self._utterance = asyncio.Queue(), None
        if self._known is None:
            self._known = list(entries[:-1] if entries and entries[-1].kind == "user" else entries)
            turns = list(map(_as_text, self._known))
            await self.send({"clientContent": {"turns": turns, "turnComplete": True}})
        new = entries[len(self._known) :]
        self._known += [Entry(entry.kind, entry.text, entry.id) for entry in new]
        if new and new[0].kind == "result":
            results = [{"id": e.id, "name": e.name, "response": {"output": e.text}} for e in new]
            await self.send({"toolResponse": {"functionResponses": results}})
        else:
            await self._say(new[-1] if new else Entry("user", GO_ON))

    async def interrupt(self) -> None:
        await self.disconnect()

    def take(self, event: Json) -> None:
        if "setupComplete" in event:
            self.quiet.set()
        self._ending |= "goAway" in event
        content = event.get("serverContent") or {}
        for part in (content.get("modelTurn") or {}).get("parts", ()):
            if blob := part.get("inlineData"):
                rate = re.search(r"rate=(\d+)", blob.get("mimeType", ""))
                audio = from_pcm16(b64decode(blob["data"]))
                self._voiced(audio=audio, rate=int(rate[1]) if rate else 24_000)
        if text := (content.get("outputTranscription") or {}).get("text"):
            self._voiced(text=text)
        if usage := event.get("usageMetadata"):
            self.on_tokens(
                Tokens(*(usage.get(f"{k}TokenCount", 0) for k in ("prompt", "response")))
            )
        calls = (event.get("toolCall") or {}).get("functionCalls", ())
        for call in calls:
            id = call.get("id") or secrets.token_hex(8)
            self._learn(Entry("call", "", id))
            self.events.put_nowait(ToolCall(id, call["name"], json.dumps(call.get("args") or {})))
        # A turn is complete only once its audio would have played, which may be in the next reply.
        complete = content.get("turnComplete") and self._utterance
        if calls or content.get("generationComplete") or complete:
            self.events.put_nowait(None)

    def _voiced(self, **piece: object) -> None:
        if self._utterance is None:
            self._utterance = Utterance()
            self._learn(Entry("assistant", "", utterance=self._utterance))
        self.events.put_nowait(Voiced(self._utterance, **piece))  # type: ignore[arg-type]

    def _learn(self, entry: Entry) -> None:
        self._known = [*(self._known or ()), entry]

    async def _say(self, entry: Entry) -> None:
        if entry.audio is None:  # text is a turn in itself, and is refused inside an activity
            return await self.send({"realtimeInput": {"text": entry.text}})
        await self.send({"realtimeInput": {"activityStart": {}}})
        for start in range(0, len(entry.audio), STT_RATE):
            data = b64encode(to_pcm16(entry.audio[start : start + STT_RATE])).decode()
            audio = {"data": data, "mimeType": f"audio/pcm;rate={STT_RATE}"}
            await self.send({"realtimeInput": {"audio": audio}})
        await self.send({"realtimeInput": {"activityEnd": {}}})

    def _setup_for(self, conversation: Conversation) -> Json:
        generation: Json = {"responseModalities": ["AUDIO"]}
        if voice := conversation.voice or self._spec.voice:
            generation["speechConfig"] = {
                "voiceConfig": {"prebuiltVoiceConfig": {"voiceName": voice}}
            }
        setup: Json = {
            "model": "models/" + (self._spec.model or DEFAULT_MODEL).removeprefix("models/"),
            "generationConfig": generation,
            "realtimeInputConfig": {"automaticActivityDetection": {"disabled": True}},
            "historyConfig": {"initialHistoryInClientContent": True},
            "outputAudioTranscription": {},
            "contextWindowCompression": {"slidingWindow": {}},  # or a session ends after 15 minutes
        }
        if conversation.instructions:
            setup["systemInstruction"] = {"parts": [{"text": conversation.instructions}]}
        if functions := [_declared(tool) for tool in conversation.tools]:
            setup["tools"] = [{"functionDeclarations": functions}]
        return merged(setup, self._spec.options)


def _declared(tool: Json) -> Json:
    function = portable(tool, omit_empty=True)["function"]
    schema = {"parametersJsonSchema": function["parameters"]} if "parameters" in function else {}
    return {"name": function["name"], "description": function.get("description", ""), **schema}


def _follows(known: Sequence[Entry], wanted: Sequence[Entry]) -> bool:
    """Whether only the caller's words, or the results of the last calls, have been added."""
    if shared_start(known, wanted) < len(known):
        return False
    cut = any(a.cut is None and b.cut is not None for a, b in zip(known, wanted, strict=False))
    new = wanted[len(known) :]
    if known and known[-1].kind == "call":
        return not cut and all(entry.kind == "result" for entry in new)
    # Only the last can be sent. A note in brackets, as of a backchannel, is worth no connection.
    lost = any(not entry.text.startswith("(") for entry in new[:-1])
    return not (cut or lost) and all(entry.kind == "user" for entry in new)


def _as_text(entry: Entry) -> Json:
    text = {
        "call": f"(I called the tool {entry.name} with {entry.text}.)",
        "result": f"(The tool {entry.name} returned: {entry.text})",
    }.get(entry.kind, entry.text)
    role = "model" if entry.kind in ("assistant", "call") else "user"
    return {"role": role, "parts": [{"text": text}]}
