"""`python espeak.py VOICE WORDS_A_MINUTE TEXT` writes 22,050 Hz PCM to standard output.

It is a program of its own because espeak-ng keeps global state, which offhook's voice also sets.
"""

import ctypes
import sys

import espeakng_loader

_SYNCHRONOUS, _RATE, _UTF8 = 2, 1, 1


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _write(samples: int, count: int, events: int) -> int:
    if count > 0:
        sys.stdout.buffer.write(ctypes.string_at(samples, 2 * count))
    return 0


def main(voice: str, rate: str, text: str) -> None:
    espeak = ctypes.CDLL(espeakng_loader.get_library_path())
    espeak.espeak_Initialize(_SYNCHRONOUS, 0, espeakng_loader.get_data_path().encode(), 0)
    espeak.espeak_SetSynthCallback(_write)
    if espeak.espeak_SetVoiceByName(voice.encode()):
        sys.exit(f"espeak-ng has no voice {voice}")
    espeak.espeak_SetParameter(_RATE, int(rate), 0)
    data = text.encode()
    espeak.espeak_Synth(data, ctypes.c_size_t(len(data) + 1), 0, 0, 0, _UTF8, None, None)


if __name__ == "__main__":
    main(*sys.argv[1:])
