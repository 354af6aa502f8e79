"""A call's language is never spoken by a voice of another."""

import json

import numpy as np
import pytest

from offhook.core.errors import OffhookError
from offhook.core.synthesizer import VoiceOptions
from offhook.engines import hub
from offhook.tts.phonemes import first_sentence
from offhook.tts.piper.languages import NAME, VOICES, default_voice
from offhook.tts.piper.synthesizer import PiperSynthesizer
from offhook.tts.piper.voices import DEFAULT, find


@pytest.fixture(scope="module")
def spanish(tmp_path_factory):
    """The default voice's weights, declared to be Spanish."""
    onnx, copy = find(DEFAULT).onnx, tmp_path_factory.mktemp("voice") / "mine.onnx"
    copy.symlink_to(onnx)
    about = json.loads(onnx.with_suffix(".onnx.json").read_bytes()) | {"espeak": {"voice": "es"}}
    copy.with_suffix(".onnx.json").write_text(json.dumps(about))
    return str(copy)


async def sound(piper, **options):
    async def clauses():
        yield "Hola."

    deltas = piper.stream(clauses(), VoiceOptions(seed=1, **options))
    return np.concatenate([delta.audio async for delta in deltas]).tobytes()


async def test_the_voice_follows_the_language(workers, spanish):
    piper = PiperSynthesizer(spanish, workers, "cpu", language="es")
    mine, english = await sound(piper), await sound(piper, voice=DEFAULT)
    assert mine != english
    assert await sound(piper, language="es-MX") == mine
    assert await sound(piper, language="en-GB") == english
    assert await sound(piper, language="es", voice=DEFAULT) == mine
    assert await sound(piper, language="en", voice="mine") == mine
    with pytest.raises(OffhookError, match="no built-in voice speaks yo"):
        await sound(piper, language="yo")


def test_a_server_in_a_language_with_no_voice_does_not_start(workers):
    with pytest.raises(OffhookError, match="no built-in voice speaks yo; choose one by --voice"):
        PiperSynthesizer(None, workers, "cpu", language="yo")


@pytest.mark.parametrize(
    ("tag", "locale"),
    [("es", "es_ES"), ("es-MX", "es_MX"), ("es_CO", "es_ES"), ("nb", "no_NO"), ("en-GB", "en_US")],
)
def test_a_region_gets_its_own_voice_if_it_has_one(tag, locale):
    assert default_voice(tag).startswith(locale)


def test_every_default_voice_is_in_piper_s_catalogue():
    catalogue = json.loads(hub.fetch("rhasspy/piper-voices", "voices.json").read_bytes())
    assert [name for name in VOICES if name not in catalogue or not NAME.fullmatch(name)] == []


def test_the_letter_a_is_not_the_article():
    phonemes, length = first_sentence("Flight B A two. Next", "en-us")
    assert "bˈiː ˈeɪ" in phonemes and length == len("Flight B A two. ")
    assert first_sentence("A one time fee.", "en-us")[0].startswith("ɐ")
