"""Kokoro, blends and cloned voices, through the one embedded synthesizer and the speech API."""

import asyncio
import io
import json
from base64 import b64decode, b64encode
from contextlib import aclosing
from importlib import resources

import aiohttp
import numpy as np
import pytest

from offhook.core.errors import OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.engines.hub import fetch
from offhook.engines.spec import engine_spec
from offhook.media.files import wav_header
from offhook.media.pcm import from_pcm16, to_pcm16
from offhook.media.resampler import resample
from offhook.server.engine_loader import Engines
from offhook.testing import Conversation, check_synthesizer
from offhook.tts import kokoro_voices, local
from offhook.tts.kokoro_voices import blend_of
from offhook.tts.voice_store import VoiceFacts, VoiceStore
from tests.support.light import parrot
from tests.support.speech_api import PCM, of, until, write
from tests.support.standin_speech import audio_of, clauses, spoken, tone


@pytest.fixture(scope="module")
def models():
    """Loaded once, since Kokoro takes seconds."""
    return {}


@pytest.fixture
def voices(workers, models, monkeypatch, voice):
    load = local.LocalVoices._load
    models.setdefault("piper", voice)

    def once(self, name):
        if name == "pocket" or name not in models:
            models[name] = load(self, name)
        return models[name]

    monkeypatch.setattr(local.LocalVoices, "_load", once)

    async def voices(**settings):
        return await local.create(engine_spec(Settings(**settings), "tts"), workers)

    return voices


@pytest.fixture
def api(serve, voices, workers, http):
    async def api(**settings):
        engines = Engines(await voices(**settings), object(), workers=workers)
        server = await serve(None, engines, speech_only=True)

        async def post(route, status=200, **how):
            async with http.post(f"{server.url}/v1/audio/{route}", **how) as response:
                assert response.status == status, await response.text()
                return await response.read()

        async def say(text, status=200, **fields):
            body = await post("speech", status, json={"input": text, **PCM_FILE, **fields})
            return from_pcm16(body) if status == 200 else json.loads(body)["error"]["message"]

        post.say, post.url, post.voices = say, f"{server.url}/v1/audio", engines.synthesizer
        return post

    return api


PCM_FILE = {"response_format": "pcm"}


def pitch(audio, rate=24000):
    """The median of its loud frames, by autocorrelation."""
    frames = audio[: len(audio) // 960 * 960].reshape(-1, 960)
    loud = frames[frames.std(1) > frames.std()]
    low, high = rate // 350, rate // 70
    lags = [np.correlate(f, f, "full")[959 + low : 959 + high].argmax() + low for f in loud]
    return rate / np.median(lags)


async def test_kokoro_conforms_is_understood_and_times_its_words(voices, whisper):
    await check_synthesizer(kokoro := await voices(tts="kokoro"), timeout=120)
    text = "The blue boat left the harbor before morning."
    deltas = await spoken(kokoro, text)
    audio = resample(audio_of(deltas), 24000, 16000)
    heard = await whisper.transcribe(audio, RecogniserOptions(), live=False, words=True)
    assert heard.text.lower().strip(".") == text.lower().strip(".")
    ours = [word.at for delta in deltas for word in delta.words]
    assert ours == pytest.approx([word.start for word in heard.words], abs=0.25)


async def test_a_cancel_stops_kokoro_in_mid_span(voices, models, monkeypatch):
    kokoro, begun, outcome = await voices(tts="kokoro"), asyncio.Event(), asyncio.Queue()
    loop, render = asyncio.get_running_loop(), models["kokoro"].render

    def watched(*args):
        loop.call_soon_threadsafe(begun.set)
        try:
            render(*args)
        except OffhookError as error:
            loop.call_soon_threadsafe(outcome.put_nowait, str(error))
            raise
        loop.call_soon_threadsafe(outcome.put_nowait, "finished")

    monkeypatch.setattr(models["kokoro"], "render", watched)
    task = asyncio.create_task(spoken(kokoro, "This goes on and on. " * 2, speed=0.25))
    await begun.wait()
    task.cancel()
    assert "terminate" in await outcome.get()


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("AF_Heart", {"af_heart": 1}),
        ("af_heart(3) + am_adam", {"af_heart": 0.75, "am_adam": 0.25}),
        *((name, None) for name in ("af_nobody", "af_heart+", "af_heart(0)", "../af_heart", "")),
        ("+".join(["af_heart"] * 9), None),
    ],
)
def test_the_names_of_blends(name, shares):
    assert blend_of(name) == shares


async def test_a_blend_lies_between_its_voices_and_a_vector_is_a_voice(api):
    post, text = await api(), "Hello, how are you?"
    names = "am_adam", "af_heart+am_adam", "af_heart"
    low, middle, high = [pitch(await post.say(text, voice=name)) for name in names]
    assert low < middle < high
    vector = kokoro_voices.styles("am_adam")[20].tolist()
    assert pitch(await post.say(text, speaker_embedding=vector)) == pytest.approx(low, rel=0.1)
    assert "256 numbers" in await post.say(text, 400, speaker_embedding=[0.5] * 1024)
    await post("voices", data=form(name="Ada", consent="c1", speaker_embedding=json.dumps(vector)))
    assert pitch(await post.say(text, voice="ada")) == pytest.approx(low, rel=0.1)


@pytest.mark.parametrize(("within", "default"), [(3600, "af_heart"), (0, "en_US-ljspeech-medium")])
async def test_kokoro_is_the_default_where_it_keeps_up(voices, monkeypatch, within, default):
    monkeypatch.setattr(local, "KOKORO_THREADS", 1)
    monkeypatch.setattr(local, "KOKORO_WITHIN", within)
    assert (await voices(device="cpu")).capabilities.default_voice == default
    assert (await voices(tts="piper")).capabilities.default_voice == "en_US-ljspeech-medium"


async def test_a_wrong_voice_stops_the_start(voices):
    for name, advice in (("kokoro:af_hart", "af_heart"), ("pocket:nobody", "uploaded voice")):
        with pytest.raises(OffhookError, match=advice):
            await voices(tts=name)


async def test_two_speakers_of_two_models_stream_with_word_times(api):
    post, text = await api(), "[S1] Is it far from here? [S2] About a mile away. [S1] Thanks."
    asked = {"voice_2": "am_adam", "stream_format": "sse", "word_timestamps": True, **PCM_FILE}
    lines = (await post("speech", json={"input": text, **asked})).decode().splitlines()
    deltas = [json.loads(line[5:]) for line in lines if line.startswith("data:")][:-1]
    audio = from_pcm16(b"".join(b64decode(delta["audio"]) for delta in deltas))
    words = [word for delta in deltas for word in delta["timestamps"]]
    assert " ".join(w["word"] for w in words) == "Is it far from here? About a mile away. Thanks."
    first, second = (
        audio[24 * words[a]["start_ms"] : 24 * words[b]["end_ms"]] for a, b in ((0, 4), (5, 8))
    )
    assert pitch(first) > 1.3 * pitch(second) and len(deltas) > 3
    assert 0 < len(audio) / 24 - words[-1]["end_ms"] < 600


async def test_on_a_socket_a_speaker_goes_on_from_sentence_to_sentence(api, http):
    post = await api()
    async with http.ws_connect(f"{post.url}/speech/stream") as socket:
        await socket.send_json({"type": "session.config", "voice_2": "am_adam", **PCM})
        await write(socket, "[S", "2] Good morning. It is a fine day. [S1] So it is, my friend.")
        units = [await until(socket, "audio.done") for _ in range(3)]
    low, still, high = (pitch(from_pcm16(b"".join(of(unit, "bytes", "data")))) for unit in units)
    assert max(low, still) * 1.3 < high


def form(sample=None, **fields):
    data = aiohttp.FormData(fields, default_to_multipart=True)
    if sample:
        data.add_field("audio_sample", io.BytesIO(sample), filename="a.wav")
    return data


def recording(seconds, pitch=220):
    data = to_pcm16(tone(seconds, 16000, pitch))
    return wav_header(16000, len(data)) + data


@pytest.fixture
def untrained(tmp_path):
    """The real library and network, small and with random weights. Its sound is noise."""
    yaml = pytest.importorskip("yaml")
    pytest.importorskip("pocket_tts")
    config = yaml.safe_load((resources.files("pocket_tts") / "config/english.yaml").read_text())
    del config["weights_path"], config["weights_path_without_voice_cloning"]
    config["flow_lm"]["transformer"] |= {"d_model": 64, "num_heads": 2, "num_layers": 1}
    tokenizer = fetch("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    table = {"dim": 64, "n_bins": 49152, "tokenizer_path": str(tokenizer)}
    config["flow_lm"]["lookup_table"] |= table
    (file := tmp_path / "untrained.yaml").write_text(yaml.safe_dump(config))
    return str(file)


async def test_a_voice_is_cloned_stored_used_on_a_call_and_deleted(api, untrained, http, models):
    post, sample = await api(cloning_model=untrained), recording(2)
    url = "data:audio/wav;base64," + b64encode(sample).decode()
    assert (await post.say("Hi.", ref_audio=url)).any()
    await post("voices", 400, data=form(sample, name="Ann"))  # no consent
    await post("voices", data=form(sample, name="Ann", consent="form 7"))
    await post("voices", 400, data=form(recording(2, 440), name="ANN", consent="other"))
    async with http.get(f"{post.url}/voices") as response:
        listing = await response.json()
    assert "Ann" in listing["voices"] and listing["uploaded_voices"][0]["consent"] == "form 7"

    async with Conversation(parrot, synthesizer=post.voices) as caller:
        caller.call.voice = "ann"
        assert await caller.type("Hi.") == "You said Hi."
    assert len(models["pocket"]._states) == 1  # the same sample, so it is encoded once
    for status in (200, 404):
        async with http.delete(f"{post.url}/voices/ann") as response:
            assert response.status == status
    assert "unknown voice" in await post.say("Hi.", 400, voice="Ann")


async def test_a_cloned_voice_conforms_after_a_restart(voices, untrained):
    facts = VoiceFacts(name="Ann", consent="c", created_at=0)
    VoiceStore(Settings()).add(facts, to_pcm16(tone(2)))
    ann = await voices(tts="pocket:Ann", cloning_model=untrained)
    await check_synthesizer(ann, timeout=120)
    async with aclosing(ann.stream(clauses("Hi."), VoiceOptions())) as deltas:
        assert (await anext(deltas)).rate == 24000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("http://127.0.0.1:1/a.wav", "base64 data: URL"),
        ("file:///a.wav", "base64 data: URL"),
        ("data:audio/wav;base64,A", "base64 is damaged"),
        ("data:audio/wav;base64,AAAA", "damaged"),
        (0.5, "at least 1 s"),
        (31, "at most 30 s"),
    ],
)
async def test_a_bad_reference_is_refused_before_any_model_loads(api, given, cause):
    pytest.importorskip("pocket_tts")
    if not isinstance(given, str):
        given = "data:audio/wav;base64," + b64encode(recording(given)).decode()
    assert cause in await (await api()).say("Hi.", 400, ref_audio=given)


def test_a_voice_stored_in_format_1_opens_and_a_damaged_one_harms_no_other(tmp_path):
    store = VoiceStore(Settings(voice_dir=tmp_path))
    store._path("Zoë").write_bytes(
        '{"format":1,"name":"Zoë","consent":"c","created_at":1}\nAAEC'.encode()
    )
    store._path("cut").write_text('{"format":1,"na')
    assert [voice.name for voice in store.listed()] == ["Zoë"] and store.read("ZOË")[1] == b"\0\1\2"
    with pytest.raises(OffhookError, match="cannot be read"):
        store.read("cut")
