"""The lifecycle that every transport shares, through a transport that has no wire."""

import asyncio

import numpy as np
import pytest

import offhook
from offhook.core.errors import Failure
from offhook.http.errors import Refusal
from offhook.transports.leg import Leg, Transport
from tests.support.light import parrot
from tests.support.phone import until

FRAME = np.full(320, 0.5, np.float32)


class Loopback(Transport):
    name = "loopback"

    def __init__(self):
        self.sent, self.hang_ups = [], 0

    def send_audio(self):
        self.sent.append(self.leg.sink.pull_frame())

    async def hang_up(self):
        self.hang_ups += 1

    @property
    def sounded(self):
        return any(frame is not None for frame in self.sent)


class Music:
    def pull_frame(self):
        return FRAME


async def connected(server):
    leg = Leg(server.manager, Loopback())
    await leg.open({}, 16_000)
    leg.connect()
    return leg


async def test_the_sink_can_be_swapped_and_swapped_back(light):
    leg = await connected(await light())
    leg.sink = Music()
    await until(lambda: leg.transport.sounded)
    assert leg.transport.sent[-1] is FRAME
    leg.sink = leg.session
    leg.transport.sent.clear()
    for digit in "7#":
        leg.sink.press_key(digit)
    await until(lambda: len(leg.session.call.history) == 2)
    assert leg.transport.sounded and not any(frame is FRAME for frame in leg.transport.sent)


@pytest.mark.parametrize("side", ["leg", "session"])
async def test_either_side_ends_both_and_the_first_reason_stands(light, side):
    server = await light()
    leg = await connected(server)
    (leg if side == "leg" else leg.session).end("caller")
    await leg.wait_closed()
    leg.end("dropped")
    assert leg.end_reason == leg.session.call.end_reason == "caller"
    assert leg.transport.hang_ups == 1
    await until(lambda: not server.calls)


async def test_a_refused_call_is_hung_up(light):
    def on_start(call):
        raise offhook.Rejected("members only")

    leg = Leg((await light(offhook.App(parrot, on_start=on_start))).manager, Loopback())
    with pytest.raises(Refusal, match="members only"):
        await leg.open({}, 16_000)
    await leg.wait_closed()
    assert leg.transport.hang_ups == 1 and not leg.opened


@pytest.mark.parametrize("opens", [False, True])
async def test_the_connect_deadline_spares_the_start_hook(light, opens):
    app = offhook.App(parrot, on_start=lambda call: asyncio.sleep(0.2))
    leg = Leg((await light(app, connect_timeout=0.05)).manager, Loopback())
    if opens:
        await leg.open({}, 16_000)
        assert not leg.end_reason
    await leg.wait_closed()
    assert leg.end_reason == "never_connected" and leg.transport.hang_ups == 1


@pytest.mark.parametrize("where", ["beat", "task"])
async def test_a_fault_ends_its_own_call_and_its_tasks(light, caplog, where):
    async def divide():
        return 1 / 0

    server = await light()
    bad, good = await connected(server), await connected(server)
    waiting = bad.spawn(asyncio.Event().wait())
    if where == "beat":
        bad.sink = None
    else:
        bad.spawn(divide())
    await bad.wait_closed()
    assert bad.session.call.end_reason == "error" and waiting.cancelled()
    assert caplog.text.count("the call failed") == 1
    good.transport.sent.clear()
    await until(lambda: good.transport.sent)


async def test_a_hang_up_that_fails_is_reported(light, caplog):
    class Stuck(Loopback):
        async def hang_up(self):
            raise Failure("the carrier is down")

    leg = Leg((await light()).manager, Stuck())
    leg.end("caller")
    await leg.wait_closed()
    assert "the hang-up failed" in caplog.text
