"""Input on which a parser once failed."""

# ruff: noqa: F811

import json

import numpy as np
import pytest

from offhook.core.errors import BackendError, OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.http.errors import Refusal
from offhook.llm.endpoint import ChatEndpoint
from offhook.records.format import TIMELINE, read
from offhook.signaling import offer
from offhook.stt.endpoint import TranscriptionEndpoint
from offhook.tts.remote.websocket import SpeechSocket
from tests.support.fuzzed_server import SDP
from tests.support.fuzzed_service import backend, speak  # noqa: F401


@pytest.mark.parametrize("mid", [b"a=mid:0", b"a=mid:1"])
def test_a_bundle_of_a_section_that_is_not_there(mid):
    with pytest.raises(Refusal):
        offer.read(SDP.replace(mid, b"a=mid:7"), "127.0.0.1")


async def test_choices_that_are_not_a_list(backend):
    backend.body = b'data: {"choices": {"a": 1}}\n\n'
    with pytest.raises(BackendError, match="not a chat completion"):
        await anext(ChatEndpoint(backend.service).stream([]))


async def test_a_negative_count_of_tokens(backend):
    usage = {"prompt_tokens": -1, "completion_tokens": 1}
    backend.body = json.dumps({"choices": [{"message": {"content": "Hi"}}], "usage": usage})
    assert [item async for item in ChatEndpoint(backend.service).stream([])] == ["Hi"]


async def test_half_of_an_emoji_in_a_transcript(backend):
    backend.body = b'{"text": "Hi \\ud83d"}'
    recogniser = TranscriptionEndpoint(backend.service)
    heard = await recogniser.transcribe(np.zeros(1, np.float32), RecogniserOptions())
    assert heard.text.encode().startswith(b"Hi")


async def test_an_infinite_sample_rate(backend):
    backend.messages = [b'{"type": "audio.start", "sample_rate": Infinity}']
    backend.messages.append(b'{"type": "audio.chunk", "audio_b64": "AAAAAAAA"}')
    voice = SpeechSocket(backend.service)
    with pytest.raises(BackendError, match="dropped the connection"):
        await speak(voice)
    await voice.aclose()


def test_a_timeline_whose_requests_double(tmp_path):
    first = {"type": "request", "t": 0, "messages": [{}]}
    doubled = first | {"base": 1, "messages": [[0, 2**30]] * 2}
    lines = [{"format": "offhook-record", "version": 1}, first, *[doubled] * 20]
    (tmp_path / TIMELINE).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    with pytest.raises(OffhookError, match="damaged"):
        list(read(tmp_path))
