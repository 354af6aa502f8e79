"""Every limit of the speech API. The table in docs/limits.md follows this file."""

_MIB = 1024 * 1024

IN_PROGRESS = 64  # requests and open sockets together; with --speech-only, --max-calls instead

INPUT = 100_000  # characters in a request, or in all the items of a batch
INSTRUCTIONS = 4_096  # characters
CLIP_BYTES = 256 * _MIB  # of audio that is not streamed
UNIT_BYTES = 16 * _MIB  # the same on a socket, where it is one message and so is held in memory
BATCH_ITEMS = 32
JSON_BYTES = 16 * _MIB
JSON_COMMAS = 100_000  # a bound on its values, and so on the time that the parser takes
TIMESTAMPS_HEADER = 4_096  # bytes

CONFIG_MESSAGE = 4 * _MIB  # characters
MESSAGE = 128 * 1024  # characters
UNSPOKEN = 256 * 1024  # characters that wait on one socket
CONFIGS = 16 * _MIB  # characters in the configs that those wait with
UNSENT = _MIB  # bytes of audio that wait on one socket

RECORDING_BYTES = 200 * _MIB
RECORDING_SECONDS = 4 * 3600
SAMPLE_BYTES = 10 * _MIB
FORM_FIELDS = 256
FORM_TEXT = 256 * 1024  # bytes in all the fields that are not files

# Seconds.
CONFIG_WAIT = 10.0
IDLE = 30.0  # for a socket's next message
UNREAD = 300.0  # for a client to read on
FORWARDED = 300.0  # for the remote service to answer, or to go on
