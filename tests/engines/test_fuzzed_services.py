"""Whatever a service answers gives a result, or our own error."""
# ruff: noqa: F811

import base64
import json

import numpy as np

from offhook.core.chat import Tokens, ToolCall
from offhook.core.recogniser import RecogniserOptions
from offhook.llm.endpoint import ChatEndpoint
from offhook.stt.endpoint import TranscriptionEndpoint
from offhook.tts.remote.endpoint import SpeechEndpoint
from offhook.tts.remote.websocket import SpeechSocket
from tests.support.fuzzed_service import backend, speak  # noqa: F401
from tests.support.fuzzing import Outcomes, damaged, mangled, rounds

AUDIO = base64.b64encode(b"\x00\x10\x00\xf0" * 200).decode()
STAMPS = [{"word": "Hi", "start_ms": 0, "end_ms": 5}, {"word": "you", "start_ms": 5, "end_ms": 9}]
CALL = {"index": 0, "id": "c", "function": {"name": "price", "arguments": '{"a":'}}
CHAT = [
    {
        "choices": [
            {"delta": {"role": "assistant", "content": "<think>a</think>", "reasoning": "b"}}
        ]
    },
    {"choices": [{"delta": {"content": [{"type": "text", "text": "Hi"}]}}]},
    {"choices": [{"delta": {"content": " you.", "tool_calls": [CALL]}}]},
    {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "1}"}}]}}]},
    {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
    {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2}},
]
SPEECH = [
    {"type": "speech.audio.delta", "audio": AUDIO, "sample_rate": 16000, "channels": 1},
    {"type": "speech.audio.delta", "audio": AUDIO, "timestamps": STAMPS},
    {"type": "speech.audio.done"},
]
UTTERANCE = [
    {"type": "audio.start", "sample_rate": 16000, "channels": 1},
    {"type": "audio.chunk", "audio_b64": AUDIO, "sample_rate": 16000, "timestamps": STAMPS},
    {"type": "audio.done", "error": False},
    {"type": "session.done"},
]
HEARD = {"text": "Hi", "language": "en", "words": [{"word": "Hi", "start": 0, "end": 0.5}]}


def one_damaged(chance, events):
    chosen = chance.choice(events)
    return [damaged(chance, e) if e is chosen else json.dumps(e).encode() for e in events]


def stream_of(chance, events):
    body = b"".join(b"data: %s\n\n" % event for event in [*one_damaged(chance, events), b"[DONE]"])
    return mangled(chance, body) if chance.random() < 0.2 else body


async def test_a_chat_stream(backend, caplog):
    outcomes, chat = Outcomes(caplog), ChatEndpoint(backend.service)
    for chance in rounds(500):
        with outcomes.of(backend.answer(chance, "text/event-stream", stream_of(chance, CHAT))):
            async for item in chat.stream([]):
                assert isinstance(item, str | ToolCall | Tokens)
                if isinstance(item, Tokens):  # they go into metrics
                    assert all(0 <= count < 2**53 for count in vars(item).values())
    outcomes.check_both()


async def test_a_transcription(backend, caplog):
    outcomes, recogniser = Outcomes(caplog), TranscriptionEndpoint(backend.service)
    for chance in rounds(200):
        with outcomes.of(backend.answer(chance, "application/json", damaged(chance, HEARD))):
            heard = await recogniser.transcribe(np.zeros(1, "f4"), RecogniserOptions(), words=True)
            told = [heard.text, heard.language, *map(vars, heard.words)]
            json.dumps(told, allow_nan=False, ensure_ascii=False).encode()
    outcomes.check_both()


async def test_speech_in_events(backend, caplog):
    outcomes, voice = Outcomes(caplog), SpeechEndpoint(backend.service)
    for chance in rounds(300):
        given = backend.answer(chance, "text/event-stream", stream_of(chance, SPEECH))
        backend.headers["X-Word-Timestamps"] = ascii(damaged(chance, STAMPS))[2:-1][:4000]
        with outcomes.of((given, backend.headers)):
            await speak(voice)
    outcomes.check_both()


async def test_speech_on_a_socket(backend, caplog):
    outcomes = Outcomes(caplog)
    for chance in rounds(200):
        voice = SpeechSocket(backend.service)
        backend.messages = one_damaged(chance, UTTERANCE)
        with outcomes.of(backend.messages):
            try:
                await speak(voice)
            finally:
                await voice.aclose()
    outcomes.check_both()
