"""A framework's link to the test that runs it.

The test writes the caller's audio to stdin as lines of base64, and closes it to hang up.
Each line on stdout reports something as JSON.
"""

import asyncio
import base64
import json
import sys

RATE = 24_000
FRAME = 960  # bytes in 20 ms
INSTRUCTIONS = "Sell drinks."


def report(kind, value=None):
    print(json.dumps([kind, value]), flush=True)


def _only_loopback(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host != "127.0.0.1":
        report("error", f"it tried to reach {host}")
        raise OSError("only loopback may be reached")


sys.addaudithook(_only_loopback)


class Microphone:
    """Plays what the test sends in real time, with silence in between."""

    def __init__(self):
        self._audio = bytearray()
        self._due = 0.0

    async def until_hang_up(self):
        while line := await asyncio.to_thread(sys.stdin.readline):
            self._audio += base64.b64decode(line)

    async def frame(self):
        now = asyncio.get_running_loop().time()
        self._due = max(self._due + 0.02, now - 0.2)
        await asyncio.sleep(self._due - now)
        frame, self._audio = self._audio[:FRAME], self._audio[FRAME:]
        return bytes(frame).ljust(FRAME, b"\0")
