"""Stand-ins for OpenAI Realtime and Gemini Live, on loopback, written from their documentation.

Every event from the client is checked against the types in the vendor's own SDK. Each word of a
reply is a quarter of a second of tone. A reply is text, or a tool call as (name, arguments).
"""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from itertools import count

from aiohttp import web
from google.genai import types
from openai.types.realtime import RealtimeClientEvent
from pydantic import TypeAdapter

from offhook.media.pcm import to_pcm16
from tests.support.standin_speech import tone

KEY = "secret-key-1"
WORD = 0.25
_SOUND = b64encode(to_pcm16(tone(WORD))).decode()


class Standin:
    def __init__(self, *replies):
        self.replies, self.faults, self.sockets = list(replies), [], []
        self.asked = []
        """The conversation at each reply: (role, text), with seconds in place of audio's text."""
        self.settings = {}
        self.finishes = True
        """If not, a reply waits at its end to be stopped."""

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get(self.path, self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}{self.base}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        assert not self.faults, self.faults

    def _next_reply(self):
        return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]

    async def _handle(self, request):
        if KEY not in request.headers.get(self.header, ""):
            raise web.HTTPUnauthorized
        await (socket := web.WebSocketResponse()).prepare(request)
        self.sockets.append(socket)
        try:
            with suppress(ConnectionError):
                await self.serve(socket)
        except Exception as error:
            self.faults.append(repr(error))
        return socket


class Realtime(Standin):
    provider, base, path, header = "openai", "/v1", "/v1/realtime", "Authorization"
    _event = TypeAdapter(RealtimeClientEvent)

    async def serve(self, socket):
        items, ids, buffer, running = {}, (f"item_{n}" for n in count()), b"", None

        async def send(type, **fields):
            await socket.send_json({"type": type, "event_id": "e", **fields})

        async def finish(status, output=()):
            usage = {"input_tokens": 9, "output_tokens": 2}
            await send(
                "response.done", response={"status": status, "output": output, "usage": usage}
            )

        await send("session.created", session={})
        async for message in socket:
            self._event.validate_python(event := message.json())
            match event["type"]:
                case "session.update":
                    self.settings = event["session"]
                    assert self.settings["audio"]["input"]["turn_detection"] is None
                    await send("session.updated", session=self.settings)
                case "input_audio_buffer.append":
                    buffer += b64decode(event["audio"])
                case "input_audio_buffer.commit":
                    assert len(buffer) >= 4800, "a commit needs 100 ms"
                    items[id := next(ids)], buffer = ("user", len(buffer) / 48000), b""
                    await send("input_audio_buffer.committed", item_id=id)
                case "conversation.item.create":
                    item = event["item"]
                    assert len(item["id"]) <= 32 and item["id"] not in items
                    if item["type"] == "function_call_output":
                        assert ("call", item["call_id"]) in items.values()
                        items[item["id"]] = "result", item["output"]
                    elif item["type"] == "function_call":
                        items[item["id"]] = "call", item["call_id"]
                    else:
                        items[item["id"]] = item["role"], item["content"][0]["text"]
                case "conversation.item.delete":
                    del items[event["item_id"]]
                case "conversation.item.truncate":
                    role, seconds = items[event["item_id"]]
                    assert role == "assistant" and event["audio_end_ms"] <= 1000 * seconds
                    items[event["item_id"]] = role, event["audio_end_ms"] / 1000
                case "response.cancel" if running:
                    running = await finish("cancelled")
                case "response.cancel":
                    await send("error", error={"code": "response_cancel_not_active"})
                case "response.create":
                    assert not running, "one response at a time"
                    self.asked.append(list(items.values()))
                    reply, id, output = self._next_reply(), next(ids), []
                    if isinstance(reply, str):
                        items[id] = "assistant", WORD * len(reply.split())
                        await send("response.output_item.added", item={"type": "message", "id": id})
                        for n, word in enumerate(reply.split()):
                            text = " " * bool(n) + word
                            await send(
                                "response.output_audio_transcript.delta", item_id=id, delta=text
                            )
                            await send("response.output_audio.delta", item_id=id, delta=_SOUND)
                    else:
                        call = {"type": "function_call", "id": id, "call_id": f"call_{id}"}
                        items[id] = "call", call["call_id"]
                        await send("response.output_item.added", item=call)
                        output = [call | {"name": reply[0], "arguments": json.dumps(reply[1])}]
                    running = await finish("completed", output) if self.finishes else True


class Live(Standin):
    provider, base, header = "google", "", "x-goog-api-key"
    path = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"

    async def serve(self, socket):
        async def send(**event):
            types.LiveServerMessage.model_validate_json(json.dumps(event))
            await socket.send_bytes(json.dumps(event).encode())

        turns, heard, due = None, None, None
        async for message in socket:
            [(kind, body)] = message.json().items()
            detection = body.pop("realtimeInputConfig", {})  # which the SDK types apart
            types.LiveClientMessage.model_validate_json(json.dumps({kind: body}))
            if kind == "setup":
                self.settings = body
                assert types.RealtimeInputConfig(**detection).automatic_activity_detection.disabled
                await send(setupComplete={})
                continue
            assert (kind == "clientContent") == (turns is None), "the history comes first, and once"
            if kind == "clientContent":
                assert body["turnComplete"] and self.settings["historyConfig"]
                roles = {"model": "assistant", "user": "user"}
                turns = [(roles[turn["role"]], turn["parts"][0]["text"]) for turn in body["turns"]]
                continue
            if kind == "toolResponse":
                [answer] = body["functionResponses"]
                assert answer["id"] == due
                turns.append(("result", answer["response"]["output"]))
            elif "activityStart" in body:
                heard = 0.0
                continue
            elif "audio" in body:
                assert body["audio"]["mimeType"] == "audio/pcm;rate=16000"
                heard += len(b64decode(body["audio"]["data"])) / 32000
                continue
            else:
                assert ("text" in body) == (heard is None), "text is refused inside an activity"
                turns.append(("user", body.get("text", heard)))
                heard = None
            self.asked.append(list(turns))
            if not isinstance(reply := self._next_reply(), str):
                turns.append(("call", due := f"call_{len(turns)}"))
                await send(
                    toolCall={"functionCalls": [{"id": due, "name": reply[0], "args": reply[1]}]}
                )
                continue
            turns.append(("assistant", WORD * len(reply.split())))
            for n, word in enumerate(reply.split()):
                part = {"inlineData": {"mimeType": "audio/pcm;rate=24000", "data": _SOUND}}
                await send(serverContent={"modelTurn": {"parts": [part]}})
                await send(serverContent={"outputTranscription": {"text": " " * bool(n) + word}})
            if self.finishes:
                usage = {"promptTokenCount": 9, "responseTokenCount": 2}
                await send(serverContent={"generationComplete": True})
                await send(serverContent={"turnComplete": True}, usageMetadata=usage)
