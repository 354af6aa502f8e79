"""Voices that a client brings, for this server's own models: samples, vectors and stored voices."""

import binascii
import io
import time
from base64 import b64decode
from typing import Any

import numpy as np

from offhook.core.errors import OffhookError
from offhook.core.synthesizer import REFERENCE_RATE
from offhook.http.errors import Refusal
from offhook.media import uploads
from offhook.media.pcm import to_pcm16
from offhook.speech_api.http_io import blaming
from offhook.speech_api.schemas import VoiceUpload
from offhook.tts.kokoro_voices import STYLE_SIZE
from offhook.tts.voice_store import VoiceFacts

_LONGEST_SAMPLE = 30  # seconds
_LARGEST_VALUE = 10.0  # Kokoro's own stay within 3


def reference_of(sample: bytes, param: str) -> bytes:
    """An audio file as `VoiceOptions.reference`. Blocks."""
    with blaming(param):
        if uploads.survey(io.BytesIO(sample), _LONGEST_SAMPLE):
            raise OffhookError("the file was cut short")
        blocks = uploads.decode(io.BytesIO(sample), _LONGEST_SAMPLE, REFERENCE_RATE)
        if len(audio := np.concatenate(list(blocks))) < REFERENCE_RATE:
            raise OffhookError("the audio must last at least 1 s")
        if not audio.any():
            raise OffhookError("the audio is silent")
    return to_pcm16(audio)


def inline_reference(given: str | list[str], param: str) -> bytes:
    """Blocks. No address is fetched, and no file opened, on a client's word."""
    url, *more = [given] if isinstance(given, str) else given
    header, _, data = url.partition(",")
    if more or not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
        raise Refusal(400, f"{param}: send one recording, as a base64 data: URL", param)
    try:
        return reference_of(b64decode(data), param)
    except (binascii.Error, ValueError):
        raise Refusal(400, f"{param}: its base64 is damaged", param) from None


def embedding_of(given: list[float] | list[list[float]]) -> tuple[float, ...]:
    """One style vector of Kokoro's, or one for each length of a sentence."""
    rows: list[Any] = given if isinstance(given[0], list) else [given]
    if any(len(row) != STYLE_SIZE or max(map(abs, row)) > _LARGEST_VALUE for row in rows):
        wanted = f"{STYLE_SIZE} numbers from -{_LARGEST_VALUE:g} to {_LARGEST_VALUE:g}"
        message = f"speaker_embedding: this server takes a style vector of Kokoro's, {wanted}"
        raise Refusal(400, message, "speaker_embedding")
    return tuple(value for row in rows for value in row)


def facts_of(upload: VoiceUpload, file_size: int, mime_type: str | None) -> VoiceFacts:
    return VoiceFacts(
        **upload.model_dump(exclude={"speaker_embedding"}),
        created_at=int(time.time()),
        file_size=file_size,
        mime_type=mime_type,
        embedding=embedding_of(upload.speaker_embedding) if upload.speaker_embedding else None,
    )


def described(voice: VoiceFacts) -> dict[str, Any]:
    """As vLLM-Omni lists an uploaded voice."""
    return voice.model_dump(exclude={"format", "embedding"}, exclude_none=True) | {
        "embedding_source": "direct" if voice.embedding else "audio",
        "embedding_dim": len(voice.embedding) if voice.embedding else None,
    }
