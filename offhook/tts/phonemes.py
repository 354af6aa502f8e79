"""Text to phonemes. This is the only module that touches espeak-ng, which is under the GPL-3."""

import atexit
import ctypes
import re
import shutil
import tempfile
import threading
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import espeakng_loader

from offhook.core.errors import Failure

_LOCK = threading.Lock()  # espeak's state is global
_SYNCHRONOUS, _DO_NOT_EXIT, _WIDE, _IPA = 2, 0x8000, 3, 2
_CHAR_SIZE = ctypes.sizeof(ctypes.c_wchar)
_LONGEST_PATH = 120  # bytes; espeak cuts its folder's name short at 160
_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")
_MARKS = {
    mark: heard
    for heard, marks in {
        ".": ".。．।۔։።",
        "?": "?？؟",
        "!": "!！",
        ", ": ",，、،",
        ": ": ":：",
        "; ": ";；؛–—",
        " ": "…",
    }.items()
    for mark in marks
}
PUNCTUATION = "".join(_MARKS)
# espeak takes an A before another word for the article, unless a hyphen closes it. It is the letter
# within a sentence ("plan A is", but not "Rent A Car"), and at the start of a spelt code.
_SPELT = r"(?:[A-Z]|zero|one|two|three|four|five|six|seven|eight|nine)(?![\w'’-])"
_LETTER_A = re.compile(
    rf"(?<=[\w,] )A(?= (?![A-Z]\w))|\bA(?= (?:[A-Z]\b(?!-)|{_SPELT},? {_SPELT}))"
)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # each would count as two characters on Windows
_language = ""


def first_sentence(text: str, language: str) -> tuple[str, int]:
    """The phonemes and punctuation of the first sentence, and its length in characters.

    `text` must hold no control characters, which espeak takes for commands, nor surrogates.
    """
    phonemes, start = "", 0
    with _LOCK:
        for sounds, end in _clauses(text, language):
            mark = _closing_mark(text[start:end])
            phonemes, start = phonemes + sounds + mark, end
            if mark in (".", "?", "!"):
                break
    return unicodedata.normalize("NFD", phonemes.rstrip() if mark == " " else phonemes), start


def sounds_of(word: str, language: str) -> str:
    """The phonemes of a word said alone."""
    with _LOCK:
        phonemes = " ".join(sounds for sounds, _ in _clauses(word, language))
    return unicodedata.normalize("NFD", phonemes).strip()


def _closing_mark(clause: str) -> str:
    """espeak does not tell which mark ended a clause, and voices are trained to hear it."""
    tail = ""
    for char in reversed(clause.replace("...", "…")):
        if char.isalnum():
            break
        tail = char + tail
    marks = [_MARKS[char] for char in tail if char in _MARKS]
    if len(marks) > 1 and tail[0] == "." and tail[1] in ",;:?!":  # the dot of "etc.,"
        return marks[1]
    return marks[0] if marks else " "


def _clauses(text: str, language: str) -> Iterator[tuple[str, int]]:
    """The phonemes of each of espeak's clauses, and the offset at which it ends."""
    global _language
    espeak = _espeak()
    if language != _language:
        _language = ""
        if espeak.espeak_SetVoiceByName(language.encode()):
            raise Failure(f"espeak-ng has no language {language!r}")
        _language = language
    # espeak keeps a character that it read ahead, even of another text. Let it say that first.
    list(_translate(espeak, " "))
    return _translate(espeak, text)


def _translate(espeak: ctypes.CDLL, text: str) -> Iterator[tuple[str, int]]:
    hyphens = [found.end() + n for n, found in enumerate(_LETTER_A.finditer(text))]
    text = _LETTER_A.sub("A-", _ASTRAL.sub(" ", text))
    buffer = ctypes.create_unicode_buffer(text)
    cursor = ctypes.c_void_p(start := ctypes.addressof(buffer))
    while cursor.value:
        sounds = espeak.espeak_TextToPhonemes(ctypes.byref(cursor), _WIDE, _IPA) or b""
        end = (cursor.value - start) // _CHAR_SIZE - 1 if cursor.value else len(text)
        end -= sum(at < end for at in hyphens)
        yield _LANGUAGE_SWITCH.sub("", sounds.decode(errors="ignore")), end


@cache
def _espeak() -> ctypes.CDLL:
    espeak = ctypes.CDLL(espeakng_loader.get_library_path())
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p
    data = Path(espeakng_loader.get_data_path())
    if len(bytes(data)) > _LONGEST_PATH:
        copy = Path(tempfile.mkdtemp()) / data.name
        atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
        shutil.copytree(data, copy)
        data = copy
    if espeak.espeak_Initialize(_SYNCHRONOUS, 0, bytes(data), _DO_NOT_EXIT) <= 0:
        raise Failure(f"espeak-ng cannot read its data in {data}")
    return espeak
