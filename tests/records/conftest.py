from contextlib import asynccontextmanager

import pytest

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
