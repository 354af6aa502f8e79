"""Recordings as people save them."""

import io

import av
import numpy as np
import pytest

from offhook.core.errors import OffhookError
from offhook.media import uploads
from tests.support import standin_speech
from tests.support.audio_files import saved


def decoded(data, longest=60):
    return np.concatenate(list(uploads.decode(io.BytesIO(data), longest)))


FILES = {
    "8 kHz mu-law": lambda: saved("wav", "pcm_mulaw", 8000, "mono"),
    "96 kHz 24-bit": lambda: saved("wav", "pcm_s24le", 96_000),
    "float 5.1": lambda: saved("wav", "pcm_f32le", 48_000, "5.1"),
    "m4a with its index last": lambda: saved("ipod", "aac"),
    "fragmented mp4": lambda: saved("mp4", "aac", movflags="frag_keyframe+empty_moov"),
    "alac": lambda: saved("ipod", "alac"),
    "webm with no duration": lambda: saved("webm", "libopus", 48_000, live="1"),
    "webm": lambda: saved("webm", "libopus", 48_000),
    "rf64": lambda: saved("wav", "pcm_s16le", rf64="always"),
    "caf": lambda: saved("caf", "pcm_s16le"),
    "mp3 with no index": lambda: saved("mp3", "libmp3lame", write_xing="0"),
    "ogg": lambda: saved("ogg", "libopus", 48_000),
    "flac": lambda: saved("flac", "flac"),
    "aiff": lambda: saved("aiff", "pcm_s16be"),
    "adts": lambda: saved("adts", "aac"),
    "mp3 with cover art": lambda: saved("mp3", "libmp3lame", cover=True),
}


@pytest.mark.parametrize("kind", FILES)
def test_the_tone_survives(kind):
    audio = decoded(FILES[kind]())
    assert len(audio) == pytest.approx(32_000, abs=1000)
    assert np.abs(np.fft.rfft(audio[8000:24_000])).argmax() == 440
    assert audio.std() > 0.05


def test_files_that_were_cut_or_joined():
    for whole in (saved("wav", "pcm_s16le"), saved("mp3", "libmp3lame"), saved("flac", "flac")):
        assert 12_000 < len(decoded(whole[: len(whole) * 3 // 4])) < 26_000
    joined = saved("adts", "aac") + saved("adts", "aac", 22_050, "mono")
    assert len(decoded(joined)) == pytest.approx(64_000, abs=3000)


def truncated(data, longest=60):
    return uploads.survey(io.BytesIO(data), longest)


def wma():
    with av.open(file := io.BytesIO(), "w", "asf") as output:
        stream = output.add_stream("wmav2", 16_000, {"b": "64000"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(standin_speech.tone(2, 16_000)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 16_000, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


MORE_FILES = {"wma": wma, "amr": lambda: b"#!AMR\n" + (b"\x3c" + bytes(31)) * 100}


@pytest.mark.parametrize("kind", FILES | MORE_FILES)
def test_a_cut_file_is_told_from_a_whole_one(kind):
    whole = (FILES | MORE_FILES)[kind]()
    assert not truncated(whole)
    for share in (0.61, 0.73, 0.95):
        try:
            assert truncated(whole[: int(len(whole) * share)])
        except OffhookError as error:
            assert "cut short" in str(error)


def test_an_mp4_file_cut_in_the_header_of_a_fragment():
    whole = saved("mp4", "aac", movflags="frag_keyframe+empty_moov", frag_duration="300000")
    assert truncated(whole[: whole.rindex(b"moof") + 20])


def test_a_file_cut_between_two_frames():
    for whole in (saved("flac", "flac"), saved("mp3", "libmp3lame")):
        with av.open(io.BytesIO(whole)) as container:
            starts = [packet.pos for packet in container.demux() if packet.size]
        assert truncated(whole[: starts[len(starts) // 2]])
        assert not truncated(whole + b"TAG" + b"x" * 125)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_file_that_was_streamed_is_whole(length):
    assert not truncated(standin_speech.wav(standin_speech.pcm(), length=length))


def test_audio_beyond_a_wav_files_stated_length_is_kept():
    wav, second = standin_speech.wav, standin_speech.pcm(1, 16_000)
    notes = b"LIST" + (4000).to_bytes(4, "little") + b"x" * 4000
    for length in (0, 3200):
        assert len(decoded(wav(second, 16_000, length=length))) == 16_000
    assert len(decoded(wav(second, 16_000) * 2)) == pytest.approx(32_000, abs=30)
    for trailer in (notes, b"ID3\x04" + b"\xff" * 4000):
        assert len(decoded(wav(second, 16_000) + trailer)) == 16_000


def test_what_is_refused(tmp_path):
    other = tmp_path / "other.aac"
    other.write_bytes(saved("adts", "aac"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{other}\n#EXT-X-ENDLIST\n"
    concat = f"ffconcat version 1.0\nfile '{other}'\n"
    no_index, header = saved("ipod", "aac")[:5000], saved("wav", "pcm_s16le")[:78]
    for data in (b"", b"hello", playlist.encode(), concat.encode(), no_index, header):
        with pytest.raises(OffhookError, match=r"damaged|cut short|no audio"):
            decoded(data)
    with pytest.raises(OffhookError, match="at most 1 s"):
        decoded(other.read_bytes(), longest=1)
    with pytest.raises(OffhookError, match="rate"):
        decoded(saved("wav", "pcm_s16le", 100))
