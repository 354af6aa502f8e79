"""OpenAI's Realtime API as a speech model, with its own turn detection off.

Its conversation can be edited, so what differs from ours is deleted, truncated or added.
"""

import asyncio
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass

from yarl import URL

from offhook.core.audio import STT_RATE
from offhook.core.chat import RequiredTool, Tokens, ToolCall
from offhook.core.speech_model import Conversation, Entry, Utterance, Voiced
from offhook.core.workers import Workers
from offhook.engines.service import Service, error_message
from offhook.engines.spec import EngineSpec
from offhook.llm.schemas import portable
from offhook.llm.speech.session import Json, RemoteModel, Session, merged, shared_start
from offhook.media.pcm import from_pcm16, to_pcm16
from offhook.media.resampler import Resampler

DEFAULT_MODEL = "gpt-realtime"
_RATE = 24_000
_FORMAT = {"type": "audio/pcm", "rate": _RATE}


class OpenAIRealtime(RemoteModel):
    def __init__(self, spec: EngineSpec, workers: Workers) -> None:
        url = URL(re.sub("^ws", "http", spec.url or ""))
        url = url.update_query(model=spec.model or DEFAULT_MODEL)
        stall = spec.settings.stall_timeout
        self._service = Service(
            "the realtime service", str(url), spec.key, None, spec.timeout, stall
        )
        self._spec = spec

    def session(self, on_tokens: Callable[[Tokens], None]) -> "_Session":
        return _Session(self._service, self._spec, on_tokens)


@dataclass
class _Item:
    entry: Entry
    id: str | None
    """None for the caller's audio, until the service has named it."""
    spoken: bool = False
    """The service has its audio, which has not been truncated."""


class _Session(Session):
    def __init__(
        self, service: Service, spec: EngineSpec, on_tokens: Callable[[Tokens], None]
    ) -> None:
        super().__init__(service, "realtime", on_tokens)
        self._spec = spec
        self._items: list[_Item] = []
        self._settings: Json = {}
        self._responding = False

    async def update(self, conversation: Conversation, respond: bool) -> None:
        if self.connected:
            await self.settle()
        settings = self._settings_for(conversation)
        if not self.connected or settings["audio"] != self._settings["audio"]:  # a voice is fixed
            self._items, self._responding = [], False
            await self.connect({"type": "session.update", "session": settings})
        elif settings != self._settings:
            await self.send({"type": "session.update", "session": settings})
        self._settings, self.events = settings, asyncio.Queue()
        await self._edit(conversation)
        if respond:
            self._responding = True
            self.quiet.clear()
            await self.send({"type": "response.create"})

    async def interrupt(self) -> None:
        if self.connected and self._responding:
            await self.send({"type": "response.cancel"})

    def take(self, event: Json) -> None:
        match event["type"]:
            case "session.updated" if not self._responding:
                self.quiet.set()
            case "input_audio_buffer.committed":
                next(item for item in self._items if item.id is None).id = event["item_id"]
            case "response.output_item.added":
                self._begin(event["item"])
            case "response.output_audio.delta":
                audio = from_pcm16(b64decode(event["delta"]))
                self.events.put_nowait(Voiced(self._utterance(event), audio=audio, rate=_RATE))
            case "response.output_audio_transcript.delta":
                self.events.put_nowait(Voiced(self._utterance(event), event["delta"]))
            case "response.done":
                self._end(event["response"])
            case "error" if event["error"].get("code") != "response_cancel_not_active":
                raise self.service.error("failed", error_message(event))

    def _settings_for(self, conversation: Conversation) -> Json:
        voice = conversation.voice or self._spec.voice
        required = any(isinstance(tool, RequiredTool) for tool in conversation.tools)
        settings = {
            "type": "realtime",
            "instructions": conversation.instructions,
            "output_modalities": ["audio"],
            "audio": {
                "input": {"format": _FORMAT, "turn_detection": None},
                "output": {"format": _FORMAT, **({"voice": voice} if voice else {})},
            },
            "tools": [{"type": "function", **portable(t)["function"]} for t in conversation.tools],
            "tool_choice": "required" if required else "auto",
        }
        return merged(settings, self._spec.options)

    async def _edit(self, conversation: Conversation) -> None:
        wanted = conversation.entries
        kept = shared_start([item.entry for item in self._items], wanted)
        while len(self._items) > kept:
            await self.send({"type": "conversation.item.delete", "item_id": self._items.pop().id})
        for item, entry in zip(self._items, wanted, strict=False):
            if item.spoken and entry.cut is not None:
                item.spoken = False
                cut = {
                    "item_id": item.id,
                    "content_index": 0,
                    "audio_end_ms": int(entry.cut * 1000),
                }
                await self.send({"type": "conversation.item.truncate", **cut})
        for entry in wanted[kept:]:
            if entry.audio is None:
                self._items.append(item := _Item(entry, f"item_{secrets.token_hex(10)}"))
                created = {"id": item.id, **_item(entry)}
                await self.send({"type": "conversation.item.create", "item": created})
                continue
            self._items.append(_Item(Entry("user", entry.text), None))
            resampler = Resampler(STT_RATE, _RATE)
            for start in range(0, len(entry.audio), STT_RATE):
                data = to_pcm16(resampler.feed(entry.audio[start : start + STT_RATE]))
                if data:
                    audio = b64encode(data).decode()
                    await self.send({"type": "input_audio_buffer.append", "audio": audio})
            await self.send({"type": "input_audio_buffer.commit"})

    def _begin(self, item: Json) -> None:
        if item["type"] == "function_call":
            self._items.append(_Item(Entry("call", "", item["call_id"]), item["id"]))
        elif item["type"] == "message":
            self._items.append(
                _Item(Entry("assistant", "", utterance=Utterance()), item["id"], True)
            )

    def _utterance(self, event: Json) -> Utterance:
        item = next(item for item in reversed(self._items) if item.id == event["item_id"])
        assert item.entry.utterance
        return item.entry.utterance

    def _end(self, response: Json) -> None:
        if usage := response.get("usage"):
            self.on_tokens(Tokens(usage.get("input_tokens", 0), usage.get("output_tokens", 0)))
        if response["status"] == "failed":
            raise self.service.error("failed", error_message(response.get("status_details")))
        for item in response.get("output") or ():
            if item["type"] == "function_call" and item.get("status") != "incomplete":
                self.events.put_nowait(ToolCall(item["call_id"], item["name"], item["arguments"]))
        self._responding = False
        self.events.put_nowait(None)
        self.quiet.set()


def _item(entry: Entry) -> Json:
    if entry.kind == "call":
        called = {"call_id": entry.id, "name": entry.name, "arguments": entry.text}
        return {"type": "function_call", **called}
    if entry.kind == "result":
        return {"type": "function_call_output", "call_id": entry.id, "output": entry.text}
    kind = "output_text" if entry.kind == "assistant" else "input_text"
    return {"type": "message", "role": entry.kind, "content": [{"type": kind, "text": entry.text}]}
