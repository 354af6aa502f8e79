"""`GET /v1/calls` and `/metrics` for all the nodes of one machine together.

The client's own headers go to each node, so the nodes decide who may look.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from offhook.cluster.node import socket_path
from offhook.http.errors import Refusal, refusals

PATIENCE = 5.0  # seconds for a node to answer: half of what Prometheus waits by default
_PER_HOP = {"connection", "content-length", "transfer-encoding"}


@asynccontextmanager
async def serving(folder: Path, running: Callable[[], dict[str, bool]]) -> AsyncIterator[None]:
    """Listen in `folder`, beside the nodes. `running` says of each by name whether it runs."""

    async def answer(request: web.Request) -> web.Response:
        nodes = running()
        names = sorted(name for name, runs in nodes.items() if runs)
        asking = {name: asyncio.create_task(_ask(folder, name, request)) for name in names}
        await asyncio.gather(*asking.values(), return_exceptions=True)
        answers, silent = {}, []
        for name, task in asking.items():
            try:
                answers[name] = task.result()
            except TimeoutError:
                silent.append(name)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                pass  # it is leaving or has died, so it has no calls
        if not answers:
            raise Refusal(503, "no node answered")
        response = max(answers.values(), key=lambda each: each.status)
        if response.status == 200:
            texts = {name: each.text or "" for name, each in answers.items()}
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
        asyncio.timeout(PATIENCE),
        aiohttp.ClientSession(connector=connector) as session,
        session.get(f"http://localhost{request.path}", headers=headers) as response,
    ):
        headers = [each for each in response.headers.items() if each[0].lower() not in _PER_HOP]
        return web.Response(status=response.status, headers=headers, body=await response.read())


def _calls(lists: dict[str, str], silent: list[str]) -> bytes:
    if silent:
        why = f"the list would not be whole: {', '.join(silent)} did not answer in {PATIENCE:g} s"
        raise Refusal(503, f"{why}; ask the others with ?node=NAME")
    calls = [call for text in lists.values() for call in json.loads(text)["data"]]
    return json.dumps({"object": "list", "data": calls}).encode()


class _Labelled(Collector):
    """Each node's series, labelled with its name. A sum would fall whenever a node restarts."""

    def __init__(self, expositions: dict[str, str], names: list[str]) -> None:
        self._expositions = expositions
        self._names = names

    def collect(self) -> list[Metric]:
        up = GaugeMetricFamily("offhook_node_up", "Whether the node answered", labels=["node"])
        for name in self._names:
            up.add_metric([name], name in self._expositions)
        merged: dict[str, Metric] = {}
        for name, text in self._expositions.items():
            for family in text_string_to_metric_families(text):
                empty = Metric(family.name, family.documentation, family.type)
                whole = merged.setdefault(family.name, empty)
                for sample in family.samples:
                    whole.add_sample(sample.name, {"node": name, **sample.labels}, sample.value)
        return [up, *merged.values()]
