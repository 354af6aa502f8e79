"""`--stt`, `--llm` and `--tts`, and the older flags that spell the same engines."""

import pytest

from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.engines import registry
from offhook.engines.spec import engine_spec

URL = "http://127.0.0.1:1/v1"
JOHN = "en_US-john-medium"


def chosen(kind, flags, fallback=False):
    spec = engine_spec(Settings.checked(**flags), kind, fallback)
    return registry.find(spec).value, spec.model, spec.voice, spec.url, spec.key


@pytest.mark.parametrize(
    ("kind", "short", "long"),
    [
        ("stt", {"stt": "whisper"}, {}),
        ("stt", {"stt": "whisper:openai/whisper-tiny"}, {"stt_model": "openai/whisper-tiny"}),
        ("stt", {"stt": "deepgram", "stt_key": "k"}, {"deepgram": True, "stt_key": "k"}),
        ("stt", {"stt": "openai:m", "stt_url": URL}, {"stt_url": URL, "stt_model": "m"}),
        ("tts", {"tts": f"piper:{JOHN}"}, {"voice": JOHN}),
        ("tts", {"tts": URL, "voice": "ash"}, {"tts_url": URL, "voice": "ash"}),
        ("llm", {"llm": "embedded:a/b"}, {"llm_model": "a/b"}),
        ("llm", {"llm": "openai:q:7b", "llm_url": URL}, {"llm_url": URL, "llm_model": "q:7b"}),
    ],
)
def test_two_spellings_name_one_engine(kind, short, long):
    assert chosen(kind, short) == chosen(kind, long)


@pytest.mark.parametrize(
    "flags",
    [
        {"stt": "whisper:a", "stt_model": "b"},
        {"stt": "openai", "deepgram": True},
        {"stt": "whisper", "stt_url": URL},
        {"stt": URL, "stt_url": URL + "/other"},
    ],
)
def test_flags_that_disagree_are_named(flags):
    with pytest.raises(OffhookError, match=r"^--stt .*--(stt-model|deepgram|stt-url)"):
        chosen("stt", flags)


def test_a_vendors_key_goes_only_to_the_vendor(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-vendor")
    assert chosen("llm", {"llm": "openai:m"})[3:] == ("https://api.openai.com/v1", "sk-vendor")
    assert chosen("llm", {"llm": "openai:m", "llm_url": URL})[3:] == (URL, "")
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(OffhookError, match="--llm-key or OPENAI_API_KEY"):
        chosen("llm", {"llm": "openai:m"})


def test_a_fallback_takes_nothing_from_its_primarys_flags():
    flags = {"tts_url": URL, "tts_key": "k", "tts_model": "m", "voice": "ash"}
    assert chosen("tts", flags | {"tts_fallback": f"piper:{JOHN}"}, True)[1:] == (
        None,
        JOHN,
        None,
        "",
    )
