"""Pacing."""

import random

from offhook.media.metronome import Metronome
from tests.support.slow_clock import SlowClock


def beats(seconds, stall):
    clock, times = SlowClock(stall), []
    Metronome(clock).add(lambda: times.append(clock.time()))
    clock.advance(seconds)
    return times


def test_stalls_of_the_loop_do_not_add_up():
    rng = random.Random(1)
    times = beats(60, lambda: rng.choice([0.004, 0.004, 0.014]))
    assert max(abs(at - times[0] - n * 0.02) for n, at in enumerate(times)) < 0.04


def test_a_long_stall_is_not_followed_by_a_burst():
    stalls = iter([0.0] * 25 + [30.0] + [0.0] * 1000)
    assert 50 <= sum(at > 30 for at in beats(31.5, lambda: next(stalls))) <= 52


def test_all_calls_share_one_timer_which_stops_with_the_last():
    clock, played = SlowClock(), []
    metronome, players = Metronome(clock), [lambda n=n: played.append(n) for n in range(3)]
    for player in players:
        metronome.add(player)
    clock.advance(0.99)
    assert played == [0, 1, 2] * 50 and clock.timers == 51
    for player in players:
        metronome.remove(player)
    clock.advance(1)
    assert len(played) == 150 and clock.timers == 51
