"""`offhook say`: text to a file, as the speech API would render it."""

import argparse
import asyncio
import logging
import sys
from contextlib import aclosing
from pathlib import Path

from offhook.commands.flags import add_settings
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", help="what to say, or - to read UTF-8 from standard input")
    kinds = "a .wav, .mp3, .flac... file"
    parser.add_argument("-o", "--output", type=Path, required=True, help=kinds)
    voice = [name for name in Settings.model_fields if name.startswith("tts")]
    add_settings(
        parser,
        [
            "voice",
            "voice_dir",
            "cloning_model",
            "language",
            "device",
            "threads",
            *voice,
            "stall_timeout",
        ],
    )


def run(options: argparse.Namespace, settings: Settings) -> None:
    logging.getLogger("offhook.tts.remote").setLevel(logging.WARNING)  # such as an unknown rate
    piped = options.text == "-"
    # Python hands over an argument's undecodable bytes as surrogates.
    data = sys.stdin.buffer.read() if piped else options.text.encode(errors="surrogateescape")
    asyncio.run(say(_decoded(data), options.output, settings))


def _decoded(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        fault = f"line {line} has the byte 0x{error.object[error.start]:02X}"
        raise OffhookError(f"the text is not UTF-8: {fault}; save it as UTF-8") from None
    if "\0" in text:
        raise OffhookError("the text is not UTF-8: it has NUL bytes, like UTF-16; save it as UTF-8")
    return text


async def say(text: str, output: Path, settings: Settings) -> None:
    import numpy as np

    from offhook.core.call import MAX_CHARACTERS
    from offhook.core.languages import language
    from offhook.core.synthesizer import VoiceOptions
    from offhook.engines.spec import engine_spec
    from offhook.media import files
    from offhook.server.engine_loader import Engines
    from offhook.speech_api import voices
    from offhook.speech_api.planning import Plan
    from offhook.speech_api.rendering import speak
    from offhook.tts.text.script import Script

    if len(text) > MAX_CHARACTERS:
        raise OffhookError(f"the text may have at most {MAX_CHARACTERS:,} characters")
    configured = voices.configured_tag(settings)
    tag = voices.reading_tag(configured, voices.voice_tag(engine_spec(settings, "tts").voice))
    script = Script(language(tag))
    if not (script.feed(text) or script.flush()):  # known before a voice is fetched and loaded
        raise OffhookError("there is nothing to say in that text")
    files.check_writable(output)
    async with aclosing(Engines()) as engines:
        voice = await engines.load_voice(settings)
        options = VoiceOptions(language=configured)
        plan = Plan(voice, options, tag)
        pieces = [piece async for piece in speak(plan, text)]
    audio = np.concatenate([piece.audio for piece in pieces])
    files.write(output, np.trim_zeros(audio, "b"), pieces[0].sample_rate)  # less the last pause
