"""The smallest agent. Run it with `offhook serve examples/parrot.py:parrot`."""

from collections.abc import AsyncIterator

import offhook


async def parrot(call: offhook.Call, said: str) -> AsyncIterator[str]:
    yield f"You said: {said}"
