"""Twilio and Telnyx around a transfer, from their references for `<Dial>` and Call Control.

Markup is run verb by verb, and an attribute or a field that the carrier does not list is refused.
Twilio's requests are signed by its own SDK.
"""

import asyncio
import base64
import json
import time
from urllib.parse import urlencode
from xml.etree import ElementTree

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twilio.request_validator import RequestValidator

TOKEN, KEY = "auth token", "api key"
CALL = {"CallSid": "CA1", "AccountSid": "AC1", "From": "+15550100", "To": "+15550199"}
CALLBACKS = {"statusCallback", "statusCallbackEvent", "statusCallbackMethod"}
ATTRIBUTES = {"Dial": {"action", "method", "timeout"}, "Number": CALLBACKS, "Sip": CALLBACKS}
COMMANDS = {
    "hangup": set(),
    "transfer": {"to", "from", "timeout_secs", "webhook_url", "webhook_url_method"},
    "streaming_start": {"stream_url", "stream_track", "stream_auth_token"}
    | {f"stream_bidirectional_{each}" for each in ("mode", "codec", "sampling_rate")},
}
CAUSES = {"busy": "user_busy", "no-answer": "timeout", "failed": "not_found"}


class Carrier:
    """One call. `kind` is twilio, texml or call control. Put each dial's fate in `outcomes`."""

    def __init__(self, kind, http):
        self.kind, self.name = kind, "twilio" if kind == "twilio" else "telnyx"
        self.outcomes = asyncio.Queue()
        self.dialled, self.commands, self.refusals = [], [], []
        self.streams = self.frames = 0
        self.up = True
        self.stops_stream = kind != "call control"
        self._http, self._tasks, self._socket = http, [], None
        self._signer = Ed25519PrivateKey.generate()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/2010-04-01/Accounts/AC1/Calls/CA1.json", self._update)
        app.router.add_post("/v2/texml/Accounts/AC1/Calls/CA1", self._update)
        app.router.add_post("/v2/calls/CA1/actions/{action}", self._command)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        public = base64.b64encode(self._signer.public_key().public_bytes_raw()).decode()
        self.settings = {f"{self.name}_api_url": url} | {
            "twilio": {"twilio_auth_token": TOKEN},
            "texml": {"telnyx_api_key": KEY, "telnyx_public_key": public},
            "call control": {"telnyx_api_key": KEY, "telnyx_stream_token": TOKEN},
        }[self.kind]
        return self

    async def __aexit__(self, *_):
        await self._stop_stream()
        for task in self._tasks:
            task.cancel()
        results = await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._runner.cleanup()
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def call(self, server, query=""):
        if self.kind == "call control":
            token = {"x-telnyx-streaming-auth-token": TOKEN}
            await self._stream(server.url + "/v1/telnyx/stream", token)
        else:
            voice = f"{server.url}/v1/{self.name}/voice{query}"
            await self._run(await self._ask(voice, CALL | {"CallStatus": "ringing"}))

    async def press(self, digits):
        for digit in digits:
            await self._socket.send_json({"event": "dtmf", "dtmf": {"digit": digit}})

    async def _ask(self, url, form):
        body, headers = urlencode(form), {"Content-Type": "application/x-www-form-urlencoded"}
        if self.kind == "twilio":
            headers["X-Twilio-Signature"] = RequestValidator(TOKEN).compute_signature(url, form)
        else:
            stamp = headers["telnyx-timestamp"] = str(int(time.time()))
            signature = self._signer.sign(f"{stamp}|{body}".encode())
            headers["telnyx-signature-ed25519"] = base64.b64encode(signature).decode()
        response = await self._http.post(url, data=body, headers=headers, raise_for_status=True)
        return await response.text()

    async def _run(self, markup):
        verb = next(iter(ElementTree.fromstring(markup)), None)
        if verb is None or verb.tag == "Hangup":
            self.up = False
        elif verb.tag == "Connect":
            url = verb.find("Stream").get("url")
            assert "?" not in url
            signature = RequestValidator(TOKEN).compute_signature(url, {})
            await self._stream(
                url, {"X-Twilio-Signature": signature} if self.name == "twilio" else {}
            )
        else:
            await self._dial(verb)

    async def _dial(self, dial):
        (noun,) = dial
        assert all(set(each.attrib) <= ATTRIBUTES[each.tag] for each in (dial, noun))
        assert 5 <= int(dial.get("timeout", 30)) <= 120
        await self._stop_stream()
        self.dialled.append(noun.text)
        outcome, own = await self.outcomes.get(), "in-progress"
        if outcome == "answered":
            if "answered" in noun.get("statusCallbackEvent", "").split():
                leg = {"CallSid": "CA2", "ParentCallSid": "CA1", "CallStatus": "in-progress"}
                await self._ask(noun.get("statusCallback"), CALL | leg)
            outcome = await self.outcomes.get()
        elif outcome == "caller left":
            outcome, own = "no-answer", "completed"
        leg = {"DialCallSid": f"CA{len(self.dialled) + 1}", "DialCallStatus": outcome}
        await self._run(await self._ask(dial.get("action"), CALL | leg | {"CallStatus": own}))

    async def _stream(self, url, headers):
        self._socket = await self._http.ws_connect(url, headers=headers)
        self.streams += 1
        start = {"callSid": "CA1", "accountSid": "AC1", "call_control_id": "CA1"}
        sid = f"MZ{self.streams}"
        await self._socket.send_json({"event": "start", "streamSid": sid, "start": start})
        self._spawn(self._play(self._socket, sid))

    async def _play(self, socket, sid):
        async for message in socket:
            event = message.json()
            assert self.name == "telnyx" or event["streamSid"] == sid
            self.frames += event["event"] == "media"
            if event["event"] == "mark" and not socket.closed:
                await socket.send_json(event)

    async def _stop_stream(self):
        if self._socket and not self._socket.closed:
            await self._socket.send_json({"event": "stop"})
            await self._socket.close()
            assert not self._socket.exception(), "the server did not answer the close"

    async def _update(self, request):
        login = "Basic " + base64.b64encode(f"AC1:{TOKEN}".encode()).decode()
        field, wanted = ("Twiml", login) if self.kind == "twilio" else ("Texml", f"Bearer {KEY}")
        form = await request.post()
        if request.headers["Authorization"] != wanted or set(form) != {field}:
            return web.json_response({"message": "bad request"}, status=400)
        assert len(form[field]) <= 4000
        self._spawn(self._run(form[field]))
        return web.json_response({"status": "in-progress"})

    async def _command(self, request):
        action, order = request.match_info["action"], await request.json()
        self.commands.append(action)
        if request.headers["Authorization"] != f"Bearer {KEY}" or set(order) - COMMANDS[action]:
            self.refusals.append((400, "10015"))
        if self.refusals:
            status, code = self.refusals.pop(0)
            return web.json_response({"errors": [{"code": code, "title": "No"}]}, status=status)
        if action == "hangup":
            self.up = False
        elif action == "transfer":
            self._spawn(self._transfer(order))
        else:
            self._spawn(self._stream(order["stream_url"], {}))
        return web.json_response({"data": {"result": "ok"}})

    async def _transfer(self, order):
        async def tell(kind, leg="CA2", **more):
            event = {"data": {"event_type": kind, "payload": {"call_control_id": leg, **more}}}
            for _ in range(2):  # Telnyx may repeat a webhook
                await self._http.post(
                    order["webhook_url"], data=json.dumps(event), raise_for_status=True
                )

        if self.stops_stream:
            await self._stop_stream()
        await tell("call.initiated")
        self.dialled.append(order["to"])
        outcome = await self.outcomes.get()
        if outcome == "answered":
            await tell("call.answered")
            await self.outcomes.get()
        self.up = outcome in CAUSES
        await tell("call.hangup", hangup_cause=CAUSES.get(outcome, "originator_cancel"))

    def _spawn(self, work):
        self._tasks.append(asyncio.create_task(work))
