"""Stand-ins for vendors' own protocols, on loopback, written from their documentation.

Each refuses a wrong key, and what its documentation forbids. A refusal is also kept in `faults`,
and the fixture fails the test on any. The recognisers hear every burst of sound as "hello", and the
voices say every word as 0.2 s of tone.
"""

import asyncio
import json
import re
from base64 import b64encode
from contextlib import suppress

import numpy as np
import pytest
from aiohttp import WSMsgType, web

from offhook.media.pcm import to_pcm16
from tests.support.standin_speech import tone

KEY = "secret-key-1"
WORD = 0.2


class Refusal(Exception):
    pass


class Ear:
    """Words with their times, in a stream of 16 kHz audio."""

    def __init__(self):
        self.position, self.words, self._loud = 0.0, [], False

    def feed(self, data):
        """Returns whether a word has begun."""
        start, self.position = self.position, self.position + len(data) / 32000
        was_loud, self._loud = self._loud, bool(np.frombuffer(data, np.int16).any())
        if self._loud and not (was_loud and self.words):
            self.words.append({"word": "hello", "start": start, "confidence": 1.0})
        if self._loud:
            self.words[-1]["end"] = self.position
        return self._loud and not was_loud

    def silent_for(self, seconds):
        return bool(self.words) and self.position - self.words[-1]["end"] >= seconds

    @property
    def text(self):
        return " ".join(word["word"] for word in self.words)


class Vendors:
    def __init__(self):
        self.faults, self.requests, self.sockets = [], [], []
        self.replies = [["It is ", "noon."]]
        """For each chat request: pieces of text, and (name, arguments) for a tool call."""
        self.hang = False
        """Whether a voice or a chat model stops after its first piece, until the client leaves."""
        self.left = asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.add_routes(
            [
                web.get("/v1/listen", self._socket(self._deepgram, "Authorization", "Token ")),
                web.get("/v2/listen", self._socket(self._flux, "Authorization", "Token ")),
                web.get("/v3/ws", self._socket(self._assemblyai, "Authorization")),
                web.get("/tts/websocket", self._socket(self._cartesia, "X-API-Key")),
                web.get(
                    "/v1/text-to-speech/{voice}/multi-stream-input",
                    self._socket(self._elevenlabs, "xi-api-key"),
                ),
                web.post("/v1/messages", self._events(self._anthropic, "x-api-key")),
                web.post(
                    "/v1beta/models/{model}:streamGenerateContent",
                    self._events(self._gemini, "x-goog-api-key"),
                ),
            ]
        )
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def demand(self, holds, rule):
        if not holds:
            self.faults.append(rule)
            raise Refusal(rule)

    def _socket(self, protocol, header, scheme=""):
        async def handle(request):
            if (given := request.headers.get(header)) != scheme + KEY:
                raise web.HTTPUnauthorized(text=f"Invalid key {given}")
            await (socket := web.WebSocketResponse()).prepare(request)
            self.sockets.append(socket)
            try:
                with suppress(ConnectionError):
                    await protocol(socket, request)
            except Refusal as refusal:
                await socket.close(code=1008, message=str(refusal).encode())
            finally:
                self.left.set()
            return socket

        return handle

    def _events(self, protocol, header):
        async def handle(request):
            if (given := request.headers.get(header)) != KEY:
                error = {"code": 401, "type": "authentication_error", "message": f"Bad {given}"}
                return web.json_response({"type": "error", "error": error}, status=401)
            self.requests.append(body := await request.json())
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            try:
                events = list(protocol(body, reply))
            except Refusal as refusal:
                return web.json_response({"error": {"message": str(refusal)}}, status=400)
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            try:
                for event in events:
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                    if self.hang and str(reply[0]) in json.dumps(event):
                        await asyncio.Event().wait()
            except (ConnectionError, asyncio.CancelledError):
                self.left.set()
            return response

        return handle

    # Recognisers

    async def _deepgram(self, socket, request):
        query, ear = request.query, Ear()
        self.requests.append(query)
        self.demand(query["encoding"] == "linear16" and query["sample_rate"] == "16000", "format")
        self.demand("keywords" not in query or query["model"] != "nova-3", "nova-3 has keyterm")

        async def result(final):
            words = [word | {"punctuated_word": word["word"]} for word in ear.words]
            best = {"transcript": ear.text, "confidence": 1.0, "words": words}
            flags = {"is_final": final, "speech_final": final, "metadata": {"request_id": "1"}}
            await socket.send_json(
                {"type": "Results", "channel": {"alternatives": [best]}, **flags}
            )
            ear.words = [] if final else ear.words

        async for message in socket:
            if message.type is WSMsgType.BINARY:
                self.demand(message.data, "an empty message closes the stream")
                began = ear.feed(message.data)
                if began or ear.silent_for(int(query.get("endpointing", 10)) / 1000):
                    await result(final=not began)
            else:
                kind = message.json()["type"]
                self.demand(kind in ("KeepAlive", "Finalize", "CloseStream"), "message type")
                if kind != "KeepAlive":
                    await result(final=True)
                if kind == "CloseStream":
                    return

    async def _flux(self, socket, request):
        ear, eager = Ear(), False
        self.requests.append(request.query)
        self.demand(request.query["model"].startswith("flux-"), "a Flux model")

        async def tell(event):
            window = {"audio_window_start": 0.0, "audio_window_end": ear.position}
            words = [{"word": word["word"], "confidence": 1.0} for word in ear.words]
            turn = {"event": event, "transcript": ear.text, "words": words, **window}
            await socket.send_json({"type": "TurnInfo", **turn})

        async for message in socket:
            if message.type is not WSMsgType.BINARY:
                self.demand(message.json()["type"] in ("CloseStream", "Configure"), "message type")
            elif ear.feed(message.data):
                await tell("StartOfTurn" if len(ear.words) == 1 else "TurnResumed")
                eager = False
            elif ear.silent_for(0.3):
                await tell("EndOfTurn")
                ear.words = []
            elif ear.silent_for(0.1) and not eager:
                await tell("EagerEndOfTurn")
                eager = True

    async def _assemblyai(self, socket, request):
        ear = Ear()
        self.requests.append(request.query)
        self.demand(request.query["sample_rate"] == "16000", "sample_rate")
        await socket.send_json({"type": "Begin", "id": "1", "expires_at": 0})

        async def turn(ended):
            words = [
                {"text": w["word"], "start": 1000 * w["start"], "end": 1000 * w["end"]}
                for w in ear.words
            ]
            flags = {"end_of_turn": ended, "turn_is_formatted": ended}
            await socket.send_json(
                {"type": "Turn", "transcript": ear.text, "words": words, **flags}
            )
            ear.words = [] if ended else ear.words

        async for message in socket:
            if message.type is WSMsgType.BINARY:
                self.demand(50 <= len(message.data) / 32 <= 1000, "a chunk is 50 to 1000 ms")
                if (began := ear.feed(message.data)) or ear.silent_for(0.4):
                    await turn(ended=not began)
            else:
                kind = message.json()["type"]
                self.demand(kind in ("ForceEndpoint", "UpdateConfiguration", "Terminate"), "type")
                if kind == "ForceEndpoint" and ear.words:
                    await turn(ended=True)
                if kind == "Terminate":
                    return await socket.send_json({"type": "Termination"})

    # Voices

    async def _cartesia(self, socket, request):
        self.demand(re.fullmatch(r"\d{4}-\d\d-\d\d", request.query["cartesia_version"]), "version")
        contexts, ended = {}, set()
        async for message in socket:
            self.requests.append(asked := message.json())
            id, form = asked["context_id"], asked["output_format"]
            self.demand(id not in ended, "a context that is done takes no more")
            self.demand(asked["model_id"] and asked["voice"]["mode"] == "id", "model and voice")
            self.demand((form["container"], form["encoding"]) == ("raw", "pcm_s16le"), "raw audio")
            self.demand(re.fullmatch("[a-z]{2}", asked["language"]), "a language has no region")
            for word in asked["transcript"].split():
                at = contexts[id] = contexts.get(id, -WORD) + WORD
                times = {"words": [word], "start": [at], "end": [at + WORD]}
                audio = b64encode(to_pcm16(tone(WORD, form["sample_rate"]))).decode()
                for event in (
                    {"type": "timestamps", "word_timestamps": times},
                    {"type": "chunk", "data": audio},
                ):
                    await socket.send_json({"context_id": id, "done": False, **event})
                if self.hang:
                    break
            if not (asked["continue"] or self.hang):
                ended.add(id)
                await socket.send_json({"type": "done", "context_id": id, "done": True})

    async def _elevenlabs(self, socket, request):
        rate = re.fullmatch(r"pcm_(\d+)", request.query["output_format"])
        self.demand(rate and int(request.query["inactivity_timeout"]) <= 180, "query")
        contexts = set()
        async for message in socket:
            asked = message.json()
            self.requests.append(asked | {"voice": request.match_info["voice"]})
            contexts.add(id := asked["context_id"])
            self.demand(len(contexts) <= 5, "a connection has at most five contexts")
            self.demand(asked.get("text", " ")[-1:] in ("", " "), "text ends in a space")
            words = re.findall(r"\S+ ", asked.get("text", ""))[: 1 if self.hang else None]
            for chunk in (words[n : n + 4] for n in range(0, len(words), 4)):
                lengths = [1000 * WORD / len(word) for word in chunk for _ in word]
                starts = np.cumsum([0, *lengths[:-1]]).tolist()  # from this chunk's start
                times = {"charStartTimesMs": starts, "charDurationsMs": lengths}
                audio = b64encode(to_pcm16(tone(WORD * len(chunk), int(rate[1])))).decode()
                alignment = {"chars": list("".join(chunk)), **times}
                await socket.send_json({"audio": audio, "alignment": alignment, "contextId": id})
            if asked.get("close_context") and not self.hang:
                contexts.remove(id)
                await socket.send_json({"isFinal": True, "contextId": id})

    # Chat models

    def _anthropic(self, body, reply):
        messages, due = body["messages"], set()
        self.demand(body["max_tokens"] and messages[0]["role"] == "user", "the user is first")
        self.demand(messages[-1]["role"] == "user", "the user is last")
        for message in messages:
            blocks = message["content"]
            self.demand(all(b["type"] != "text" or b["text"].strip() for b in blocks), "blank text")
            answered = {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"}
            self.demand(answered == due, "each tool_use has its tool_result in the next message")
            due = {b["id"] for b in blocks if b["type"] == "tool_use"}
            self.demand(all(re.fullmatch(r"[\w-]+", id) for id in due), "the form of an id")
            self.demand(not due or body.get("tools"), "tool_use needs tools")
        self.demand(
            all(t["input_schema"]["type"] == "object" for t in body.get("tools", ())), "tool"
        )
        if body.get("tool_choice", {}).get("type") == "any":
            reply = [(body["tools"][0]["name"], {})]
        usage = {"input_tokens": 9, "output_tokens": 0}
        start = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
        yield {"type": "message_start", "message": start}
        for index, piece in enumerate(reply):
            if isinstance(piece, str):
                block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": piece}
            else:
                block = {"type": "tool_use", "id": "toolu_01", "name": piece[0], "input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(piece[1])}
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": len(reply)}}
        yield {"type": "message_delta", **ending}
        yield {"type": "message_stop"}

    def _gemini(self, body, reply):
        turns, due = body["contents"], 0
        self.demand(turns[0]["role"] == turns[-1]["role"] == "user", "the user is first and last")
        for turn in turns:
            answers = sum("functionResponse" in part for part in turn["parts"])
            self.demand(answers == due, "each functionCall has its functionResponse next")
            calls = [part for part in turn["parts"] if "functionCall" in part]
            self.demand(not calls or calls[0].get("thoughtSignature") == "c2lnbg==", "signature")
            due = len(calls)
        if body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "ANY":
            reply = [(body["tools"][0]["functionDeclarations"][0]["name"], {})]
        for piece in reply:
            part = {"text": piece}
            if not isinstance(piece, str):
                call = {"name": piece[0], "args": piece[1]}
                part = {"functionCall": call, "thoughtSignature": "c2lnbg=="}
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": len(reply)}
        yield {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}


@pytest.fixture
async def vendors():
    async with Vendors() as vendors:
        yield vendors
    assert not vendors.faults
