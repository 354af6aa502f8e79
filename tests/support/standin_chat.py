"""A scripted stand-in for an OpenAI-style chat service, on loopback.

    async with StandinChat(says("Hello", " there."), [delta("Four words"), HANG]) as chat:
        ...  # use chat.url, then look at chat.requests

Each request takes the next script, and the last script repeats. A script is an aiohttp response,
a list of steps, or a function from the request's body to either. A step is a dict (one event),
bytes (sent as they are), a number (seconds to wait), an asyncio.Event to wait for, HANG or DROP.
"""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web

HANG = object()
DROP = object()
DONE = b"data: [DONE]\n\n"


def delta(content=None, finish=None, **fields):
    return {"choices": [{"delta": {"content": content, **fields}, "finish_reason": finish}]}


def says(*pieces, first=0.0, gap=0.0):
    """A whole reply, `first` seconds to its first piece and `gap` between pieces."""
    steps = [delta(role="assistant")]
    for n, piece in enumerate(pieces):
        steps += [gap if n else first, delta(piece)]
    usage = {"prompt_tokens": 9, "completion_tokens": len(pieces)}
    return [*steps, delta(finish="stop"), {"choices": [], "usage": usage}, DONE]


def calls(name, arguments="{}", id="call_1"):
    """A reply that is one tool call."""
    call = {"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}
    return [delta(tool_calls=[call]), delta(finish="tool_calls"), DONE]


def refusal(message, status=400, **headers):
    """An error in OpenAI's shape."""
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


@dataclass
class Request:
    body: dict
    headers: dict
    port: int
    """The client's port, which is the same for requests on one connection."""
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set if the client left before the script's end."""


class StandinChat:
    paths = ("/v1/chat/completions",)
    content_type = "text/event-stream"

    def __init__(self, *scripts):
        self.scripts = list(scripts)
        self.requests = []
        self.asked = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.add_routes(web.post(path, self._answer) for path in self.paths)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, http):
        port = http.transport.get_extra_info("peername")[1]
        request = Request(await self._body(http), dict(http.headers), port)
        script = self.scripts[min(len(self.requests), len(self.scripts) - 1)]
        self.requests.append(request)
        self.asked.set()
        if callable(script):
            script = script(request.body)
        if isinstance(script, web.Response) and isinstance(script.body, bytes):  # it may repeat
            return web.Response(body=script.body, status=script.status, headers=script.headers)
        if isinstance(script, web.StreamResponse):
            return script
        response = web.StreamResponse(headers={"Content-Type": self.content_type})
        try:
            for step in script:
                if step is DROP:
                    http.transport.close()
                    break
                if isinstance(step, tuple):
                    response.headers.update(step[0])
                    continue
                await response.prepare(http)
                await self._play(step, response)
        except ConnectionError:
            request.closed.set()
        except asyncio.CancelledError:
            request.closed.set()
            raise
        return response

    async def _body(self, http):
        return await http.json()

    async def _play(self, step, response):
        if step is HANG:
            await asyncio.Event().wait()
        elif isinstance(step, asyncio.Event):
            await step.wait()
        elif isinstance(step, dict):
            await response.write(f"data: {json.dumps(step, ensure_ascii=False)}\n\n".encode())
        elif isinstance(step, bytes):
            await response.write(step)
        else:
            await asyncio.sleep(step)
