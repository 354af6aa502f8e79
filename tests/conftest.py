import asyncio
from pathlib import Path

import pytest
from hypothesis import settings

from offhook.core.workers import Workers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    """Fail any test that leaves a task running."""
    before = asyncio.all_tasks()
    yield
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, left = await asyncio.wait(left, timeout=5)
    assert not left


@pytest.fixture(scope="session")
def workers():
    workers = Workers()
    yield workers
    workers.close()


@pytest.fixture(scope="session")
def speech():
    """The folder of real recordings, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "speech"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/speech")
    return folder
