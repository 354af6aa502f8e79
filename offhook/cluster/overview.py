"""`GET /v1/calls` and `/metrics` for all the nodes of one machine together.

The client's own headers go to each node, so the nodes decide who may look.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from offhook.cluster.node import socket_path
from offhook.core.validation import read_json
from offhook.http.errors import Refusal, refusals

TIMEOUT = 5.0  # seconds for a node to answer: half of what Prometheus waits by default
_PER_HOP = {"connection", "content-length", "transfer-encoding"}


@asynccontextmanager
async def serving(folder: Path, running: Callable[[], dict[str, bool]]) -> AsyncIterator[None]:
    """Listen in `folder`, beside the nodes. `running` says of each by name whether it runs."""

    async def answer(request: web.Request) -> web.Response:
        nodes, answers, silent = running(), {}, []

        async def ask(name: str) -> None:
            try:
                answers[name] = await _ask(folder, name, request)
            except TimeoutError:
                silent.append(name)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                pass  # it is leaving or has died, so it has no calls

        await asyncio.gather(*(ask(name) for name, runs in nodes.items() if runs))
        if not answers:
            raise Refusal(503, "no node answered")
        response = max(answers.values(), key=lambda each: each.status)
        if response.status == 200:
            texts = {name: each.text or "" for name, each in sorted(answers.items())}
            if request.path == "/metrics":
                response.body = generate_latest(_Labelled(texts, list(nodes)))
            else:
                response.body = _calls(texts, silent)
        return response

    app = web.Application(middlewares=[refusals])
    app.add_routes([web.get("/metrics", answer), web.get("/v1/calls", answer)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.UnixSite(runner, folder / "overview").start()
        yield
    finally:
        await runner.cleanup()


async def _ask(folder: Path, name: str, request: web.Request) -> web.Response:
    connector = aiohttp.UnixConnector(str(socket_path(folder, name, "http")))
    headers = [each for each in request.headers.items() if each[0].lower() not in _PER_HOP]
    async with (
        asyncio.timeout(TIMEOUT),
        aiohttp.ClientSession(connector=connector) as session,
        session.get(f"http://localhost{request.path}", headers=headers) as response,
    ):
        headers = [each for each in response.headers.items() if each[0].lower() not in _PER_HOP]
        return web.Response(status=response.status, headers=headers, body=await response.read())


def _calls(lists: dict[str, str], silent: list[str]) -> bytes:
    if silent:
        why = f"{', '.join(sorted(silent))} did not answer in {TIMEOUT:g} s"
        raise Refusal(503, f"the list would not be whole: {why}; ask the others with ?node=NAME")
    calls = [call for text in lists.values() for call in read_json(text)["data"]]
    return json.dumps({"object": "list", "data": calls}).encode()


@dataclass
class _Labelled(Collector):
    """Each node's series, labelled with its name. A sum would fall whenever a node restarts."""

    expositions: dict[str, str]
    names: list[str]

    def collect(self) -> list[Metric]:
        up = GaugeMetricFamily("offhook_node_up", "Whether the node answered", labels=["node"])
        for name in self.names:
            up.add_metric([name], name in self.expositions)
        merged: dict[str, Metric] = {}
        for name, text in self.expositions.items():
            for family in text_string_to_metric_families(text):
                empty = Metric(family.name, family.documentation, family.type)
                whole = merged.setdefault(family.name, empty)
                for sample in family.samples:
                    whole.add_sample(sample.name, {"node": name, **sample.labels}, sample.value)
        return [up, *merged.values()]
