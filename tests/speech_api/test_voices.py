from offhook.speech_api import voices
from offhook.tts.piper.languages import VOICES, default_voice, family

NAMES = """English Arabic Bulgarian Catalan Czech Welsh Danish German Greek Spanish Persian Finnish
    French Hindi Hungarian Indonesian Icelandic Italian Georgian Luxembourgish Latvian Malayalam
    Nepali Dutch Norwegian Polish Portuguese Romanian Russian Slovak Slovenian Swedish Swahili
    Telugu Turkish Ukrainian Vietnamese Chinese"""


def test_every_built_in_voice_is_found_by_the_name_of_its_language():
    found = [family(default_voice(voices.asked_tag(name))) for name in NAMES.split()]
    assert found == list(dict.fromkeys(map(family, VOICES)))


def test_a_code_is_forwarded_as_a_name_only_where_vllm_omni_lists_one():
    assert [voices.remote_name(tag) for tag in ("es-MX", "nl")] == ["Spanish", "nl"]
