import asyncio
import json
import re
import threading
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from offhook.core.errors import OffhookError
from offhook.core.languages import language
from offhook.core.recogniser import RecogniserOptions
from offhook.core.synthesizer import VoiceOptions
from offhook.core.workers import Workers
from offhook.engines.hub import fetch
from offhook.media import files
from offhook.media.resampler import resample
from offhook.media.vad import FRAME_SAMPLES, VoiceActivity
from offhook.runtime.turns.words import is_backchannel
from offhook.stt import guard
from offhook.stt.convert import model_folder
from offhook.stt.default import ByLanguage
from offhook.stt.mel import log_mel
from offhook.stt.recording import transcribe_recording
from offhook.stt.utterances import Utterances
from offhook.stt.whisper import Whisper
from offhook.tts.piper.synthesizer import PiperSynthesizer

TINY = "openai/whisper-tiny"
ENGLISH = RecogniserOptions()
STORY = (
    "The morning train was late again so we walked along the river and talked about the summer "
    "when the children were small and the garden was full of apples and nobody had time to pick "
    "them because the roof needed work and the old car would not start until my brother came over "
    "with his tools and stayed for dinner and told us about the year he spent on a fishing boat"
)


@pytest.fixture(scope="module")
def whisper(workers):
    return Whisper(TINY, workers)


@pytest.fixture(scope="module")
def say(workers):
    voice = PiperSynthesizer("en_US-ljspeech-medium", workers)

    async def say(text):
        deltas = [delta async for delta in voice.stream(each([text]), VoiceOptions(seed=1))]
        return resample(np.concatenate([delta.audio for delta in deltas]), deltas[0].rate, 16_000)

    return say


async def each(items):
    for item in items:
        yield item


def silence(seconds):
    return np.zeros(round(seconds * 16_000), np.float32)


def framed(audio):
    return np.concatenate((silence(0.45), audio, silence(0.2)))


def words(text):
    numbers = {"8": "eight", "12": "twelve", "16": "sixteen", "20": "twenty"}
    return [numbers.get(word, word) for word in re.findall(r"[a-z]+|\d+", text.lower())]


def likeness(heard, said):
    return SequenceMatcher(None, words(heard), words(said), autojunk=False).ratio()


@pytest.mark.parametrize(
    "text", ["What time does the shop open on Sunday?", "Thank you.", "No, no, no."]
)
async def test_the_recogniser_understands_what_the_voice_says(whisper, say, text):
    heard = await whisper.transcribe(framed(await say(text)), ENGLISH)
    assert likeness(heard.text, text) > 0.85  # the smallest model may miss one word in eight
    assert (heard.language, heard.words) == ("en", ())


async def test_repeated_digits_are_all_kept(whisper, say):
    """The loop guards must not collapse repeats. Where whisper-tiny hears the fives end and the
    ones begin differs between CPUs, so only the digits' order and number are fixed."""
    audio = await say("My number is five five five, one one one one.")
    heard = (await whisper.transcribe(framed(audio), ENGLISH)).text.lower()
    digits = re.sub(r"\D", "", heard.replace("five", "5").replace("one", "1"))
    assert len(digits) == 7 and re.fullmatch("5{3,4}1{3,4}", digits)


async def test_the_language_is_detected_and_hints_are_used(whisper, say):
    audio = framed(await say("Please put me through to Katherine in the sales office."))
    for name in ("Kathryn", "Catherine"):
        options = RecogniserOptions(None, [name, "<|fr|>"])
        heard = await whisper.transcribe(audio, options)
        assert heard.language == "en"
        assert name in heard.text
    many = RecogniserOptions("en-GB", [f"item {number}" for number in range(5000)])
    assert "office" in (await whisper.transcribe(audio, many)).text


async def test_a_spelling_is_primed_and_other_words_are_still_heard(whisper, say):
    options = RecogniserOptions(expects="letters")
    spelt = await whisper.transcribe(framed(await say("It's S, M, I, T, H.")), options)
    other = await whisper.transcribe(framed(await say("Could I speak to a person?")), options)
    assert "S, M, I" in spelt.text and "speak to a person" in other.text


@pytest.mark.parametrize("kind", ["nothing", "one sample", "silence", "fan", "tone", "nan"])
async def test_noise_gives_no_text(whisper, kind):
    audio = {
        "nothing": silence(0),
        "one sample": np.ones(1),
        "silence": silence(2),
        "fan": np.convolve(np.random.default_rng(0).normal(0, 1, 32_000), np.ones(40) / 100),
        "tone": framed(np.sin(np.arange(16_000) / 5) / 4),
        "nan": silence(1) * np.nan,
    }[kind]
    assert (await whisper.transcribe(audio.astype(np.float32), ENGLISH)).text == ""


async def test_a_kitchen_hardly_ever_gives_text(whisper, speech):
    clips = files.read(speech / "kitchen.flac", 16_000)[: 60 * 16_000].reshape(30, -1)
    assert sum([bool((await whisper.transcribe(clip, ENGLISH)).text) for clip in clips]) <= 1


async def test_no_digit_is_taken_for_noise(whisper, speech):
    for path in sorted((speech / "digits").iterdir()):
        assert (await whisper.transcribe(framed(files.read(path, 16_000)), ENGLISH)).text, path


async def survivors(whisper, clips, over_agent=True):
    options = RecogniserOptions(over_agent=over_agent)
    texts = [(await whisper.transcribe(framed(clip), options)).text for clip in clips]
    return sum(is_backchannel(text, language("en").talk, asked=False) for text in texts)


async def test_over_the_agent_backchannels_are_heard_and_so_are_interruptions(whisper, say):
    texts = ["Yeah.", "Yep.", "Uh-huh.", "Got it.", "Sure.", "Right.", "Hmm.", "Yeah, yeah."]
    clips = [await say(text) for text in texts]
    primed = await survivors(whisper, clips)
    assert primed >= 6
    assert primed > await survivors(whisper, clips, over_agent=False)
    texts = ["No.", "Stop.", "Wait.", "Okay, stop.", "Tuesday.", "Too much."]
    assert await survivors(whisper, [await say(text) for text in texts]) == 0


async def test_over_the_agent_most_real_digits_take_the_turn(whisper, speech):
    clips = [files.read(path, 16_000) for path in sorted((speech / "digits").iterdir())]
    assert await survivors(whisper, clips) <= len(clips) / 6


async def test_real_orders_are_heard(whisper, speech):
    found = []
    for name, order in list(json.loads((speech / "orders.json").read_text()).items())[::10]:
        audio = framed(files.read(speech / "orders" / name, 16_000))
        heard = " ".join(words((await whisper.transcribe(audio, ENGLISH)).text))
        found += [" ".join(words(slot)) in heard for slot in order["slots"].values()]
    assert np.mean(found) >= 0.75


async def test_unbroken_speech_is_heard_whole_live_and_as_a_recording(whisper, say):
    audio = framed(await say(STORY))
    activity = VoiceActivity()
    async with Utterances(whisper).open(ENGLISH) as stream:
        for frame in audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(
            -1, FRAME_SAMPLES
        ):
            stream.push(frame, activity.feed(frame) > 0.35)
        stream.flush(1)
        transcripts = aiter(stream)
        while (transcript := await anext(transcripts)).kind != "final":
            pass
    assert likeness(transcript.text, STORY) > 0.93

    twice = each([audio[:-3200], audio[7200:]])
    segments = [segment async for segment in transcribe_recording(whisper, twice, ENGLISH)]
    assert likeness(" ".join(segment.text for segment in segments), f"{STORY} {STORY}") > 0.93
    assert all(one.end <= other.start for one, other in pairwise(segments))


@pytest.mark.parametrize("block", [5000, 10_000_000])
async def test_a_recording_gives_timed_segments_and_words(whisper, say, block):
    texts = ["Good morning to you all.", "The meeting starts at noon."]
    first, second = [await say(text) for text in texts]
    audio = np.concatenate((silence(19), first, silence(45), second))
    blocks = each(np.split(audio, range(block, len(audio), block)))
    segments = [s async for s in transcribe_recording(whisper, blocks, ENGLISH, words=True)]
    assert [words(segment.text) for segment in segments] == [words(text) for text in texts]
    starts = 19, 64 + len(first) / 16_000
    for segment, start, clip in zip(segments, starts, (first, second), strict=True):
        assert [word.text for word in segment.words] == segment.text.split()
        assert segment.words[0].start == pytest.approx(start, abs=0.25)
        assert segment.words[-1].end == pytest.approx(start + len(clip) / 16_000, abs=0.4)
        edges = [edge for word in segment.words for edge in (word.start, word.end)]
        assert [segment.start, *edges, segment.end] == sorted([segment.start, *edges, segment.end])


async def test_an_empty_recording_has_no_segments(whisper):
    assert not [segment async for segment in transcribe_recording(whisper, each([]), ENGLISH)]


async def test_a_cancelled_run_waits_for_its_job_and_never_decodes(say, request):
    started, allowed, jobs = threading.Event(), threading.Event(), []

    class Held(Workers):
        def submit(self, job, slack):
            jobs.append(job)
            return super().submit(lambda: (started.set(), allowed.wait(60), job())[-1], slack)

    request.addfinalizer((workers := Held()).close)
    whisper = Whisper("openai/whisper-tiny", workers)
    run = asyncio.create_task(whisper.transcribe(framed(await say("Hello there.")), ENGLISH))
    await asyncio.to_thread(started.wait, 60)
    run.cancel()
    for _ in range(10):
        await asyncio.sleep(0)
    assert not run.done()
    allowed.set()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert len(jobs) == 1


async def test_english_has_a_model_of_its_own():
    class Named(str):
        async def transcribe(self, audio, options, **how):
            return str(self)

    both = ByLanguage(Named("english"), Named("others"))
    heard = [await both.transcribe(silence(1), RecogniserOptions(c)) for c in ("en-GB", "es", None)]
    assert heard == ["english", "others", "others"]


async def test_a_decode_that_never_ends_is_tried_again_on_a_longer_window(
    whisper, say, monkeypatch
):
    audio, decode = framed(await say("What time does the shop open?")), whisper._model.decode

    def cut_short(encoded, language, hints, budget, timed, draft):
        return decode(encoded, language, hints, budget if timed else 3, timed)

    monkeypatch.setattr(whisper._model, "decode", cut_short)
    assert words((await whisper.transcribe(audio, ENGLISH)).text)[-1] == "open"


async def test_bad_requests_name_their_cause(whisper):
    for code in ("xx", "transcribe"):
        with pytest.raises(OffhookError, match=f"language: '{code}'"):
            await whisper.transcribe(silence(1), RecogniserOptions(code))
    with pytest.raises(OffhookError, match="30 s"):
        await whisper.transcribe(silence(31), ENGLISH)


def test_bad_models_name_their_cause(workers, tmp_path, monkeypatch):
    def refused(cause, model=str(tmp_path), device="cpu"):
        with pytest.raises(OffhookError, match=cause) as error:
            Whisper(model, workers, device)
        assert "\n" not in str(error.value)

    refused("on abacus", TINY, "abacus")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    refused("does not exist", str(tmp_path / "absent"))
    refused("no config.json")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    refused("not a Whisper model")
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    refused("no model.safetensors")
    (tmp_path / "model.safetensors").write_text("not weights")
    refused("damaged")


def test_sharded_and_converted_folders_are_the_same_model(tmp_path, monkeypatch):
    ready = model_folder(TINY)
    assert model_folder(str(ready)) == ready
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        (tmp_path / name).write_bytes(fetch(TINY, name).read_bytes())
    weights = load_file(fetch(TINY, "model.safetensors"))
    shards = {name: f"{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in weights.items() if shards[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    sharded = model_folder(str(tmp_path))
    assert (sharded / "model.bin").read_bytes() == (ready / "model.bin").read_bytes()


def test_the_spectrogram_matches_one_made_from_the_models_own_filters():
    import torch

    filters = json.loads(fetch(TINY, "preprocessor_config.json").read_bytes())["mel_filters"]
    audio = np.random.default_rng(0).normal(0, 0.1, 12_345).astype(np.float32)
    padded = torch.tensor(np.pad(audio, (0, 32_000 - len(audio))))
    power = torch.stft(padded, 400, 160, window=torch.hann_window(400), return_complex=True)
    mel = (torch.tensor(filters) @ power[:, :-1].abs() ** 2).clamp(min=1e-10).log10()
    expected = (mel.clamp(min=mel.max() - 8) + 4) / 4
    assert np.allclose(log_mel(audio, 80, 200)[0], expected.numpy(), atol=1e-3)


@pytest.mark.parametrize(
    ("tokens", "kept"),
    [
        ([1, 2, 3, 4, 3, 4, 3, 4, 3], [1, 2, 3, 4]),
        ([1, 9, 9, 9, 9, 9, 9], [1, 9]),
        ([5, 5, 5, 1, 1, 1, 1], [5, 5, 5, 1, 1, 1, 1]),
        ([], []),
    ],
)
def test_only_a_loop_is_cut(tokens, kept):
    assert guard.without_loop(tokens) == kept


def test_a_repeat_is_judged_by_the_time_it_would_take():
    assert guard.repeats_itself("9... 9...", guard.VoicedSeconds(0.5, 0.4))
    twice = "Hello. " + "I would like a large coffee. " * 2
    assert guard.repeats_itself(twice, guard.VoicedSeconds(1.4, 1.3))
    assert not guard.repeats_itself(twice, guard.VoicedSeconds(2.8, 2.6))


def test_thank_you_needs_a_voice_behind_it():
    assert guard.is_invented("Thank you.", guard.VoicedSeconds(0.2, 0.0), -0.7, 0.7)
    assert not guard.is_invented("Thank you.", guard.VoicedSeconds(0.5, 0.4), -0.7, 0.7)
    assert guard.spoken("[Music] ♪ ...") == ""
    assert guard.spoken(" (coughs) Yes.") == "Yes."


async def test_a_draft_right_or_wrong_does_not_change_the_words(whisper, say):
    audio = framed(await say("I would like to book a table for four people on Friday."))
    plain = (await whisper.transcribe(audio, ENGLISH)).text
    assert likeness(plain, "I would like to book a table for four people on Friday.") > 0.85
    for draft in (plain[:30], "I would hate to cook a meal for you", "<|fr|> é " * 500, plain * 2):
        heard = await whisper.transcribe(audio, RecogniserOptions(draft=draft))
        assert words(heard.text) == words(plain)


async def test_both_runtimes_hear_the_same(whisper, workers, say):
    converted = Whisper(str(model_folder(TINY)), workers)
    for text in ("Please send the parcel to my home address.", "Is the shop open today?"):
        audio = framed(await say(text))
        heard = [(await each.transcribe(audio, ENGLISH)).text for each in (whisper, converted)]
        assert words(heard[0]) == words(heard[1]) == words(text)


async def test_an_early_look_yields_to_other_work(whisper, workers, say):
    audio, early = framed(await say("Good morning.")), RecogniserOptions(early=True)
    release = threading.Event()
    jobs = [workers.submit(lambda: release.wait(60), 0.0) for _ in range(workers.count - 1)]
    try:
        assert (await whisper.transcribe(audio, early)).text == ""
    finally:
        release.set()
    await asyncio.gather(*map(asyncio.wrap_future, jobs))
    while not workers.spare:  # an earlier test's cancelled job may still be running
        await asyncio.sleep(0.01)
    assert words((await whisper.transcribe(audio, early)).text) == ["good", "morning"]
