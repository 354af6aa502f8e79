"""Sample rate conversion."""

import gc

import av.filter
import numpy as np
import pytest

from offhook.media.resampler import Resampler
from tests.support.tones import tone


@pytest.mark.parametrize("chunk", [1, 333, 4097])
def test_resampling_in_any_chunks_gives_every_sample(chunk):
    audio, resampler = tone(1, 22050), Resampler(22050, 48000)
    pieces = [resampler.feed(audio[n : n + chunk]) for n in range(0, len(audio), chunk)]
    out = np.concatenate([*pieces, resampler.flush()])
    assert len(out) == 48000
    assert np.abs(out - tone(1, 48000))[100:-100].max() < 1e-3


def test_a_dropped_resampler_leaves_nothing_for_the_garbage_collector():
    def graphs():
        return sum(type(each) is av.filter.Graph for each in gc.get_objects())

    gc.disable()
    try:
        before = graphs()
        resampler = Resampler(22050, 48000)
        resampler.feed(tone(0.1, 22050))
        assert graphs() == before + 1
        del resampler
        assert graphs() == before
    finally:
        gc.enable()
