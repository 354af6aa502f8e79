from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from offhook.core.settings import Settings
from offhook.http.errors import refusals
from offhook.server.engine_loader import Engines
from offhook.speech_api.limits import Limits
from offhook.speech_api.routes import routes
from tests.support.speech_api import hum, server, session  # noqa: F401

OPEN = SimpleNamespace(closed=None, debug_errors=False, check_open=lambda: None)


@pytest.fixture
async def limited(hum):  # noqa: F811
    """Makes a client of the speech routes alone, with some of their limits lowered."""
    async with AsyncExitStack() as stack:

        async def client(**limits):
            app, engines = web.Application(middlewares=[refusals]), Engines(hum, hum)
            app.add_routes(routes(engines, Settings(), OPEN, Limits(**limits)))
            return await stack.enter_async_context(TestClient(TestServer(app)))

        yield client
