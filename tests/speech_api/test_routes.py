"""The speech routes with the real voice, driven by OpenAI's own SDK."""

import base64
import io
import json
import wave

import aiohttp
import av
import openai
import pytest


@pytest.fixture
async def client(serve):
    server = await serve(speech_only=True, api_key="secret")
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="secret") as client:
        yield client


async def speech(client, format, text="Good morning.", voice="alloy", speed=1, **extra):
    return await client.audio.speech.with_raw_response.create(
        model="tts-1",
        voice=voice,
        input=text,
        response_format=format,
        speed=speed,
        extra_body=extra,
    )


@pytest.mark.parametrize(
    ("format", "media_type", "codec"),
    [
        ("wav", "audio/wav", "pcm_s16le"),
        ("flac", "audio/flac", "flac"),
        ("mp3", "audio/mpeg", "mp3"),
        ("aac", "audio/aac", "aac"),
        ("opus", "audio/ogg", "opus"),
    ],
)
async def test_a_seed_gives_the_same_file(client, format, media_type, codec):
    first, again = [await speech(client, format, seed=-7) for _ in range(2)]
    assert first.headers["Content-Type"] == media_type
    assert first.content == again.content
    with av.open(io.BytesIO(first.content)) as file:
        assert file.streams.audio[0].codec_context.codec.canonical_name == codec
        seconds = sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))
    pcm = await speech(client, "pcm", seed=-7)
    assert seconds == pytest.approx(len(pcm.content) / 48_000, abs=0.1)


async def test_streams_hold_the_same_samples_as_the_clip(client):
    whole = (await speech(client, "pcm", seed=1)).content
    assert (await speech(client, "pcm", seed=2)).content != whole
    assert (await speech(client, "pcm", seed=1, stream=True, stream_format="sse")).content == whole
    wav = (await speech(client, "wav", seed=1, stream=True, sample_rate=24_000)).content
    assert (wav[4:8], wav[40:44], wav[44:]) == (b"\xff" * 4, b"\xff" * 4, whole)

    sse = await speech(client, "pcm", seed=1, stream_format="sse")
    events = [json.loads(line[6:]) for line in sse.text.splitlines() if line.startswith("data: ")]
    assert b"".join(base64.b64decode(event["audio"]) for event in events[:-1]) == whole
    assert events[-1]["type"] == "speech.audio.done"
    assert events[-1]["usage"]["input_tokens"] == len("Good morning.")


async def test_speed_and_rate(client, voice):
    async def read(**fields):
        with wave.open(io.BytesIO((await speech(client, "wav", seed=1, **fields)).content)) as file:
            return file.getframerate(), file.getnframes() / file.getframerate()

    rate, seconds = await read()
    assert rate == voice.sample_rate
    assert await read(sample_rate=8000) == (8000, pytest.approx(seconds, abs=0.001))
    assert (await read(speed=2))[1] < 0.75 * seconds


async def test_the_first_window_is_the_size_asked_for(client):
    async def first(frames):
        fields = {"stream_format": "sse", "initial_codec_chunk_frames": frames}
        sse = await speech(client, "pcm", "Good morning to all of you.", seed=1, **fields)
        return len(base64.b64decode(json.loads(sse.text.splitlines()[1][6:])["audio"])) / 48_000

    assert await first(16) < 16 * 256 / 22_050 < await first(60) < 60 * 256 / 22_050


async def test_word_times_name_the_words_as_written(client):
    text = "# Bill\n**Dr. Zoë** paid $2,500 on May 5, 2020. ```\nrm x\n``` Thanks!"
    answer = await speech(client, "pcm", text, word_timestamps=True)
    words = json.loads(answer.headers["X-Word-Timestamps"])
    written = "Bill Dr. Zoë paid $2,500 on May 5, 2020. Thanks!"
    assert [word["word"] for word in words] == written.split()
    times = [word[edge] for word in words for edge in ("start_ms", "end_ms")]
    assert times == sorted(times)
    assert times[-1] <= len(answer.content) / 48
    assert words[4]["end_ms"] - words[4]["start_ms"] > 800


async def test_voices(client):
    listing = await client.get("/audio/voices", cast_to=object)
    assert {"default", "en_US-ljspeech-medium"} <= set(listing["voices"])
    default = (await speech(client, "pcm", seed=1)).content
    for voice in ("EN_us-LJSpeech-medium", {"id": "default"}):
        assert (await speech(client, "pcm", voice=voice, seed=1)).content == default
    for voice in ("vivian", "de_DE-thorsten-high", "voice.onnx"):
        with pytest.raises(openai.BadRequestError, match="en_US-ljspeech-medium") as refusal:
            await speech(client, "pcm", voice=voice)
        assert refusal.value.param == "voice"


async def test_what_it_says_it_can_hear(client):
    mp3 = (await speech(client, "mp3", "The weather is very nice today.", seed=1)).content
    create, file = client.audio.transcriptions.create, ("speech.mp3", mp3)
    assert "weather is very nice" in (await create(model="whisper-1", file=file)).text

    verbose = await create(
        model="whisper-1",
        file=file,
        language="en",
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    openai.types.audio.TranscriptionVerbose.model_validate(verbose.to_dict())
    assert verbose.words[1].word == "weather"
    assert 0 <= verbose.words[1].start < verbose.words[1].end < verbose.duration

    events = [event async for event in await create(model="whisper-1", file=file, stream=True)]
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == verbose.text
    with pytest.raises(openai.BadRequestError, match="klingon"):
        await create(model="whisper-1", file=file, language="klingon")


async def test_a_speech_only_server_has_no_chat_model(serve):
    server = await serve(speech_only=True)
    assert server.manager.engines.chat is None
    async with aiohttp.ClientSession(server.url) as session:
        assert (await session.get("/readyz")).status == 200
        document = await (await session.get("/openapi.json")).json()
    schemas = document["components"]["schemas"]
    assert {"ref_audio_2", "seed", "voice"} <= set(schemas["SpeechRequest"]["properties"])
    assert set(document["paths"]["/v1/audio/voices"]) == {"get", "post"}
    for reference in json.dumps(document).split('"#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in schemas
