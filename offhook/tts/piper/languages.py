"""Which Piper voice speaks a language when nobody has chosen one that does."""

import re

from offhook.core.errors import Failure
from offhook.core.languages import code_of

NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w{1,64})-(x_low|low|medium|high)")
KNOWN_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
"""Those that are offered to clients before they are loaded."""
# A language's first entry serves the regions that have none of their own.
VOICES = (
    "en_US-ljspeech-medium",
    "ar_JO-kareem-medium",
    "bg_BG-dimitar-medium",
    "ca_ES-upc_ona-medium",
    "cs_CZ-jirka-medium",
    "cy_GB-gwryw_gogleddol-medium",
    "da_DK-talesyntese-medium",
    "de_DE-thorsten-medium",
    "el_GR-rapunzelina-medium",
    "es_ES-davefx-medium",
    "es_MX-ald-medium",
    "fa_IR-amir-medium",
    "fi_FI-harri-medium",
    "fr_FR-siwis-medium",
    "hi_IN-priyamvada-medium",
    "hu_HU-anna-medium",
    "id_ID-news_tts-medium",
    "is_IS-salka-medium",
    "it_IT-paola-medium",
    "ka_GE-natia-medium",
    "lb_LU-marylux-medium",
    "lv_LV-aivars-medium",
    "ml_IN-meera-medium",
    "ne_NP-chitwan-medium",
    "nl_NL-pim-medium",
    "nl_BE-nathalie-medium",
    "no_NO-talesyntese-medium",
    "pl_PL-gosia-medium",
    "pt_BR-faber-medium",
    "pt_PT-tugão-medium",
    "ro_RO-mihai-medium",
    "ru_RU-denis-medium",
    "sk_SK-lili-medium",
    "sl_SI-artur-medium",
    "sv_SE-nst-medium",
    "sw_CD-lanfrica-medium",
    "te_IN-maya-medium",
    "tr_TR-dfki-medium",
    "uk_UA-lada-x_low",
    "vi_VN-vais1000-medium",
    "zh_CN-huayan-medium",
)
_SAME = {"nb": "no", "nn": "no", "cmn": "zh"}


def family(tag: str) -> str:
    """The language of a tag, of a voice's name or of espeak's name for it, as Piper calls it."""
    return _SAME.get(code := code_of(tag), code)


def default_voice(tag: str) -> str:
    fitting = [name for name in VOICES if family(name) == family(tag)]
    if not fitting:
        code = code if (code := family(tag)).isalpha() and len(code) <= 3 else "that language"
        raise Failure(f"no built-in voice speaks {code}; choose one by --voice or --tts-url")
    locale = tag.replace("-", "_").lower()
    return next((name for name in fitting if name.lower().startswith(locale)), fitting[0])
