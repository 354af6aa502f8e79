"""Whole files, by name."""

import io
import wave

import pytest

from offhook.core.errors import OffhookError
from offhook.media import files
from offhook.media.resampler import resample
from tests.support.tones import tone


@pytest.mark.parametrize(
    "name", ["a.wav", "a b:c.WAV", "a.flac", "a.mp3", "a.ogg", "a.opus", "a.m4a"]
)
def test_files_round_trip(tmp_path, name):
    files.write(tmp_path / name, tone(1, 22050), 22050)
    audio = files.read(tmp_path / name, 16000)
    assert len(audio) == pytest.approx(16000, rel=0.1)
    assert audio.std() == pytest.approx(resample(tone(1, 22050), 22050, 16000).std(), rel=0.1)


def test_a_wav_header_states_what_follows():
    with wave.open(io.BytesIO(files.wav_header(16_000, 400, channels=2) + bytes(400))) as wav:
        assert wav.getparams()[:4] == (2, 2, 16_000, 100)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    for name in ("notes.wav", "missing.wav"):
        with pytest.raises(OffhookError, match=name):
            files.read(tmp_path / name, 16000)
    for name in ("a.xyz", "a.png", "a"):
        with pytest.raises(OffhookError, match=name):
            files.write(tmp_path / name, tone(1, 16000), 16000)
        assert not (tmp_path / name).exists()
