"""A chat model behind an OpenAI-style `/chat/completions`, with the quirks of real servers."""

import json
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from offhook.core.chat import Message, Tokens, ToolCall
from offhook.core.errors import BackendError
from offhook.core.service import Response, Service, error_message

_MAX_EVENT = 2**20  # bytes in one line, one event, or one completion that is not streamed
_MAX_BODY = 32 * 2**20
_MAX_REASONING = 30.0  # seconds for which reasoning with no answer counts as progress
_LINGER = 0.25  # seconds that a finished reply waits for its usage and the end of the body
_THINK, _THOUGHT = "<think>", "</think>"


class ChatEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def stream(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()
    ) -> AsyncGenerator[str | ToolCall | Tokens, None]:
        service = self._service
        request: dict[str, Any] = {
            "messages": list(messages),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if service.model:
            request["model"] = service.model
        if tools:
            request["tools"] = list(tools)

        completion = _Completion()
        async with (
            service.post("chat/completions", json=request) as response,
            aclosing(self._events(response)) as events,
        ):
            async for event in events:
                before = completion.answered, completion.reasoned
                try:
                    text = completion.add(event)
                except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
                    raise service.error("sent something that is not a chat completion") from None
                if completion.answered > before[0] or (
                    completion.reasoned > before[1] and response.waited < _MAX_REASONING
                ):
                    response.progressed()
                if text:
                    yield text
                if completion.finish_reason:
                    break
            else:
                raise service.error("ended its reply before finishing it")
            if completion.finish_reason == "error":
                raise service.error("failed during its reply")
            # The reply is whole. What is left is the usage, which is worth only a short wait.
            response.progressed(_LINGER)
            with suppress(BackendError):
                async for event in events:
                    completion.count(event)

        if not completion.spoken and not completion.calls:
            raise service.error(f"gave an empty reply ({completion.finish_reason})")
        for call in completion.calls:
            call_id = call["id"] or f"call_{uuid.uuid4().hex[:24]}"
            yield ToolCall(call_id, call["name"], call["arguments"] or "{}")
        if completion.usage:
            yield completion.usage

    async def _events(self, response: Response) -> AsyncGenerator[dict[str, Any], None]:
        """Yield the body's JSON objects, and raise the errors among them."""
        kind = response.raw.content_type
        if kind == "text/html":
            raise self._service.error("answered with a web page; its URL should end in /v1")
        data = b""
        async with aclosing(self._lines(response)) as lines:
            async for line in lines:
                field, _, value = line.partition(b":")
                if field == b"error":
                    raise self._failure(value.decode(errors="replace"))
                if field == b"event" and value.strip() == b"error":
                    value = (await anext(lines, b"")).removeprefix(b"data:")
                    raise self._failure(value.decode(errors="replace"))
                if field in (b"", b"event", b"id", b"retry"):
                    continue
                if value.strip() == b"[DONE]":
                    response.progressed(_LINGER)
                    with suppress(BackendError):
                        async for _ in lines:  # to the end, which saves the connection
                            pass
                    break
                # A line that is no field belongs to a plain JSON body, from a server that does
                # not stream. Either way, an event is over as soon as it parses.
                if data and field == b"data" and value.lstrip().startswith(b'{"'):
                    break  # the event before this one never parsed
                data += value if field == b"data" else line
                if len(data) > _MAX_EVENT:
                    raise self._service.error(f"sent an event of over {_MAX_EVENT} bytes")
                if not data.rstrip().endswith(b"}"):
                    continue
                try:
                    event = json.loads(data.decode(errors="replace"))
                except (ValueError, RecursionError):
                    continue
                if event.get("error") or event.get("object") == "error":
                    raise self._failure(event)
                data = b""
                yield event
        if data.strip():
            raise self._service.error("sent something that is not a chat completion")

    async def _lines(self, response: Response) -> AsyncGenerator[bytes, None]:
        line, total = bytearray(), 0
        while chunk := await response.receive():
            total += len(chunk)
            *ended, rest = chunk.replace(b"\r", b"\n").split(b"\n")
            for piece in ended:
                line += piece
                if line:
                    yield bytes(line).removeprefix(b"\xef\xbb\xbf")
                line.clear()
            line += rest
            if len(line) > _MAX_EVENT:
                raise self._service.error(f"sent a line of over {_MAX_EVENT} bytes")
            if total > _MAX_BODY:
                raise self._service.error(f"sent a reply of over {_MAX_BODY} bytes")
        yield bytes(line)

    def _failure(self, error: Any) -> BackendError:
        return self._service.error(f"failed: {error_message(error) or 'no reason given'}")


class _Completion:
    """One reply, put together from its chunks."""

    def __init__(self) -> None:
        self.calls: list[dict[str, str]] = []
        self.finish_reason: str | None = None
        self.usage: Tokens | None = None
        self.spoken = False
        self.answered = 0  # chunks that added to the answer
        self.reasoned = 0  # chunks that held reasoning
        self._indexed: dict[Any, dict[str, str]] = {}
        self._held = ""
        self._thinking = False

    def add(self, chunk: dict[str, Any]) -> str:
        """Take a chunk, or a whole completion, and return the text in it to be spoken."""
        self.count(chunk)
        choice = (chunk.get("choices") or [None])[0] or {}
        whole = not choice.get("delta") and choice.get("message")
        delta = whole or choice.get("delta") or {}
        self.finish_reason = choice.get("finish_reason") or ("stop" if whole else None)
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment)
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        text = self._unthink(content)
        if text.strip():
            self.spoken = True
            self.answered += 1
        elif delta.get("reasoning") or delta.get("reasoning_content") or content.strip():
            self.reasoned += 1
        return text

    def count(self, chunk: dict[str, Any]) -> None:
        match chunk.get("usage"):
            case {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}:
                if 0 <= min(prompt, completion) <= max(prompt, completion) < 2**53:
                    self.usage = Tokens(prompt, completion)

    def _add_call(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, arguments = str(function.get("name") or ""), function.get("arguments") or ""
        if not (call_id or name or arguments):
            return
        call = self._indexed.get(index)
        if call and name and call["name"]:  # whole calls may all have one index, or none
            known = call_id and call["id"]
            if call_id != call["id"] if known else _is_json(call["arguments"]):
                call = None
        if call is None:
            call = self._indexed[index] = {"id": "", "name": "", "arguments": ""}
            self.calls.append(call)
        call["id"] = call["id"] or call_id
        call["name"] = call["name"] or name
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        self.answered += 1

    def _unthink(self, content: str) -> str:
        """Drop the reasoning that a server with no parser for it leaves at the reply's start."""
        if self.spoken:
            return content
        text, self._held = (self._held + content).lstrip(), ""
        self._thinking |= text.startswith(_THINK)
        if self._thinking:
            _, ended, answer = text.partition(_THOUGHT)
            self._thinking = not ended
            self._held = "" if ended else text[-len(_THOUGHT) :]
            return answer.lstrip()
        if _THINK.startswith(text):
            text, self._held = "", text
        return text


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
