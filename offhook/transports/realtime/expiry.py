"""When the server closes a session of its own accord: at its age limit, or idle in a drain."""

import asyncio
from collections.abc import Callable

LONGEST_SESSION = 3600.0
# Seconds at rest after which a drain closes a session:
IDLE = 30.0  # longer than a pause in a conversation
IDLE_UNUSED = 2.0  # if it has had neither an item nor audio
IDLE_WITH_TOOL = 300.0  # if the client still owes the result of a tool
IDLE_IN_TURN = 30.0  # without audio, if the client has left a manual turn open
_POLL = 0.1


async def expiry(draining: asyncio.Event, idle: Callable[[], bool]) -> str:
    """Returns the reason, once the session is to be closed."""
    try:
        async with asyncio.timeout(LONGEST_SESSION):
            await draining.wait()
            while not idle():
                await asyncio.sleep(_POLL)
    except TimeoutError:
        return "a session lasts at most 60 minutes"
    return "the server is restarting and this session was idle; connect again"
