"""A short soak of a real server process. `python -m benchmarks.soak` is the long one."""

from benchmarks.soak import soak


async def test_rough_calls_leave_nothing_behind():
    outcome = await soak(
        calls=22, minutes=0.08, warm_up=1, fault_share=0.25, at_once=10, wait_out_timers=False
    )
    assert not outcome.leaks()
    happened = " ".join(outcome.counts)
    for kind in ("turns answered", "barge-ins", "fault", "never_connected", "dropped", "records"):
        assert kind in happened
