import asyncio
import base64
import json
from contextlib import AsyncExitStack, aclosing

import numpy as np
import pytest

from offhook.core.errors import BackendError
from offhook.core.synthesizer import VoiceOptions
from offhook.engines.service import Service
from offhook.media.pcm import to_pcm16
from offhook.media.resampler import Resampler
from offhook.tts.clauses import ClauseVoice
from offhook.tts.remote.endpoint import SpeechEndpoint
from offhook.tts.remote.request import RemoteVoice
from offhook.tts.word_times import Stamp, WordTimes
from tests.support.standin_chat import DROP, HANG
from tests.support.standin_speech import (
    StandinSpeech,
    audio_of,
    clauses,
    native,
    pcm,
    refusal,
    seconds_of,
    spoken,
    tone,
    typed,
    wav,
)

SSE, DONE = "text/event-stream", {"type": "speech.audio.done"}


@pytest.fixture
async def remote():
    async with AsyncExitStack() as stack:

        async def remote(*scripts, voice=None, **options):
            standin = await stack.enter_async_context(StandinSpeech(*scripts))
            standin.service = service = Service("the speech service", standin.url, **options)
            stack.push_async_callback(service.aclose)
            return standin, SpeechEndpoint(service, voice)

        yield remote


def event(data, **fields):
    return {"type": "speech.audio.delta", "audio": base64.b64encode(data).decode(), **fields}


async def test_a_bare_request_on_a_kept_connection(remote):
    standin, voice = await remote([pcm()])
    for _ in range(2):
        assert to_pcm16(audio_of(await spoken(voice, " Hi. "))) == pcm()
    first, second = standin.requests
    assert first.body == {"input": "Hi.", "response_format": "wav", "stream_format": "audio"}
    assert "Authorization" not in first.headers and first.port == second.port


async def test_key_model_and_options_are_sent_and_the_call_has_the_last_word(remote):
    extra = {"ref_audio": "data:x", "stream_format": None, "seed": 1}
    standin, voice = await remote(
        [pcm()], voice=RemoteVoice("ann", 8000, extra), key="k", model="m"
    )
    assert (await spoken(voice, "Hi.", voice="bo", seed=0))[0].rate == 8000
    assert standin.requests[0].headers["Authorization"] == "Bearer k"
    assert standin.requests[0].body == {
        **{"input": "Hi.", "response_format": "wav", "model": "m"},
        **{"voice": "bo", "seed": 0, "ref_audio": "data:x"},
    }


async def test_another_speed_is_not_asked_for_as_a_stream(remote):
    standin, voice = await remote([pcm()])
    await spoken(voice, "Hi.", speed=1.5)
    assert standin.requests[0].body == {"input": "Hi.", "response_format": "wav", "speed": 1.5}


async def test_a_service_that_insists_on_a_voice_gets_one_from_then_on(remote):
    missing = "Missing required parameter: 'voice'."
    standin, voice = await remote(lambda body: [pcm()] if "voice" in body else refusal(missing))
    await spoken(voice, "One.")
    await spoken(voice, "Two.")
    assert [request.body.get("voice") for request in standin.requests] == [None, "alloy", "alloy"]


S_WAV, WAV, S_PCM = ("wav", "audio"), ("wav", None), ("pcm", "audio")


def form(body):
    return body["response_format"], body.get("stream_format")


@pytest.mark.parametrize(("rate", "channels"), [(22_050, 1), (48_000, 2)])
@pytest.mark.parametrize(
    ("refused", "asked"),
    [
        ([], [S_WAV] * 3),
        ([S_WAV], [S_WAV, WAV, S_PCM, S_PCM]),
        ([S_WAV, S_PCM], [S_WAV, WAV, S_PCM, WAV, WAV]),
    ],
)
async def test_audio_plays_at_the_models_own_rate(remote, caplog, rate, channels, refused, asked):
    standin, voice = await remote(native(rate, channels, lambda body: form(body) in refused))
    assert [seconds_of(await spoken(voice, "Hi.")) for _ in range(3)] == [0.5] * 3
    assert [form(request.body) for request in standin.requests] == asked
    assert not caplog.records


async def test_each_voice_has_its_own_rate(remote):
    def script(body):
        return native(int(body["voice"]), refuses=lambda body: form(body) == S_WAV)(body)

    _, voice = await remote(script)
    for name in ("16000", "22050") * 2:
        assert seconds_of(await spoken(voice, "Hi.", voice=name)) == 0.5


@pytest.mark.parametrize("given", [None, 22_050])
async def test_a_service_with_only_pcm_needs_its_rate_given(remote, caplog, given):
    only_pcm = native(22_050, refuses=lambda body: body["response_format"] != "pcm")
    standin, voice = await remote(only_pcm, voice=RemoteVoice(sample_rate=given))
    for _ in range(2):
        assert (await spoken(voice, "Hi."))[0].rate == (given or 24_000)
    assert [form(request.body) for request in standin.requests[-2:]] == [S_PCM] * 2
    assert caplog.text.count("--tts-rate") == (0 if given else 1)


async def test_a_refusal_of_the_text_does_not_change_the_format(remote):
    standin, voice = await remote(native(22_050, refuses=lambda body: body["input"] == "No."))
    for _ in range(2):
        with pytest.raises(BackendError, match="400: Bad request"):
            await spoken(voice, "No.")
        await spoken(voice, "Hi.")
    assert [form(request.body) for request in standin.requests[3:]] == [S_WAV] * 3


async def test_the_first_samples_of_a_wav_stream_play_at_once(remote):
    _, voice = await remote([wav(pcm(0.01, 22_050), length=0xFFFFFFFF), HANG])
    async with aclosing(voice.stream(clauses("Hi."), VoiceOptions())) as deltas:
        assert len((await anext(deltas)).audio) == 220


HEADED = wav(pcm(), 44100, length=0xFFFFFFFF)


@pytest.mark.parametrize(
    ("script", "rate"),
    [
        (typed("application/octet-stream", pcm()), 24000),
        (typed("audio/pcm; rate=16000", pcm()), 16000),
        (typed("audio/pcm", pcm(), **{"X-Audio-Sample-Rate": "22050"}), 22050),
        (typed("audio/mpeg", HEADED[:9], 0.01, HEADED[9:]), 44100),
        (typed(SSE, b": ping\n\n", event(pcm()[:333]), event(pcm()[333:]), DONE), 24000),
        (typed(SSE, event(pcm(), sample_rate=48000), DONE), 48000),
        (typed(SSE, event(HEADED[:44]), event(HEADED[44:]), b"data: [DONE]"), 44100),
        ([f"event: x\r\ndata: {json.dumps(event(pcm()))}\r\n\r\n".encode(), DONE], 24000),
    ],
)
async def test_the_body_is_read_as_what_it_is(remote, script, rate):
    deltas = await spoken((await remote(script))[1], "Hi.")
    assert to_pcm16(audio_of(deltas)) == pcm() and {delta.rate for delta in deltas} == {rate}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda _: refusal("no key sk-secret", 500), r"answered 500: no key \*\*\*"),
        (typed("application/json", b'{"detail": "busy"}'), "text instead of audio: busy"),
        ([b"<html><body>Please log in to the proxy"], "a web page instead of audio"),
        (typed("audio/mpeg", pcm()), "no known format"),
        ([0], "sent no audio"),
        ([wav(b"")], "sent no audio"),
        ([HANG], "did not answer within 0.2 s"),
        ([wav(b""), HANG], "did not answer within"),
        ([pcm(), HANG], "stalled for 0.1 s"),
        ([pcm(), *[0.02, b"\0\0"] * 500], "stalled"),
        ([pcm(), *[0.04, pcm(0.11)] * 500], "stalled"),
        ([pcm(), 0.01, DROP], "dropped the connection"),
        ([pcm(10)] * 20, "over 123 s of one clause"),
        (typed(SSE, *[b": ping\n\n", 0.02] * 500), "did not answer within"),
        (typed(SSE, event(pcm())), "before finishing"),
        (typed(SSE, {"type": "speech.audio.error", "error": {"message": "oom"}}), "failed: oom"),
        (typed(SSE, {"audio": "!"}), "not base64"),
        (typed(SSE, b"data: [1]\n\n"), "not a JSON object"),
    ],
)
async def test_a_failure_is_named_and_the_next_reply_works(remote, script, message):
    standin, voice = await remote(script, [pcm()], key="sk-secret", first_byte=0.2, stall=0.1)
    with pytest.raises(BackendError, match=f"^the speech service .*{message}"):
        await spoken(voice, "Hi.")
    assert len(standin.requests) == 1
    standin.service.first_byte = standin.service.stall = 10
    assert len(audio_of(await spoken(voice, "Hi."))) == 12000


async def test_a_gap_in_delivery_loses_nothing(remote):
    data = wav(pcm(1, 22050))
    _, voice = await remote([data[:9001], 0.3, data[9001:]])
    resampler = Resampler(22050, 48000)
    out = [resampler.feed(delta.audio) for delta in await spoken(voice, "Hi.")]
    out = np.concatenate([*out, resampler.flush()])
    assert len(out) == 48000 and np.allclose(out[99:-99], tone(1, 48000)[99:-99], atol=0.005)


async def test_first_bytes_play_one_clause_is_ahead_and_closing_ends_both(remote):
    standin, voice = await remote([pcm(0.01), HANG])
    async with aclosing(voice.stream(clauses("A.", "B.", "C."), VoiceOptions())) as deltas:
        assert len((await anext(deltas)).audio) == 240
        await standin.until(2)
    for request in standin.requests:
        await request.closed.wait()
    assert [request.body["input"] for request in standin.requests] == ["A.", "B."]


async def test_clauses_keep_their_order_when_the_second_comes_first(remote):
    gate = asyncio.Event()
    _, voice = await remote([pcm(0.1), gate, 0.05, pcm(0.1)], lambda _: gate.set() or [pcm(0.3)])
    deltas = await spoken(voice, "One.", "Two.", " ")
    assert [delta.clause for delta in deltas] == sorted(delta.clause for delta in deltas)
    assert [delta.clause for delta in deltas if delta.last] == [0, 1, 2]
    assert to_pcm16(audio_of(deltas)) == pcm(0.1) * 2 + pcm(0.3)


async def test_a_server_with_one_slot_is_asked_again_in_turn(remote):
    gate = asyncio.Event()
    busy = lambda _: gate.set() or refusal("busy", 503)  # noqa: E731
    _, voice = await remote([pcm(), gate, 0.05, pcm()], busy, [pcm()])
    assert len(audio_of(await spoken(voice, "One.", "Two."))) == 36000


async def test_a_clause_that_hangs_on_a_free_server_is_not_waited_for_twice(remote):
    gate = asyncio.Event()
    standin, voice = await remote([pcm(), gate], lambda _: gate.set() or [HANG], first_byte=1)
    with pytest.raises(BackendError, match="did not answer"):
        await spoken(voice, "One.", "Two.")
    assert len(standin.requests) == 2


async def test_a_reader_that_stops_holds_bounded_audio():
    async def speak(text, options):
        for _ in range(100):
            made.append(text)
            yield tone(1), 24000

    made = []
    stream = ClauseVoice(speak, "it").stream(clauses(*"abc"), VoiceOptions())
    async with aclosing(stream):
        await anext(stream)
        await asyncio.sleep(0.05)
        assert set(made) == {"a", "b"} and len(made) < 64


TEXT = "One two six ten, red tan sky."


async def test_words_are_usable_before_the_clause_has_arrived(remote):
    _, voice = await remote([pcm(1), HANG])
    words = []
    async with aclosing(voice.stream(clauses(TEXT), VoiceOptions(slack=lambda: 0))) as deltas:
        while len(words) < 4:
            words += (await anext(deltas)).words
    assert [TEXT[word.start : word.end] for word in words] == ["One", "two", "six", "ten,"]
    assert words[-1].at < 1


async def test_words_fit_the_sound_and_the_pace_is_learned(remote):
    hush = bytes(24000)
    _, voice = await remote([hush + pcm(6) + hush], [pcm(1), HANG])
    words = [word for delta in await spoken(voice, TEXT) for word in delta.words]
    assert (words[0].at, words[-1].until) == pytest.approx((0.5, 6.5), abs=0.01)
    async with aclosing(voice.stream(clauses(TEXT), VoiceOptions(slack=lambda: 0))) as deltas:
        while not (early := (await anext(deltas)).words):
            pass
    assert early[0].until == pytest.approx(words[0].until - 0.5, abs=0.01)


def test_true_times_replace_estimates_not_yet_given():
    times = WordTimes("Go, go! 你好。", 0.1)
    times.add_audio(tone(3), 24000)
    assert [word.end for word in times.due(0.1)] == [3]
    times.stamp([Stamp("go", 0, 1), Stamp("GO", 1, 2), Stamp("absent", 2, 2)])
    times.finish()
    words = times.due(9)
    assert [(word.start, word.end) for word in words] == [(4, 7), (8, 9), (9, 11)]
    assert (words[0].at, words[1].at, round(words[2].until, 2)) == (1, 2, 3)
