"""A language tag as each kind of recogniser wants it."""

from offhook.core.languages import code_of

# Codes that browsers and operating systems use, where recognisers list another.
_LISTED_AS = {"nb": "no", "fil": "tl", "cmn": "zh", "iw": "he", "in": "id"}

# The tags with a region or a script on Deepgram's "Models & Languages Overview".
_NOVA_2 = (
    "da-DK de-CH en-AU en-GB en-IN en-NZ en-US es-419 fr-CA ko-KR nl-BE pt-BR pt-PT sv-SE th-TH "
    "zh-CN zh-HK zh-Hans zh-Hant zh-TW"
)
_DEEPGRAM = {
    "nova-2": _NOVA_2,
    "nova-3": (
        f"{_NOVA_2} af-ZA as-IN cs-CZ gu-IN ka-GE kk-KZ pa-IN ps-AF tr-TR ar-AE ar-DZ ar-EG ar-IQ "
        "ar-IR ar-JO ar-KW ar-LB ar-MA ar-PS ar-QA ar-SA ar-SD ar-SY ar-TD ar-TN"
    ),
    "nova-3-medical": "en-AU en-CA en-GB en-IE en-IN en-NZ en-US",
}
_NEAREST = {
    **{f"es-{region}": "es-419" for region in ("ar", "bo", "cl", "co", "cr", "cu", "do", "ec")},
    **{f"es-{region}": "es-419" for region in ("gt", "hn", "mx", "ni", "pa", "pe", "pr", "py")},
    **{f"es-{region}": "es-419" for region in ("sv", "us", "uy", "ve")},
    "zh-mo": "zh-hk",
}


def iso_code(tag: str | None) -> str:
    """The bare code that Whisper and OpenAI-style services take: `es` for `es-MX`."""
    code = code_of(tag)
    return _LISTED_AS.get(code, code)


def deepgram_language(tag: str | None, model: str) -> str | None:
    """The nearest tag that the model lists, since Deepgram refuses any other.

    A model lists the bare code of each of its languages, and only some regions.
    """
    model = model.removesuffix("-general")
    if not tag:
        return "multi" if model in ("nova-2", "nova-3") else None
    listed = {each.lower(): each for each in _DEEPGRAM.get(model, "").split()}
    tag = "zh-HK" if code_of(tag) == "yue" else tag  # Cantonese
    code = iso_code(tag)
    subtags = tag.lower().replace("_", "-").split("-")[1:3]
    for subtag in reversed(subtags):  # the region says more than the script
        wanted = f"{code}-{subtag}"
        if found := listed.get(_NEAREST.get(wanted, wanted)):
            return found
    return code
