"""When a server says that it is full."""

import asyncio
import math

import aiohttp
import pytest

from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.server.engine_loader import Engines
from offhook.server.load_gauge import LoadGauge
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice
from tests.support.light import parrot
from tests.support.slow_clock import SlowClock


class Machine:
    """Each call takes a share of the loop and of the models, and timers ring `late`."""

    def __init__(self, loop=0.0, models=0.0, guess=math.inf):
        self.calls, self.loop, self.models, self.late, self.worked = 0, loop, models, 0.0, 0.0
        self.clock = SlowClock(lambda: self.late)
        self.lags = []
        self.load = LoadGauge(
            self.clock,
            calls=lambda: self.calls,
            models=lambda: min(1, self.calls * self.models),
            model_guess=guess,
            loop_seconds=lambda: self.worked,
            on_lag=self.lags.append,
        )

    def offer(self, count=1):
        """How many of these simultaneous offers are taken."""
        before = self.calls
        while self.calls < before + count and not self.load.shortage:
            self.calls += 1
            self.load.watch()
        return self.calls - before

    def run(self, seconds):
        """Whether it was full at any moment."""
        full = False
        for _ in range(round(seconds / 0.05)):
            self.worked += 0.05 * min(1, self.calls * self.loop)
            self.clock.advance(0.05)
            full |= bool(self.load.shortage)
        return full


def test_the_loops_lag_is_reported_only_during_calls():
    machine = Machine()
    machine.late = 0.1
    machine.offer()
    machine.run(2)
    assert machine.lags and machine.lags == pytest.approx([0.1] * len(machine.lags))
    machine.calls, machine.lags[:] = 0, []
    machine.run(2)
    assert not machine.lags


def test_an_empty_server_takes_a_call_whatever_came_before():
    machine = Machine(loop=1, models=1)
    machine.late = 0.5
    assert machine.offer() == 1 and machine.run(30)
    machine.calls = 0
    assert machine.offer() == 1


def test_one_call_whose_turns_fill_the_models_leaves_room():
    machine = Machine(loop=0.02, guess=8)
    machine.offer()
    for _ in range(10):
        for machine.models, seconds in ((1, 3), (0, 4)):
            assert not machine.run(seconds)


@pytest.mark.parametrize(("late", "seconds"), [(0.1, 2), (5.0, 5)])
def test_a_spike_or_one_long_stall_refuses_nobody(late, seconds):
    machine = Machine(loop=0.02)
    machine.offer(4)
    machine.run(10)
    machine.late = late
    assert not machine.run(seconds)
    machine.late = 0
    assert not machine.run(10)


def test_a_starved_loop_is_full_until_it_keeps_time_again():
    machine = Machine(loop=0.02)
    machine.offer()
    machine.late = 0.1
    machine.run(10)
    assert "keep time" in machine.load.shortage
    machine.late = 0
    machine.run(5)
    assert machine.offer() == 1


@pytest.mark.parametrize(
    ("costs", "cause", "fit"),
    [({"loop": 0.005}, "event loop", 180), ({"models": 0.2, "guess": 8}, "models", 4)],
)
def test_steady_arrivals_fill_it_to_what_fits_and_a_hang_up_makes_room(costs, cause, fit):
    machine = Machine(**costs)
    for _ in range(60):
        machine.offer(math.ceil(fit / 20))
        machine.run(3)
    assert fit <= machine.calls <= fit * 1.05 + 1 and cause in machine.load.shortage
    machine.calls = math.floor(fit * 0.75)
    assert machine.offer() == 1


def test_a_burst_gets_only_what_is_guessed_to_fit_or_measured_to():
    assert Machine(guess=8).offer(1000) == 8
    assert Machine().offer(1000) == 64
    machine = Machine(loop=0.05)
    machine.offer(8)
    machine.run(20)
    assert 9 <= machine.offer(1000) <= 11


def test_an_idle_server_stops_measuring():
    machine = Machine(loop=0.02)
    machine.offer()
    machine.run(5)
    machine.calls = 0
    machine.run(20)
    timers = machine.clock.timers
    machine.run(20)
    assert machine.clock.timers == timers


async def test_a_full_server_says_so_and_its_call_goes_on(serve):
    engines = Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())
    machine = Machine(models=1)
    server = await serve(parrot, engines, gauge=lambda *_, **__: machine.load)
    async with Caller(server.url) as caller, aiohttp.ClientSession() as http:
        machine.offer()
        machine.run(20)
        response = await http.get(server.url + "/readyz")
        assert response.status == 503 and "models busy" in await response.text()
        assert (await http.get(server.url + "/healthz")).status == 200
        with pytest.raises(OffhookError, match=r"503.*full"):
            await Caller(server.url).__aenter__()
        caller.send({"type": "text", "text": "hi"})
        assert (await caller.next("reply"))["text"] == "You said hi"
        machine.models = 0
        machine.run(10)
        assert (await http.get(server.url + "/readyz")).status == 200


async def test_simultaneous_offers_cannot_all_slip_in(serve):
    engines = Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())

    def room_for_two(clock, calls, **_):
        return LoadGauge(SlowClock(), calls, lambda: 0, model_guess=2)

    server = await serve(parrot, engines, gauge=room_for_two)
    tried = await asyncio.gather(
        *(Caller(server.url).__aenter__() for _ in range(5)), return_exceptions=True
    )
    taken = [each for each in tried if isinstance(each, Caller)]
    for caller in taken:
        await caller.__aexit__()
    assert len(taken) == 2 and sum("503" in str(each) for each in tried) == 3
