"""The JSON objects in a stream of server-sent events."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from offhook.core.validation import read_json

DONE: dict[str, Any] = {}
"""This very object stands for the `[DONE]` that ends a stream."""
_MAX_PARSES = 64  # times the limit: the bytes that may be parsed in search of one event's end


class BadEvent(ValueError):
    """Its text says, in our own words, what was sent."""


class NotJson(BadEvent):
    def __init__(self) -> None:
        super().__init__("an event that is not a JSON object")


async def json_events(
    chunks: AsyncIterator[bytes], limit: int
) -> AsyncGenerator[dict[str, Any], None]:
    """Yield each event of at most `limit` bytes as soon as it parses, with or without a blank line.

    A plain JSON body, from a server that does not stream, is one event. An `error` event or field
    comes as `{"error": TEXT}`, which like `DONE` is the last.
    """
    data, parsed = bytearray(), 0
    async with aclosing(_lines(chunks, limit)) as lines:
        async for line in lines:
            field, _, value = line.partition(b":")
            if field == b"event" and value.strip() == b"error":
                field, value = b"error", (await anext(lines, b"")).removeprefix(b"data:")
            if field == b"error":
                yield {"error": value.decode(errors="replace") or "no reason given"}
                return
            if field in (b"", b"event", b"id", b"retry") or not line.strip():
                continue
            if value.strip() == b"[DONE]":
                if not data.strip():
                    yield DONE
                break
            if data and field == b"data" and value.lstrip().startswith(b'{"'):
                break  # the event before this one never parsed
            data += value if field == b"data" else line
            if len(data) > limit or parsed > _MAX_PARSES * limit:
                raise BadEvent(f"an event of over {limit} bytes")
            if not line.rstrip().endswith(b"}"):
                continue
            try:
                event = read_json(bytes(data), lenient=True)
            except ValueError:
                parsed += len(data)
                continue
            data, parsed = bytearray(), 0
            yield event
    if data.strip():
        raise NotJson


async def _lines(chunks: AsyncIterator[bytes], limit: int) -> AsyncGenerator[bytes, None]:
    line = bytearray()
    async for chunk in chunks:
        *ended, rest = chunk.replace(b"\r", b"\n").split(b"\n")
        for piece in ended:
            line += piece
            if line:
                yield bytes(line).removeprefix(codecs.BOM_UTF8)
            line.clear()
        line += rest
        if len(line) > limit:
            raise BadEvent(f"an event of over {limit} bytes")
    yield bytes(line)
