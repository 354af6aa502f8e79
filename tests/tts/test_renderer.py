"""Pauses and word times, as calls and the speech API both get them."""

import pytest

from offhook.core.synthesizer import AudioDelta, Word
from offhook.media.pcm import silence
from offhook.tts.renderer import PAUSES, Renderer
from offhook.tts.text.script import Clause
from tests.support.tones import tone

ONE, TWO = Clause("One.", 4, "sentence"), Clause("Two.", 9, "sentence")


async def cues(renderer, clause, audio, words=(), last=True, waited=0.0):
    delta = AudioDelta(audio, 16_000, 0, words, last)
    return [cue async for part in renderer.render(delta, clause, waited) for cue in part.cues]


@pytest.mark.parametrize(("speed", "waited"), [(1, 0), (2, 0), (1, 0.1), (1, 5)])
async def test_a_pause_follows_the_speed_and_counts_the_wait(speed, waited):
    renderer, said = Renderer(48_000, speed), (tone(0.5, 16_000), [Word(0, 3, 0, 0.5)])
    (one,) = await cues(renderer, ONE, *said)
    (two,) = await cues(renderer, TWO, *said, waited=waited)
    pause = max(0, PAUSES["sentence"] / speed - waited)
    assert two.at - one.until == pytest.approx(pause, abs=0.01)
    assert (one.end, two.end) == (4, 9)


async def test_words_wait_for_the_sound_and_move_with_the_trimmed_silence():
    renderer = Renderer(48_000)
    assert not await cues(renderer, ONE, silence(4800), [Word(0, 3, 0.3, 0.8)], last=False)
    (cue,) = await cues(renderer, ONE, tone(0.5, 16_000))
    assert (cue.at, cue.until) == pytest.approx((0, 0.5), abs=0.01)
