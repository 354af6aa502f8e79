"""One reply, told as the events of a response."""

import base64

from offhook.core.audio import FRAME_SECONDS, Samples
from offhook.core.chat import Tokens, ToolCall
from offhook.runtime.transport import ReplyView
from offhook.transports.realtime.config import FORMATS, SAMPLE_RATE, Config
from offhook.transports.realtime.items import Item, Items, call_item, item_of
from offhook.transports.realtime.overrides import Outcome
from offhook.transports.realtime.wire import Json, Send, new_id


class Response:
    def __init__(
        self, reply: ReplyView, config: Config, metadata: Json | None, items: Items, send: Send
    ) -> None:
        self.id = new_id("resp")
        self.reason = "turn_detected"
        """Given if it is cancelled."""
        self.item: Item | None = None
        """Its message, once that has a word or a sound."""
        self._reply = reply
        self._items = items
        self._send = send
        self._text = ""
        self._kind, self._field = ("text", "text") if reply.text_only else ("audio", "transcript")
        self._words = f"response.output_{'text' if reply.text_only else 'audio_transcript'}"
        self._output: list[Json] = []
        output = config.audio.output
        self._encode = FORMATS[output.format.type].encoder(SAMPLE_RATE)
        self._body: Json = {
            "id": self.id,
            "object": "realtime.response",
            "conversation_id": items.id,
            "status": "in_progress",
            "status_details": None,
            "output": self._output,
            "output_modalities": [self._kind],
            "max_output_tokens": config.max_output_tokens,
            "audio": {"output": {"format": output.format.model_dump(), "voice": output.voice_name}},
            "metadata": metadata,
            "usage": None,
        }
        send("response.created", response=self._body)

    def words(self, text: str) -> None:
        self._text += text
        self._send(f"{self._words}.delta", **self._part(), delta=text)

    def sounded(self) -> None:
        """Another frame has left."""
        self._message().seconds += FRAME_SECONDS

    def audio(self, frames: list[Samples]) -> None:
        delta = base64.b64encode(b"".join(map(self._encode, frames))).decode()
        self._send("response.output_audio.delta", **self._part(), delta=delta)

    def finish(self, outcome: Outcome, used: Tokens) -> Json:
        reply, details = self._reply, None
        if reply.error:
            error = {"type": "server_error", "code": "reply_failed", "message": reply.error}
            details = {"type": "failed", "error": error}
        elif reply.cancelled:
            details = {"type": "cancelled", "reason": self.reason}
        elif outcome.cut_short:
            details = {"type": "incomplete", "reason": "max_output_tokens"}
        if self.item:
            self._end_message(self.item, "incomplete" if details else "completed")
        for call in () if details else outcome.calls:
            self._function_call(call)
        self._body["status"] = details["type"] if details else "completed"
        self._body["status_details"] = details
        self._body["usage"] = _usage(used)
        self._send("response.done", response=self._body)
        return self._body

    def _message(self) -> Item:
        if not self.item:
            self.item = item_of("message", status="in_progress", role="assistant", content=[])
            self._begin_item(self.item)
            self.item.messages = self._reply.history.messages
            part = {"type": self._kind, self._field: ""}
            self._send("response.content_part.added", **self._part(), part=part)
        return self.item

    def _part(self) -> Json:
        item_id = self._message().id
        return {"response_id": self.id, "output_index": 0, "item_id": item_id, "content_index": 0}

    def _end_message(self, item: Item, status: str) -> None:
        text = {self._field: self._text}
        if not self._reply.text_only:
            item.cut = self._reply.history.cut
            self._send("response.output_audio.done", **self._part())
        self._send(f"{self._words}.done", **self._part(), **text)
        self._send("response.content_part.done", **self._part(), part={"type": self._kind, **text})
        item.body |= {"status": status, "content": [{"type": f"output_{self._kind}", **text}]}
        self._items.place(item)
        self._end_item(item)

    def _function_call(self, call: ToolCall) -> None:
        """Under an id of ours: a chat service's may repeat, or pass the 32 characters allowed."""
        call_id, arguments = new_id("call"), call.arguments.strip() or "{}"
        item = call_item(call, call_id)
        item.body |= {"status": "in_progress", "arguments": ""}
        self._begin_item(item)
        about = {**self._latest(), "item_id": item.id, "call_id": call_id}
        event = "response.function_call_arguments"
        self._send(f"{event}.delta", **about, delta=arguments)
        self._send(f"{event}.done", **about, name=call.name, arguments=arguments)
        item.body |= {"status": "completed", "arguments": arguments}
        self._end_item(item)

    def _begin_item(self, item: Item) -> None:
        self._output.append(item.body)
        self._send("response.output_item.added", **self._latest(), item=item.body)
        self._items.add(item)

    def _end_item(self, item: Item) -> None:
        self._items.done(item)
        self._send("response.output_item.done", **self._latest(), item=item.body)

    def _latest(self) -> Json:
        return {"response_id": self.id, "output_index": len(self._output) - 1}


def _usage(used: Tokens) -> Json:
    """The chat model reads and writes only text, and what its service has cached is not known."""
    none = {"text_tokens": 0, "audio_tokens": 0, "image_tokens": 0}
    cached = {"cached_tokens": 0, "cached_tokens_details": none}
    return {
        "input_tokens": used.prompt,
        "output_tokens": used.completion,
        "total_tokens": used.prompt + used.completion,
        "input_token_details": {**none, **cached, "text_tokens": used.prompt},
        "output_token_details": {"text_tokens": used.completion, "audio_tokens": 0},
    }
