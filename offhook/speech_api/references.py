"""Keeps clients from having the remote speech service fetch a URL or open one of its files.

Each model reads reference audio under keys of its own, so every field is checked but the prose.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from offhook.http.errors import Refusal

_PROSE = re.compile(r"input|instruct(ions?)?|(.*_)?text|ambient_sound|negative_prompt")
_NAMES = ("voice", "speaker", "id")  # some services name a voice after its file: "Ann.wav"
_LOCATION_KEY = re.compile(r"(path|url|uri|file|filename|dir|audio|wav)s?(_?\d)?$", re.IGNORECASE)
_IGNORED = re.compile(r"[\x00-\x20\x7f\s\ufeff]")  # parsers of URLs skip these
_LOCATION = re.compile(
    r":[/\\]|^(https?|ftps?|file|data):|^[/\\~]|(^|[/\\])\.\.?([/\\]|$)", re.IGNORECASE
)
_FILE_NAME = re.compile(
    r"\.(wav|mp3|flac|og[ga]|opus|m4a|mp4|aac|webm|pcm|pth?|np[yz]|pkl|bin|safetensors)$",
    re.IGNORECASE,
)
# A data: URL in base64, or long bare base64 that cannot be an absolute path.
_INLINE = re.compile(
    r"(?i:data):(\w[\w.+-]*/\w[\w.+-]*)?(;[^,/\\]*)?,[\w+/=\s-]*|\w[\w+/=-]{4096,}", re.ASCII
)
_WEB = re.compile(r"https?://([\w.:\[\]-]+)(/|$)", re.IGNORECASE | re.ASCII)


class References:
    """`hosts` is the text of --forward-hosts, and `files` is --forward-file-urls."""

    def __init__(self, hosts: str, files: bool) -> None:
        self._hosts = {host.strip().lower() for host in hosts.split(",")}
        self._files = files

    def check(self, body: Mapping[str, Any]) -> None:
        for name, value in body.items():
            for key, text in _strings(name, value):
                if fault := self._fault(key, text):
                    message = f"{name[:80]}: {fault}; send the audio itself, as a base64 data: URL"
                    raise Refusal(400, message, name[:80])

    def _fault(self, key: str, text: str) -> str | None:
        if not text or _INLINE.fullmatch(text):
            return None
        if web := _WEB.match(text):
            allowed = self._hosts & {"*", web[1].lower()}
            return None if allowed else "a URL is forwarded only if --forward-hosts lists its host"
        if text[:5].lower() == "file:":
            return None if self._files else "a file: URL is forwarded only with --forward-file-urls"
        bare = _IGNORED.sub("", text)
        named = key not in _NAMES and _FILE_NAME.search(bare[-16:])
        if named or _LOCATION_KEY.search(key[-16:]) or _LOCATION.search(bare):
            return "a path or an address of this kind is not forwarded"
        return None


def _strings(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each string that is not prose, with the nearest key."""
    if isinstance(value, str):
        if not _PROSE.fullmatch(key):
            yield key, value
    elif isinstance(value, list):
        for each in value:
            yield from _strings(key, each)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(name, each)
