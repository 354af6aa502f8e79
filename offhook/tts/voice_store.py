"""Uploaded voices: one JSON file each, so that the processes of a server can share the folder.

A file's first line is `VoiceFacts`, and its second is the sample: 16-bit audio at 24 kHz in base64.
"""

import hashlib
import os
import tempfile
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import BaseModel, ValidationError

from offhook.core.errors import BackendError, Failure
from offhook.core.settings import Settings

MOST = 1000


class VoiceFacts(BaseModel):
    """The first line of a file."""

    format: Literal[1] = 1
    name: str
    consent: str
    created_at: int
    file_size: int = 0
    mime_type: str | None = None
    ref_text: str | None = None
    speaker_description: str | None = None
    embedding: tuple[float, ...] | None = None
    """Without one, the second line is the voice's sample, as `VoiceOptions.reference` in base64."""


class VoiceStore:
    """Every method blocks. Names match in any case."""

    def __init__(self, settings: Settings) -> None:
        given = settings.voice_dir and settings.voice_dir.expanduser()
        self._folder = given or platformdirs.user_data_path("offhook") / "voices"

    def listed(self) -> list[VoiceFacts]:
        """A damaged file is left out here, and is an error for whoever asks for its voice."""
        voices = []
        for path in self._folder.glob("*.voice"):
            try:
                with path.open("rb") as file:
                    voices.append(VoiceFacts.model_validate_json(file.readline()))
            except (OSError, ValidationError):
                continue
        return sorted(voices, key=lambda voice: voice.name.casefold())

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def read(self, name: str) -> tuple[VoiceFacts, bytes | None] | None:
        try:
            facts, _, sample = self._path(name).read_bytes().partition(b"\n")
            return VoiceFacts.model_validate_json(facts), b64decode(sample) or None
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise BackendError(
                "a stored voice cannot be read", where=str(self._path(name))
            ) from error

    def add(self, facts: VoiceFacts, reference: bytes | None) -> None:
        """A voice and its consent are never replaced. The file is whole or absent."""
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if len(list(self._folder.glob("*.voice"))) >= MOST:
                raise Failure(f"at most {MOST:,} voices may be stored; delete one")
            with tempfile.NamedTemporaryFile(dir=self._folder) as draft:
                draft.write(facts.model_dump_json().encode() + b"\n" + b64encode(reference or b""))
                draft.flush()
                os.fsync(draft.fileno())
                try:
                    os.link(draft.name, self._path(facts.name))
                except FileExistsError:
                    raise Failure("a voice of that name exists; delete it first") from None
        except OSError as error:
            where = f"{self._folder} ({error.strerror})"
            raise BackendError("the voice cannot be stored", where=where) from error

    def delete(self, name: str) -> bool:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            return False
        return True

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(name.casefold().encode(errors="replace")).hexdigest()
        return self._folder / f"{digest[:32]}.voice"
