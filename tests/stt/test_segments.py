"""A service's segments, late and early, against the call's own pauses."""

import asyncio

import pytest

from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import TimedWord
from offhook.stt import segments as module
from offhook.stt.segments import Segment, Segments


def timed(*words):
    """Each is its text and its end, and lasts 0.2 s."""
    placed = [TimedWord(text, end - 0.2, end) for text, end in words]
    return Segment(" ".join(word.text for word in placed), placed[-1].end, placed)


@pytest.fixture
def call(monkeypatch):
    monkeypatch.setattr(module, "GRACE", 3600)
    monkeypatch.setattr(module, "PATIENCE", 3600)
    segments = Segments(RecogniserOptions())
    told = segments.transcripts()

    def speak(seconds, mark):
        segments.push(seconds, speech=True)
        segments.push(0.1, speech=False)
        segments.flush(mark)

    async def next_transcript():
        each = await asyncio.wait_for(anext(told), 30)
        return each.kind, each.text

    segments.speak, segments.next = speak, next_transcript
    return segments


async def test_a_late_final_of_an_earlier_phrase_does_not_answer_for_the_next(call):
    call.speak(1, mark=1)
    call.speak(0.3, mark=2)
    call.take(timed(("I", 0.4), ("want", 0.95)), "final")
    assert await call.next() == ("partial", "I want")
    call.take(timed(("tea", 1.35)), "final")
    assert await call.next() == ("final", "I want tea")


async def test_a_final_in_mid_speech_does_not_answer_either(call):
    call.speak(3, mark=1)
    call.take(timed(("Well", 2)), "final")
    assert await call.next() == ("partial", "Well")


async def test_a_noise_is_answered_with_nothing_and_words_that_come_later_are_not_lost(
    call, monkeypatch
):
    monkeypatch.setattr(module, "PATIENCE", 0)
    call.speak(1, mark=1)
    assert await call.next() == ("final", "")
    call.take(timed(("Yes", 0.9)), "final")
    assert await call.next() == ("final", "Yes")


@pytest.mark.parametrize("has_times", [True, False])
async def test_words_of_a_turn_that_is_over_stay_out_of_the_next(call, monkeypatch, has_times):
    def segment(*words):
        return timed(*words) if has_times else Segment(timed(*words).text)

    monkeypatch.setattr(module, "GRACE", 0)
    call.speak(1, mark=1)
    call.take(segment(("No", 0.9)), "interim")
    assert await call.next() == ("final", "No")
    call.reset()
    call.speak(1, mark=2)
    call.take(segment(("No", 0.9), ("thanks", 2)), "final")
    assert await call.next() == ("final", "thanks")


@pytest.mark.parametrize("turns", [[3], [1.2, 1.5]])
async def test_a_service_that_says_nothing_of_much_speech_has_failed(call, monkeypatch, turns):
    monkeypatch.setattr(module, "PATIENCE", 0)
    call._timeout = 0
    for seconds in [0.4] * 10 + turns[:-1]:
        call.speak(seconds, mark=1)
        assert await call.next() == ("final", "")
        call.reset()
    call.speak(turns[-1], mark=2)
    with pytest.raises(BackendError, match="gave no words"):
        await call.next()


async def test_an_answer_that_is_repeated_later_is_heard_again(call, monkeypatch):
    monkeypatch.setattr(module, "GRACE", 0)
    for kind in ("interim", "final"):
        call.speak(0.5, mark=1)
        call.take(Segment("yes"), kind)
        assert await call.next() == ("final", "yes")
        call.reset()
        for _ in range(50):
            call.push(0.1, speech=False)
