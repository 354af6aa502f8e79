"""Every limit of the speech API. The table in docs/limits.md follows this file."""

from dataclasses import dataclass

_MIB = 1024 * 1024

IN_PROGRESS = 64  # requests and open sockets together; with --speech-only, --max-calls instead

INPUT = 100_000  # characters in a request, or in all the items of a batch
INSTRUCTIONS = 4_096  # characters
BATCH_ITEMS = 32
JSON_COMMAS = 100_000  # a bound on its values, and so on the time that the parser takes
TIMESTAMPS_HEADER = 4_096  # bytes

CONFIG_MESSAGE = 4 * _MIB  # characters
MESSAGE = 128 * 1024  # characters
UNSPOKEN = 256 * 1024  # characters that wait on one socket
UNSENT = _MIB  # bytes of audio that wait on one socket

SAMPLE_BYTES = 10 * _MIB
FORM_FIELDS = 256
FORM_TEXT = 256 * 1024  # bytes in all the fields that are not files

UNREAD = 300.0  # seconds for a client to read on
FORWARDED = 300.0  # seconds for the remote service to answer, or to go on


@dataclass(frozen=True)
class Limits:
    """Those that the routes take as an argument, since they take long to reach."""

    clip_bytes: int = 256 * _MIB  # of audio that is not streamed
    unit_bytes: int = 16 * _MIB  # the same on a socket, where it is held in memory as one message
    json_bytes: int = 16 * _MIB
    configs: int = 16 * _MIB  # characters in the configs that wait on one socket
    recording_bytes: int = 200 * _MIB
    recording_seconds: int = 4 * 3600
    config_wait: float = 10.0  # seconds
    idle: float = 30.0  # seconds for a socket's next message
