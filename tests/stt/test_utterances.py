import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest

from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.transcriber import TimedWord, Transcription
from offhook.stt.cutting import best_cut, samples
from offhook.stt.utterances import Utterances


def word(number, seconds=0.3):
    """A "word" is a run of one level, which names it."""
    return np.full(samples(seconds), 0.5 + number / 4096, np.float32)


def silence(seconds):
    return np.zeros(samples(seconds), np.float32)


class Levels:
    """Reads such words back. A word cut in two would be read twice."""

    def __init__(self):
        self.clips = []
        self.started = asyncio.Event()
        self.allowed = asyncio.Event()
        self.allowed.set()
        self.running = self.most_running = self.cancelled = 0
        self.stubborn = False

    async def transcribe(self, audio, options, *, live=True, words=False):
        self.clips.append(audio)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        self.started.set()
        try:
            await self.allowed.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            if not self.stubborn:
                raise
            await self.allowed.wait()
        finally:
            self.running -= 1
        levels = audio[np.flatnonzero(np.diff(audio, prepend=0))]
        text = " ".join(str(round((level - 0.5) * 4096)) for level in levels if level)
        return Transcription(text, options.language)


class Line:
    def __init__(self, stream, levels, options):
        self.stream, self.levels, self.options = stream, levels, options
        self.heard = asyncio.Queue()
        self.partials = []

    def push(self, audio, speech):
        for at in range(0, len(audio), 320):
            self.stream.push(audio[at : at + 320], speech)

    def say(self, number, mark):
        self.push(word(number), True)
        self.push(silence(0.2), False)
        self.stream.flush(mark)

    async def final(self):
        while (transcript := await self.heard.get()).kind != "final":
            self.partials.append(transcript.text)
        return transcript.mark, transcript.text

    async def read(self):
        async for transcript in self.stream:
            self.heard.put_nowait(transcript)


@asynccontextmanager
async def connect(levels=None):
    levels, options = levels or Levels(), RecogniserOptions()
    async with asyncio.TaskGroup() as group, Utterances(levels).open(options) as stream:
        line = Line(stream, levels, options)
        group.create_task(line.read())
        yield line


async def test_audio_from_before_a_late_onset_is_heard():
    async with connect() as line:
        line.push(silence(5), False)
        line.push(word(1), False)
        line.say(2, mark=7)
        assert await line.final() == (7, "1 2")


async def test_a_flush_without_speech_gets_an_empty_final_and_no_run():
    async with connect() as line:
        line.push(silence(2), False)
        line.stream.flush(1)
        assert await line.final() == (1, "")
        assert not line.levels.clips


async def test_a_turn_goes_on_after_a_flush_and_long_silences_are_dropped():
    async with connect() as line:
        line.push(silence(700), False)
        line.say(1, mark=1)
        assert await line.final() == (1, "1")
        line.push(silence(700), False)
        line.say(2, mark=2)
        assert await line.final() == (2, "1 2")
        assert len(line.levels.clips[-1]) < samples(2.5)


async def test_a_short_silence_is_kept_exactly():
    async with connect() as line:
        line.push(word(1), True)
        line.push(silence(0.6), False)
        line.say(2, mark=1)
        await line.final()
        whole = np.concatenate((word(1), silence(0.6), word(2), silence(0.2)))
        assert np.array_equal(line.levels.clips[0], whole)


async def test_a_result_is_reused_until_speech_or_the_options_change():
    async with connect() as line:
        line.say(1, mark=1)
        await line.final()
        line.push(silence(1), False)
        line.stream.flush(2)
        assert await line.final() == (2, "1")
        assert len(line.levels.clips) == 1
        line.options.language = "es"
        line.stream.flush(3)
        assert (await line.heard.get()).language == "es"


@pytest.mark.parametrize("stubborn", [False, True])
async def test_waiting_flushes_coalesce_and_an_outdated_run_is_cancelled(stubborn):
    async with connect() as line:
        line.levels.stubborn = stubborn
        line.levels.allowed.clear()
        line.say(1, mark=1)
        await line.levels.started.wait()
        line.say(2, mark=2)
        line.say(3, mark=3)
        for _ in range(10):
            await asyncio.sleep(0)
        line.levels.allowed.set()
        assert await line.final() == (3, "1 2 3")
        levels = line.levels
        assert (len(levels.clips), levels.cancelled, levels.most_running) == (2, 1, 1)


@pytest.mark.parametrize("stubborn", [False, True])
async def test_reset_discards_a_run_and_keeps_only_the_new_pre_roll(stubborn):
    async with connect() as line:
        line.levels.stubborn = stubborn
        line.levels.allowed.clear()
        line.say(1, mark=1)
        await line.levels.started.wait()
        line.push(word(2, 0.1), False)
        line.stream.reset()
        line.levels.allowed.set()
        line.say(3, mark=2)
        assert await line.final() == (2, "2 3")


@pytest.mark.parametrize("at_once", [False, True])
async def test_five_minutes_without_a_pause_are_heard_whole(at_once):
    async with connect() as line:
        for number in range(800):
            line.push(np.concatenate((word(number), silence(0.08))), True)
            if not at_once:
                await asyncio.sleep(0)
        line.stream.flush(1)
        whole = " ".join(map(str, range(800)))
        assert await line.final() == (1, whole)
        assert len(line.partials) > 10
        assert all(whole.startswith(partial) for partial in line.partials)
        lengths = [len(clip) for clip in line.levels.clips]
        assert sum(lengths) == samples(800 * 0.38)
        assert max(lengths) <= samples(14)


async def test_words_that_the_transcriber_leaves_off_a_piece_are_not_lost():
    async def forgetful(audio, options, *, words=False):
        whole = (await Levels().transcribe(audio, options)).text.split()
        kept = whole[:8] if words and len(whole) > 13 else whole
        timed = [TimedWord(text, n * 0.38, n * 0.38 + 0.3) for n, text in enumerate(kept)]
        return Transcription(" ".join(kept), "en", timed)

    async with connect() as line:
        line.levels.transcribe, line.levels.capabilities = forgetful, Capabilities(word_times=True)
        for number in range(100):
            gap = np.zeros(samples(0.08), np.float32)
            level = word(number)
            if number % 20 == 19:  # the best pause comes late in each piece
                level[samples(0.1) :] = 0
            line.push(np.concatenate((level, gap)), True)
        line.stream.flush(1)
        assert await line.final() == (1, " ".join(map(str, range(100))))


async def test_frequent_pauses_keep_each_run_short():
    async with connect() as line:
        for number in range(120):
            line.say(number, mark=number)
            assert await line.final() == (number, " ".join(map(str, range(number + 1))))
        assert max(map(len, line.levels.clips)) <= samples(14)


async def test_closing_stops_the_run():
    async with connect() as line:
        line.levels.allowed.clear()
        line.say(1, mark=1)
        await line.levels.started.wait()
    assert (line.levels.cancelled, line.levels.running) == (1, 0)


async def test_a_failure_reaches_the_reader():
    class Broken:
        async def transcribe(self, audio, options, **_):
            raise BackendError("down")

    async with Utterances(Broken()).open(RecogniserOptions()) as stream:
        stream.push(word(1), True)
        stream.flush(1)
        with pytest.raises(BackendError, match="down"):
            await anext(aiter(stream))


async def test_a_hopeless_backlog_is_an_error():
    async with Utterances(Levels()).open(RecogniserOptions()) as stream:
        stream.push(word(1, 601), True)
        with pytest.raises(BackendError, match="behind"):
            await anext(aiter(stream))


def test_a_shallow_pause_beats_a_deep_gap_inside_a_word():
    pause = np.full(samples(0.25), 0.02, np.float32)
    audio = np.concatenate((word(1, 2), silence(0.06), word(1, 2), pause, word(2, 2)))
    assert samples(4.1) < best_cut(audio, samples(1), samples(5)) < samples(4.27)


async def test_a_users_transcriber_need_take_only_the_audio_and_the_options():
    class Mine:
        async def transcribe(self, audio, options):
            return Transcription("hello")

    async with Utterances(Mine()).open(RecogniserOptions()) as stream:
        stream.push(word(1, seconds=16), True)  # long enough for a part to be settled first
        stream.flush(1)
        texts = aiter(stream)
        assert [(await anext(texts)).text for _ in range(2)] == ["hello", "hello hello"]


class Cheap(Levels):
    capabilities = Capabilities(partials=True)

    def __init__(self):
        super().__init__()
        self.asked = []

    async def transcribe(self, audio, options, **how):
        self.asked.append((options.early, options.draft))
        return await super().transcribe(audio, options, **how)


async def talk(line, numbers):
    for number in numbers:
        line.push(word(number), True)
        for _ in range(10):
            await asyncio.sleep(0)


async def test_a_cheap_transcriber_is_asked_during_speech_and_given_its_last_reading():
    async with connect(Cheap()) as line:
        await talk(line, range(1, 8))
        line.stream.flush(1)
        assert await line.final() == (1, "1 2 3 4 5 6 7")
        assert line.partials == ["1 2 3 4", "1 2 3 4 5 6"]
        assert line.levels.asked == [(True, ""), (True, "1 2 3 4"), (False, "1 2 3 4 5 6")]
        line.stream.reset()
        line.say(9, 2)
        assert await line.final() == (2, "9") and line.levels.asked[-1] == (False, "")


async def test_a_pause_cancels_an_early_look():
    async with connect(Cheap()) as line:
        line.levels.allowed.clear()
        await talk(line, range(1, 6))
        line.stream.flush(1)
        await talk(line, [])
        line.levels.allowed.set()
        assert await line.final() == (1, "1 2 3 4 5") and not line.partials


@pytest.mark.parametrize(("kind", "over_agent"), [(Levels, False), (Cheap, True)])
async def test_no_early_look_costs_an_upload_or_interrupts_the_agent(kind, over_agent):
    async with connect(kind()) as line:
        line.options.over_agent = over_agent
        await talk(line, range(1, 12))
        assert not line.levels.clips


async def test_the_partials_of_a_long_turn_lose_and_repeat_no_word():
    async with connect(Cheap()) as line:
        for number in range(1, 60):
            await talk(line, [number])
            line.push(silence(0.1), True)
        line.stream.flush(1)
        whole = " ".join(map(str, range(1, 60)))
        assert await line.final() == (1, whole)
        assert len(line.partials) > 20 and all(map(whole.startswith, line.partials))


async def test_an_early_look_that_fails_costs_nothing():
    class Failing(Cheap):
        async def transcribe(self, audio, options, **how):
            if options.early:
                raise BackendError("it failed")
            return await super().transcribe(audio, options, **how)

    async with connect(Failing()) as line:
        await talk(line, range(1, 6))
        line.stream.flush(1)
        assert await line.final() == (1, "1 2 3 4 5")
