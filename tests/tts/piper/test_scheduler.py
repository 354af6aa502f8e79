"""The scheduler and the workers under it, with steps that only record how they were run."""

import asyncio
import threading
from contextlib import closing

import pytest
import torch

from offhook.core.workers import Workers
from offhook.tts.piper.scheduler import Scheduler, _Wide


class Model:
    """It stays inside the step "hold" until it is let go."""

    def __init__(self):
        self.batches, self.holding, self.go = [], threading.Event(), threading.Event()

    def work(self, items):
        if items == ["hold"]:
            self.holding.set()
            assert self.go.wait(10)
        else:
            self.batches.append("".join(items))
        if "!" in items:
            raise ValueError("bad item")
        return [item.upper() for item in items]

    def other(self, items):
        return self.work(items)


@pytest.fixture
async def queued(workers):
    """Lines steps up behind a busy device, then gives its batches and the steps' outcomes."""

    async def queued(*steps, cancel=None):
        model = Model()
        hold = asyncio.create_task(scheduler.run(model.work, "hold", 0))
        await asyncio.to_thread(model.holding.wait, 10)
        tasks = {
            item: asyncio.create_task(
                scheduler.run(getattr(model, how.pop("kind", "work")), item, slack, **how)
            )
            for item, slack, how in steps
        }
        await asyncio.sleep(0)
        if cancel:
            tasks[cancel].cancel()
            await asyncio.wait([tasks[cancel]])
        model.go.set()
        _, *outcomes = await asyncio.gather(hold, *tasks.values(), return_exceptions=True)
        return model.batches, outcomes

    with closing(Scheduler(workers, batching=True)) as scheduler:
        yield queued


async def test_the_soonest_dry_goes_first_and_api_work_last(queued):
    batches, _ = await queued(("a", None, {}), ("b", 60, {}), ("c", 0, {}), ("d", 20, {}))
    assert batches == ["c", "d", "b", "a"]


async def test_a_batch_is_the_most_urgent_steps_of_one_kind(queued):
    slacks = {"a": None, "b": 60, "c": 0, "d": 40, "e": 80}
    batches, outcomes = await queued(
        *((item, slack, {"batch": 3}) for item, slack in slacks.items()),
        ("k", 20, {"batch": 3, "kind": "other"}),
        ("x", 10, {"batch": 3, "exact": True}),
    )
    assert batches == ["cdb", "x", "k", "ea"] and outcomes == list("ABCDEKX")


@pytest.mark.parametrize(("cancel", "left"), [("a", "bc"), ("b", "ac")])
async def test_a_cancelled_step_leaves_its_batch(queued, cancel, left):
    steps = ((item, 20 * n, {"batch": 3}) for n, item in enumerate("abc"))
    assert (await queued(*steps, cancel=cancel))[0] == [left]


async def test_a_failure_stays_with_its_own_step(queued):
    batches, (a, bad, c) = await queued(*((x, 20 * n, {"batch": 3}) for n, x in enumerate("a!c")))
    assert batches[0] == "a!c" and (a, c) == ("A", "C") and isinstance(bad, ValueError)


async def test_a_call_speaks_while_other_engines_hold_every_worker():
    with closing(Workers(2)) as workers:
        scheduler, model = Scheduler(workers), Model()
        started, done = threading.Barrier(3), threading.Event()
        for _ in range(workers.count):
            workers.submit(lambda: (started.wait(10), done.wait(10)), None)
        await asyncio.to_thread(started.wait, 10)
        api = asyncio.create_task(scheduler.run(model.work, "b", None))
        assert await scheduler.run(model.work, "a", 0) == "A" and model.batches == ["a"]
        done.set()
        assert await api == "B" and model.batches == ["a", "b"]


async def test_every_call_gets_its_turn_on_the_spare_thread():
    with closing(Workers(2)) as workers:
        scheduler, model = Scheduler(workers), Model()
        started, done = threading.Barrier(3), threading.Event()
        for _ in range(workers.count):
            workers.submit(lambda: (started.wait(10), done.wait(10)), None)
        await asyncio.to_thread(started.wait, 10)
        hold = asyncio.create_task(scheduler.run(model.work, "hold", 0))
        await asyncio.to_thread(model.holding.wait, 10)
        calls = asyncio.gather(
            scheduler.run(model.work, "b", 0.3), scheduler.run(model.work, "a", -5)
        )
        await asyncio.sleep(0)
        await asyncio.sleep(0.1)  # both come due while the spare thread is taken
        model.go.set()
        try:
            await asyncio.wait_for(asyncio.gather(hold, calls), 5)
        finally:
            done.set()
        assert model.batches == ["a", "b"]


def width(items):
    return [torch.get_num_threads()]


async def test_only_a_lone_unseeded_step_is_widened():
    with closing(Workers(2)) as workers:
        assert await Scheduler(workers).run(width, None, None) == 2
    with closing(Workers(2)) as workers:
        scheduler, model = Scheduler(workers), Model()
        assert await scheduler.run(width, None, None, exact=True) == 1
        recognition = workers.submit(lambda: model.work(["hold"]), 0)
        await asyncio.to_thread(model.holding.wait, 10)
        assert await scheduler.run(width, None, None) == 1
        model.go.set()
        await asyncio.wrap_future(recognition)


def test_widening_stops_when_the_cores_are_not_there():
    now, cores = [0.0], [1.0]
    with closing(Workers(2)) as workers:
        wide = _Wide(workers, lambda: now[0])
    wide._timed = lambda job: (job(), cores[0])

    def widened(seconds):
        count = 0
        for _ in range(seconds * 10):
            now[0] += 0.1
            count += bool(wide.run(lambda: True))
        return count

    assert widened(300) < 20
    cores[0] = 1.9
    assert widened(61) and widened(10) == 100


async def test_live_load_counts_only_recent_live_work():
    now = [0.0]

    def spend(seconds):
        now[0] += seconds
        return workers.live_load

    with closing(Workers(2, now=lambda: now[0])) as workers:
        assert await workers.run(lambda: spend(20)) == 0
    with closing(Workers(2, now=lambda: now[0])) as workers:
        assert await workers.run(lambda: spend(20), slack=0) == pytest.approx(0.5, abs=0.01)
    assert spend(0.1) > 0.4 and spend(10) < 0.01
