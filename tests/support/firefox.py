"""A tab of the system's Firefox, driven over WebDriver BiDi. Playwright needs its own build."""

import asyncio
import base64
import itertools
import json
from contextlib import asynccontextmanager

import aiohttp

from tests.support.namespaces import program

FIREFOX = program("firefox-esr") or program("firefox")
# Remote control itself turns off updates and telemetry. No preference of ICE's is changed.
PREFERENCES = {
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "media.navigator.permission.disabled": True,  # allows the microphone without asking
}
KEYS = {"Tab": "\ue004", "Enter": "\ue007", "Shift": "\ue008", "Escape": "\ue00c", "Space": " "}
KEYS["ArrowUp"] = "\ue013"


class Tab:
    """Has the methods of Playwright's page that the tests use."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.keyboard = self

    async def open(self):
        await self._send("session.new", capabilities={})
        self._context = (await self._send("browsingContext.create", type="tab"))["context"]

    async def goto(self, url):
        await self._send(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    async def reload(self):
        await self._send("browsingContext.reload", context=self._context, wait="complete")

    async def set_viewport_size(self, size):
        await self._send("browsingContext.setViewport", context=self._context, viewport=size)

    async def screenshot(self, path):
        shot = await self._send("browsingContext.captureScreenshot", context=self._context)
        path.write_bytes(base64.b64decode(shot["data"]))

    async def press(self, chord):
        keys = [KEYS.get(name, name) for name in chord.split("+")]
        moves = [{"type": "keyDown", "value": key} for key in keys]
        moves += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        source = {"type": "key", "id": "keyboard", "actions": moves}
        await self._send("input.performActions", context=self._context, actions=[source])

    async def type(self, text):
        for character in text:
            await self.press(character)

    async def evaluate(self, script):
        """Runs as if from a click. Gives a string, a number or a boolean, or else None."""
        how = {"target": {"context": self._context}, "awaitPromise": True, "userActivation": True}
        outcome = await self._send("script.evaluate", expression=script, **how)
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return outcome["result"].get("value")

    async def _send(self, method, **params):
        await self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        answer = await self._socket.receive_json(timeout=60)
        assert answer["type"] == "success", answer
        return answer["result"]


@asynccontextmanager
async def firefox(profile):
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    process = await asyncio.create_subprocess_exec(FIREFOX, *flags, stderr=asyncio.subprocess.PIPE)
    try:
        await asyncio.wait_for(process.stderr.readuntil(b"BiDi listening on "), 120)
        url = (await process.stderr.readline()).decode().strip() + "/session"
        async with aiohttp.ClientSession() as http, http.ws_connect(url) as socket:
            await (tab := Tab(socket)).open()
            yield tab
    finally:
        process.terminate()
        await process.communicate()
