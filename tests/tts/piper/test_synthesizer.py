"""The embedded synthesizer, through its interface."""

import asyncio
import shutil
import threading
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from offhook.core.errors import OffhookError
from offhook.core.synthesizer import AudioDelta, VoiceOptions
from offhook.core.workers import Workers
from offhook.tts.phrases import Phrases
from offhook.tts.piper import synthesizer
from offhook.tts.piper.scheduler import Scheduler
from offhook.tts.piper.synthesizer import MAX_REQUESTED, PiperSynthesizer
from offhook.tts.piper.voices import DEFAULT, find

TEXT = "That is $25 in the end."


@pytest.fixture(scope="module")
def piper(workers):
    return PiperSynthesizer(DEFAULT, workers, "cpu")


@pytest.fixture
def voice(piper):
    return piper.voices[DEFAULT]


async def each(*clauses):
    for clause in clauses:
        yield clause


async def say(piper, *clauses, **options):
    return [delta async for delta in piper.stream(each(*clauses), VoiceOptions(**options))]


def joined(deltas):
    return np.concatenate([delta.audio for delta in deltas])


async def test_streams_audio_with_its_words_first(piper):
    deltas = await say(piper, TEXT, seed=1)
    audio, words = joined(deltas), deltas[0].words
    assert [delta.last for delta in deltas] == [False] * (len(deltas) - 1) + [True]
    assert (
        0.2
        < len(deltas[0].audio) / piper.sample_rate
        < 0.25
        < len(deltas[1].audio) / piper.sample_rate
    )
    assert audio.dtype == np.float32 and audio.std() > 0.04 and np.abs(audio).max() < 1
    assert [TEXT[word.start : word.end] for word in words] == TEXT.split()
    times = [time for word in words for time in (word.at, word.until)]
    assert times == sorted(times) and times[-1] <= len(audio) / piper.sample_rate
    assert max(words, key=lambda word: word.until - word.at) == words[2]


async def test_every_clause_ends_once_and_in_order(piper):
    deltas = await say(piper, "😀", "Yes. No. ...", "", "...", "Hi")
    assert [delta.clause for delta in deltas if delta.last] == [0, 1, 2, 3, 4]
    assert [len(delta.audio) for delta in deltas if delta.clause in (0, 2, 3)] == [0, 0, 0]
    yes, no = (word for delta in deltas if delta.clause == 1 for word in delta.words)
    assert (no.start, no.end) == (5, 8) and no.at > yes.until


async def test_a_seed_gives_the_same_bytes_under_any_load(piper, voice, monkeypatch):
    state = torch.get_rng_state()
    alone = joined(await say(piper, TEXT, seed=7)).tobytes()
    monkeypatch.setattr(voice.inference.pace, "cost", 1.0)
    same, other = await asyncio.gather(
        say(piper, TEXT, seed=7, slack=lambda: 0.0), say(piper, TEXT, seed=-(2**70))
    )
    assert joined(same).tobytes() == alone != joined(other).tobytes()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("speed", [0.25, 1.5, 4])
async def test_speed_scales_the_length(piper, speed):
    plain, scaled = [len(joined(await say(piper, "Hello.", seed=1, speed=s))) for s in (1, speed)]
    assert scaled == pytest.approx(plain / speed, abs=256)


@pytest.mark.parametrize("frames", [1, 10, 40])
async def test_the_first_window_has_the_size_asked_for(piper, frames):
    deltas = await say(piper, "Hello there.", seed=1, first_window=frames)
    assert len(deltas[0].audio) == frames * 256
    assert len(joined(deltas)) == len(joined(await say(piper, "Hello there.", seed=1)))


async def test_a_slow_machine_starts_late_instead_of_stuttering(piper, voice, monkeypatch):
    monkeypatch.setattr(voice.inference.pace, "record", lambda *_: None)
    monkeypatch.setattr(voice.inference.pace, "cost", 2 * 256 / piper.sample_rate)
    deltas = await say(piper, TEXT, slack=lambda: 0.0)
    assert len(deltas[0].audio) > len(joined(deltas)) / 2


async def test_cancelling_stops_between_windows(piper, voice, monkeypatch):
    workers, loop, rendering = Workers(4), asyncio.get_running_loop(), asyncio.Event()
    render, windows, cancelled = voice.model.render, [], threading.Event()

    def current_call(batch):
        windows.extend(batch)
        loop.call_soon_threadsafe(rendering.set)
        cancelled.wait(10)
        return render(batch)

    monkeypatch.setattr(voice.model, "render", current_call)
    monkeypatch.setattr(voice.inference, "_scheduler", Scheduler(workers))
    task = asyncio.create_task(say(piper, "and so on " * 10_000))
    await rendering.wait()
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    await asyncio.to_thread(workers.close)
    assert len(windows) == 1


async def test_only_reusable_phrases_are_kept(piper, voice, monkeypatch):
    read, asked = voice.read, []
    monkeypatch.setattr(voice, "read", lambda *args: asked.append(args[0]) or read(*args))
    first = await say(piper, "Welcome.", reusable=True)
    again = await say(piper, "", "Welcome.", reusable=True)
    assert joined(again).tobytes() == joined(first).tobytes() and asked == ["Welcome."]
    assert again[1].words == first[0].words and again[-1].clause == 1 and again[-1].last
    for options in ({}, {"reusable": True, "speed": 2}, {"reusable": True, "seed": 1}):
        await say(piper, "Welcome.", **options)
    await say(piper, "Bye.")
    await say(piper, "Bye.", reusable=True)
    assert asked == ["Welcome."] * 4 + ["Bye."] * 2


async def phrase(samples):
    for last in (False, True):
        yield AudioDelta(np.ones(samples // 2, np.float32), 8000, 0, last=last)


async def test_kept_phrases_are_bounded_whole_and_safe_from_their_readers():
    phrases = Phrases(200_000)

    async def length(key, samples):
        deltas = [delta async for delta in phrases.say(key, phrase(samples))]
        assert joined(deltas).all() and phrases.size <= 200_000
        deltas[0].audio[:] = 0
        return len(joined(deltas))

    for key in "abcdae":
        await length(key, 10_000)
    await length("huge", 20_000)
    async with aclosing(phrases.say("cut", phrase(100))) as cut:
        await anext(cut)
    assert [await length(key, 2) for key in ("a", "e", "b", "huge", "cut")] == [10_000] * 2 + [
        2
    ] * 3


async def test_a_request_loads_the_voice_that_it_names(piper):
    audio = joined(await say(piper, TEXT, voice="en_US-john-medium", seed=1))
    assert list(piper.voices) == [DEFAULT, "en_US-john-medium"]
    assert audio.std() > 0.04 and np.abs(audio).max() < 1


async def test_few_requested_voices_stay_loaded(workers, monkeypatch):
    fake = SimpleNamespace(model=SimpleNamespace(sample_rate=22_050))
    monkeypatch.setattr(synthesizer, "load_voice", lambda *_: fake)
    piper = PiperSynthesizer(DEFAULT, workers, "cpu")
    kept = piper.load("en_US-kept-low")
    names = [f"en_US-asked{n}-low" for n in range(MAX_REQUESTED + 2)]
    for name in names:
        await say(piper, voice=name)
    assert list(piper.voices) == [DEFAULT, kept, *names[2:]]


async def test_a_file_is_loaded_by_the_operator_and_never_by_a_request(piper, tmp_path):
    source, file = find(DEFAULT).onnx, tmp_path / "mine.onnx"
    file.symlink_to(source)
    shutil.copy(f"{source}.json", f"{file}.json")
    with pytest.raises(OffhookError, match=f"unknown voice: .*{DEFAULT}"):
        await say(piper, "Hi", voice=str(file))
    assert piper.load(str(file)) == "mine"
    assert len(joined(await say(piper, "Hi", voice="mine")))


@pytest.mark.parametrize("options", [{"speed": 0}, {"speed": float("nan")}, {"first_window": -1}])
async def test_bad_options(piper, options):
    with pytest.raises(OffhookError, match=r"speed|first window"):
        await say(piper, "Hi", **options)


@pytest.mark.parametrize(
    ("name", "device", "cause"),
    [
        ("alice", "cpu", "neither a Piper name"),
        ("absent.onnx", "cpu", "No such file"),
        ("junk.onnx", "cpu", "cannot load junk.onnx"),
        ("bare.onnx", "cpu", "bare.onnx.json"),
        (DEFAULT, "cuda:99", "no device 'cuda:99'"),
    ],
)
def test_a_bad_voice_or_device_is_one_line(workers, tmp_path, monkeypatch, name, device, cause):
    monkeypatch.chdir(tmp_path)
    shutil.copy(f"{find(DEFAULT).onnx}.json", "junk.onnx.json")
    for file in ("junk.onnx", "bare.onnx"):
        (tmp_path / file).write_text("not a model")
    with pytest.raises(OffhookError, match=cause) as error:
        PiperSynthesizer(name, workers, device)
    assert "\n" not in str(error.value)
