"""The account of a carrier's queue, on a virtual clock, and the audio formats."""

import numpy as np
import pytest

from offhook.media.formats import FORMATS
from offhook.testing.clock import VirtualClock
from offhook.transports.phone.marks import LEAD, Marks


def play(marks, clock, frames, delay):
    """Send a reply to a carrier that returns marks so late. Returns when it was sent, and done."""
    began, sent_at = clock.time(), None
    while frames or marks.unplayed:
        marks.expire()
        for _ in range(2):
            if marks.room:
                if frames:
                    marks.sent()
                    frames, sent_at = frames - 1, clock.time()
                if (name := marks.due(sound_ended=not frames)) and delay:
                    clock.call_at(clock.time() + delay, lambda name=name: marks.returned(name))
        assert marks.unplayed < 3.3
        clock.advance(0.02)
    return sent_at - began, clock.time() - began


@pytest.fixture
def clock():
    return VirtualClock()


def test_audio_leads_a_little_and_is_done_at_its_last_mark(clock):
    sent, done = play(Marks(clock), clock, 251, delay=0.5)
    assert sent == pytest.approx(5 - LEAD) and done == pytest.approx(sent + 0.5, abs=0.03)


@pytest.mark.parametrize("delay", [1.0, 2.0, 2.8, 3.5, 10.0])
def test_late_marks_leave_no_gaps(clock, delay):
    marks = Marks(clock)
    play(marks, clock, 10, delay=0.1)
    sent, done = play(marks, clock, 750, delay)
    assert sent == pytest.approx(15 - LEAD, abs=0.03)
    assert delay > 3 or done == pytest.approx(sent + delay, abs=0.03)


def test_without_marks_a_reply_keeps_its_pace_and_only_the_first_is_waited_for(clock):
    marks = Marks(clock)
    assert play(marks, clock, 25, delay=None)[1] == pytest.approx(2 - 0.2, abs=0.3)
    assert play(marks, clock, 25, delay=None)[1] == pytest.approx(0.7, abs=0.05)
    sent, done = play(Marks(clock), clock, 250, delay=None)
    assert sent == pytest.approx(5 - LEAD, abs=0.03) and 5 < done < 5.3


def test_marks_from_before_a_clear_or_from_nowhere_do_not_count(clock):
    marks, names = Marks(clock), []
    for n in range(4):
        for _ in range(5):
            marks.sent()
        names.append(marks.due(sound_ended=False))
        if n == 1:
            assert marks.clear() and not marks.clear() and marks.unplayed == 0
    for name in [*names[:2], "", "999", "1e1", "-5"]:
        marks.returned(name)
    assert marks.unplayed == pytest.approx(0.2)
    marks.returned(names[3])  # which makes up for the one before
    marks.returned(names[2])
    assert marks.unplayed == 0


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_keeps_a_tone_wherever_it_is_cut(name):
    format = FORMATS[name]
    tone = 0.3 * np.sin(
        np.arange(format.sample_rate, dtype=np.float32) * 2 * np.pi * 440 / format.sample_rate
    )
    data, decode = b"".join(map(format.encoder(), np.split(tone, 50))), format.decoder(16000)
    heard = np.concatenate([decode(data[n : n + 333]) for n in range(0, len(data), 333)])
    assert 16000 <= len(heard) < 16100  # never short, or each frame would wait for the next
    assert np.abs(np.fft.rfft(heard[:16000])).argmax() == 440
    assert heard.std() == pytest.approx(tone.std(), rel=0.03)
