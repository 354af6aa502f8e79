"""Seeded mutations of valid input. `FUZZ_SCALE=100 FUZZ_SEED=1 pytest -k fuzz` is a longer hunt."""

import copy
import json
import os
import random
import re
from contextlib import contextmanager

from aiohttp.http import HttpProcessingError

from offhook.core.errors import OffhookError

SCALE = float(os.environ.get("FUZZ_SCALE", "1"))
SEED = os.environ.get("FUZZ_SEED", "0")

_BYTES = [
    *(b"\0", b"\xff", b"\x80", b"\xff" * 4, b"\0" * 4, b"\xff\xff\xff\x7f", b"\xed\xa0\x80"),
    *(b"\n", b"\r\n", b"\r\n\r\n", b" ", b":", b"=", b";", b",", b"/", b"%", b"%ff", b"&", b"--"),
    *(b'"', b"\\", b"\\ud800", b"{", b"}", b"[", b"]", b"<", b">", b"null", b"NaN"),
    *(each.encode() for each in ("\ufeff", "\u2028", "\x85", "İ", "²", "٣")),
]
_NUMBERS = [b"0", b"-1", b"1", b"127", b"256", b"65536", b"4294967296", b"1e999", b"9" * 5000, b""]
_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, 1e-320, 1e308, 2**31, 2**63, -(2**63) - 1, 10**400),
    *(float("nan"), float("inf"), [], {}, [[]], [None], [{}], {"": None}, {"type": []}),
    *("", " ", "0", "-1", "\0", "\ud800", "\r\nX: y", "<&>", "%s{0}", "../x", "²", "٣", "İß雨😀"),
    *("=", "AAAA", "x" * 300, "9" * 5000),
]


def rounds(count):
    """A generator of chance for each round, so that one round's draws do not move the next's."""
    return (random.Random(f"{SEED} {number}") for number in range(round(count * SCALE)))


def mangled(chance, data):
    """A few edits, which lean to the start, where headers are. Now and then, pure noise."""
    if chance.random() < 0.03:
        return chance.randbytes(chance.randrange(200))
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        at = chance.randrange(min(len(data), chance.choice([64, 512, 2**30, 2**30])) + 1)
        end, word = at + chance.choice([1, 2, 4, 16, 200]), chance.choice(_BYTES)
        lines = data.splitlines(keepends=True) or [b""]
        line = chance.randrange(len(lines))
        number = re.compile(rb"\d+|\Z").search(data, at)
        data = chance.choice(
            [
                data[:at] + chance.randbytes(1) + data[at + 1 :],
                data[:at] + word + data[at + len(word) :],
                data[:at] + word + data[at:],
                data[:at] + data[end:],
                data[:at] + data[at:end] * chance.choice([2, 30]) + data[end:],
                data[:at],
                data[: number.start()] + chance.choice(_NUMBERS) + data[number.end() :],
                b"".join(lines[:line] + lines[line + 1 :]),
                b"".join([*lines[:line], chance.choice(lines), *lines[line:]]),
            ]
        )
    return data


def twisted(chance, value):
    """JSON that is still JSON, with a few values replaced, swapped, wrapped or left out."""
    root = [copy.deepcopy(value)]
    for _ in range(chance.choice([1, 1, 2, 3])):
        places = list(_places(root))
        (holder, key), (other, name) = chance.choice(places), chance.choice(places)
        if holder is not root and chance.random() < 0.2:
            del holder[key]
        else:
            odd = chance.choices(_VALUES, k=6)
            holder[key] = copy.deepcopy(chance.choice([*odd, other[name], [holder[key]]]))
    return root[0]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def damaged(chance, value):
    """The bytes of a JSON value that was twisted, or mangled, or left as it is."""
    data = json.dumps(twisted(chance, value) if chance.random() < 0.7 else value).encode()
    return mangled(chance, data) if chance.random() < 0.2 else data


def slices(chance, data):
    at = 0
    while at < len(data):
        yield data[at : (at := at + chance.choice([1, 3, 40, 1000, 20_000]))]


class Outcomes:
    """Counts results and our own errors, and lets anything else fail the test with its input."""

    def __init__(self, caplog=None):
        self.results = self.errors = 0
        self._caplog = caplog

    @contextmanager
    def of(self, given):
        try:
            try:
                yield
                self.results += 1
            except OffhookError as error:
                assert str(error) and "\n" not in str(error)
                self.errors += 1
            if self._caplog:
                assert not [each.getMessage() for each in self._caplog.records if _crash(each)]
                self._caplog.clear()
        except BaseException as error:
            error.add_note(f"input: {given!r:.3000}")
            raise

    def check_both(self):
        """Input that is always taken, or always refused, tests little."""
        assert self.results and self.errors, (self.results, self.errors)


def _crash(record):
    if record.exc_info:
        return not isinstance(record.exc_info[1], OffhookError | HttpProcessingError)
    return bool(record.exc_text)  # where the server's own logging has been set up
