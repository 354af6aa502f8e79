from contextlib import asynccontextmanager

import pytest
from aiohttp.test_utils import TestServer

from offhook.records import viewer
from offhook.testing import Conversation
from tests.support.records import FakeCall, Opened, patient_recorder


@pytest.fixture
def scripted(tmp_path):
    async def scripted(script, **options):
        fake = FakeCall(records := patient_recorder(tmp_path), **options)
        script(fake)
        await fake.end()
        await records.aclose()
        return Opened(tmp_path)

    return scripted


@pytest.fixture
def recorded(tmp_path):
    """A `Conversation` that is recorded."""

    @asynccontextmanager
    async def recorded(agent, **options):
        records = patient_recorder(tmp_path)

        def observe(call, clock, sample_rate):
            return [records.observer(call, clock, sample_rate)]

        async with Conversation(agent, observers=observe, **options) as caller:
            yield caller
        await records.aclose()

    return recorded


@pytest.fixture
def page_size():
    return 200


@pytest.fixture
async def url(tmp_path, page_size):
    served = viewer.Viewer(tmp_path, page_size=page_size)
    async with TestServer(served.app) as server:
        yield str(server.make_url(served.root))
