"""A call that moves to a new peer connection, as a client of one's own would do it."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiortc import RTCSessionDescription

from offhook.client.webrtc import Caller
from offhook.transports import rtc
from offhook.transports.resumable import SentEvents
from tests.support.access import KEY, bearer, issued
from tests.support.calls import STORY, teller
from tests.support.webrtc import SDP, all_ended, cut


class Connection:
    """One peer connection. It sends no audio, like a browser without a microphone."""

    def __init__(self, codec):
        self.peer = rtc.Peer(["127.0.0.1"])
        self.peer.add_audio(codec, lambda packet: None)
        self.events, self._unread = [], asyncio.Queue()
        self._channel = self.peer.createDataChannel("events", protocol="resume")
        self._channel.on("message", lambda text: self._unread.put_nowait(json.loads(text)))

    async def accept(self, response):
        assert response.ok, await response.text()
        await self.peer.setRemoteDescription(RTCSessionDescription(await response.text(), "answer"))
        self.terms = await asyncio.wait_for(self._unread.get(), 60)
        assert self.terms["type"] == "resume"

    def send(self, **message):
        self._channel.send(json.dumps(message))

    async def next(self, type):
        async with asyncio.timeout(60):
            while True:
                self.events.append(event := await self._unread.get())
                if event["type"] == type:
                    return event

    def take_unread(self):
        while not self._unread.empty():
            self.events.append(self._unread.get_nowait())


class Client:
    def __init__(self, http, stack):
        self._http, self._stack = http, stack

    async def offer(self, codec="opus"):
        connection = Connection(codec)
        self._stack.push_async_callback(connection.peer.close)
        await connection.peer.setLocalDescription()
        return connection

    async def call(self, server, credential=""):
        connection, self._auth = await self.offer(), bearer(credential)
        sdp, headers = connection.peer.localDescription.sdp, SDP | self._auth
        response = await self._http.post(server.url + "/v1/calls", data=sdp, headers=headers)
        await connection.accept(response)
        self.url, self.secret = (
            server.url + response.headers["Location"],
            connection.terms["secret"],
        )
        return connection

    async def post(self, connection, headers=None, **fields):
        body = {"sdp": connection.peer.localDescription.sdp, "secret": self.secret, "received": 0}
        headers = self._auth if headers is None else headers
        return await self._http.post(self.url + "/resume", json=body | fields, headers=headers)

    async def resume(self, received=0):
        connection = await self.offer()
        await connection.accept(await self.post(connection, received=received))
        return connection


@pytest.fixture
async def client(http):
    async with AsyncExitStack() as stack:
        yield Client(http, stack)


def watched(server):
    """The only call, its events from now on, and a flag for its being held."""
    (session,), events, held = server.calls.values(), [], asyncio.Event()
    session.listeners.append(events.append)
    session.listeners.append(lambda event: event.get("held") and held.set())
    return session, events, held


async def test_a_reply_waits_for_the_caller_and_no_event_is_lost_or_repeated(light, client):
    server = await light(teller, idle_prompt=1, idle_hangup=2)
    server.manager.limits.webrtc_hold = 0.6
    old = await client.call(server)
    session, events, held = watched(server)
    old.send(type="text", text="A story.", id=7)
    await old.next("word")
    cut(old.peer)
    await held.wait()
    paused_at = len(events)
    await asyncio.sleep(3.5)  # longer than the story, and than the idle timers
    assert events[paused_at:] == []

    old.take_unread()
    new = await client.resume(len(old.events))
    assert (new.terms["first"], new.terms["last_id"]) == (len(old.events), 7)
    assert (await new.next("reply"))["text"] == STORY
    got = old.events + new.events
    assert "".join(event["text"] for event in got if event["type"] == "word") == STORY
    assert [event["held"] for event in got if event["type"] == "hold"] == [True, False]
    assert list(server.calls.values()) == [session]
    assert client.secret not in json.dumps(events)
    assert (await new.next("hangup"))["reason"] == "idle"


async def test_a_connection_that_comes_back_goes_on_despite_an_offer(light, client):
    server = await light()
    server.manager.limits.webrtc_hold = 0.6
    old = await client.call(server)
    mend = cut(old.peer)
    await watched(server)[2].wait()
    assert (await client.post(await client.offer())).status == 200
    mend()
    old.send(type="text", text="hi")
    assert (await old.next("reply"))["text"] == "You said hi"


async def test_a_caller_who_never_comes_back_is_dropped(light, client):
    server = await light()
    server.manager.limits.webrtc_hold = server.manager.limits.webrtc_return = 0.6
    cut((await client.call(server)).peer)
    session, _, held = watched(server)
    await all_ended(server)
    assert held.is_set() and session.call.end_reason == "dropped"
    assert (await client.post(await client.offer())).status == 404


async def test_a_caller_who_sends_nothing_is_not_held(light, client):
    server = await light(idle_prompt=0, idle_hangup=4)
    connection = await client.call(server)
    assert (await connection.next("hangup"))["reason"] == "idle"
    assert not [event for event in connection.events if event["type"] == "hold"]


async def test_closing_the_new_connection_hangs_up(light, client):
    server = await light()
    await client.call(server)
    session = watched(server)[0]
    await (await client.resume()).peer.close()
    await all_ended(server)
    assert session.call.end_reason == "caller"


async def test_resuming_takes_the_calls_own_token_and_its_secret(light, http, client):
    server = await light(api_key=KEY, max_calls=1)
    token, other = await issued(http, server), await issued(http, server)
    await client.call(server, token)
    offer = await client.offer()
    for credential, fields, status in [
        ("", {}, 401),
        (client.secret, {}, 401),
        (other, {}, 403),
        (token, {"secret": ""}, 403),
        (token, {"secret": "é"}, 403),
        (KEY, {"secret": client.secret[:-1]}, 403),
        (token, {"secret": None}, 400),
        (token, {"received": -1}, 400),
        (token, {"sdp": "v=0"}, 400),
    ]:
        assert (await client.post(offer, bearer(credential), **fields)).status == status, fields
    assert (await client.post(await client.offer("pcmu"))).status == 400
    draining = asyncio.create_task(server.manager.drain())
    (new := await client.resume()).send(type="text", text="hi")
    assert (await new.next("reply"))["text"] == "You said hi"
    await new.peer.close()
    await draining


async def test_a_call_that_asked_for_no_secret_has_none(light, client):
    server = await light()
    async with Caller(server.url) as caller:
        client.url, client.secret = server.url + caller.location, ""
        assert (await client.post(await client.offer(), {})).status == 403
        await caller.next("state")
        assert "resume" not in [event["type"] for event in caller.events]


async def test_offers_are_limited_and_only_the_last_keeps_its_sockets(light, client):
    server = await light()
    await client.call(server)
    transport, offer, peers = watched(server)[0].line.control, await client.offer(), []
    while (status := (await client.post(offer)).status) == 200:
        peers.append(transport._next_peer)
    assert status == 429 and len(peers) >= 5
    assert {peer.signalingState for peer in peers[:-1]} == {"closed"}
    await server.stop()
    assert peers[-1].signalingState == "closed"


def test_only_the_latest_events_are_kept():
    sent = SentEvents()
    for letter in "abcd":
        sent.add(letter * 100_000)
    firsts = [(first, [text[0] for text in texts]) for first, texts in map(sent.after, (0, 3, 9))]
    assert firsts == [(2, ["c", "d"]), (3, ["d"]), (4, [])]
