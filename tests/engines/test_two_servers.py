"""One offhook speaks and hears through another that serves only speech."""

from contextlib import aclosing
from dataclasses import replace

import numpy as np
import pytest

from offhook.client.caller import SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.media.resampler import resample
from offhook.server.engine_loader import Engines
from tests.support.standin_speech import audio_of, clauses, spoken

TEXT = "The quick brown fox jumps over the lazy dog."


async def parrot(call, said):
    yield f"You said: {said}"


@pytest.fixture
async def url(serve):
    return (await serve(speech_only=True, api_key="k")).url + "/v1"


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_spoken_call(serve, say, url, scheme):
    keys = {"tts_key": "k", "stt_key": "k"}
    front = await serve(parrot, Engines(), tts_url=url.replace("http", scheme), stt_url=url, **keys)
    async with Caller(front.url) as caller:
        await caller.play(await say("Good morning, everyone.", SAMPLE_RATE))
        assert "you said: good morning" in (await caller.next("reply"))["text"].lower()
    assert sum(packet.seconds for packet in caller.packets if packet.audible) > 1
    assert not [event for event in caller.events if event["type"] == "error"]


async def test_the_socket_brings_true_word_times_and_recovers_from_a_cancel(url, voice):
    async with aclosing(Engines()) as engines:
        remote = await engines.load_voice(Settings(tts_url="ws" + url[4:], tts_key="k"))
        async with aclosing(remote.stream(clauses(TEXT, TEXT), VoiceOptions())) as deltas:
            await anext(deltas)
        far = await spoken(remote, TEXT, seed=1)
    near = await spoken(voice, TEXT, seed=1)
    far_words, near_words = ([word for d in deltas for word in d.words] for deltas in (far, near))
    assert [word.start for word in far_words] == [word.start for word in near_words]
    gaps = [np.diff([word.at for word in words[1:]]) for words in (far_words, near_words)]
    assert np.allclose(*gaps, atol=0.005)
    seconds = len(audio_of(near)) / voice.sample_rate
    assert len(audio_of(far)) / far[0].rate == pytest.approx(seconds, abs=0.5)


async def test_stt_url_keeps_the_recognisers_alternatives_and_word_times(url, whisper, say):
    speech = await say("I would like a coffee with")
    async with aclosing(Engines()) as engines:
        remote = await engines.load_recogniser(Settings(stt_url=url, stt_key="k"))
        assert remote.capabilities == replace(whisper.capabilities, embedded=False, partials=False)
        async with engines.recogniser.open(RecogniserOptions()) as stream:
            stream.push(speech, True)
            stream.flush(1)
            assert (await anext(aiter(stream))).alternatives


@pytest.mark.parametrize(
    "options",
    [{"response_format": name} for name in ("wav", "mp3", "opus", "flac", "aac")]
    + [{"stream_format": "sse"}],
    ids=str,
)
async def test_every_format_that_it_serves_is_understood(url, whisper, options):
    async with aclosing(Engines()) as engines:
        remote = await engines.load_voice(Settings(tts_url=url, tts_key="k", tts_options=options))
        deltas = await spoken(remote, "Good morning.", seed=1)
    audio = resample(audio_of(deltas), deltas[0].rate, 16000)
    assert "good morning" in (await whisper.transcribe(audio, RecogniserOptions())).text.lower()
