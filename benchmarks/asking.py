"""How often `call.ask` has the right value at the first try: `python -m benchmarks.asking`.

The answers are model-written texts in synthetic voices. `offhook.testing.ScriptedCaller` says them
through mu-law, on a virtual clock, and agrees by the keypad to whatever is read back.
"""

import argparse
import datetime
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import offhook
from benchmarks import entry, material
from benchmarks.material import Clip, Half
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.stt.whisper import Whisper
from offhook.testing import ScriptedCaller

_VOICES = {
    "tune": "en_US-ljspeech-medium af_heart am_adam en-us bf_emma am_puck bm_lewis",
    "report": "en_US-john-medium af_sarah am_michael en+f3 en_GB-cori-high bm_george af_nova",
}
_NAMES = {
    "tune": """Lee Smith Novak Patel Garcia Webb Ng Okafor Diaz Fitzgerald Kim Hall Murphy Quinn
    Cox Zhang Abbott Yu Jensen Tran""",
    "report": """Wu Brown Singh Lopez Kelly Nguyen Moss Vance Ito Hoffman Day Schwartz Gupta Reed
    Fox Baker Li Jacobs Cruz Pappas""",
}
_NATO = """alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november
oscar papa quebec romeo sierra tango uniform victor whiskey x-ray yankee zulu"""
_WORDS = {
    "tune": """apple boy cat dog elephant Frank George house ice John king lion Mary Nancy orange
    Peter queen Robert Sam Tom umbrella Victor water x-ray yellow zebra""",
    "report": """Adam banana Charlie David Edward fish girl Henry igloo jump kite love mother north
    ocean Paul quick rabbit sugar table uncle van William x-ray young zoo""",
}
_YES = ("Yes.", "Yeah.", "Yep.", "Correct.", "That's right.", "Yes, it is.", "Right.", "Sure.")
_NO = ("No.", "Nope.", "No, it's not.", "That's wrong.")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class Trial:
    question: str
    type: Any
    said: str
    value: Any


def _surname(name: str, said: str) -> Trial:
    return Trial("Please spell your surname.", offhook.Spelling, said, name)


def _lettered(name: str) -> str:
    return ", ".join(name.upper())


def letters(half: str) -> Iterator[Trial]:
    for name in _NAMES[half].split():
        spelt = _lettered(name)
        doubled = next((c for c in name.upper() if f"{c}, {c}" in spelt), None)
        short = spelt.replace(f"{doubled}, {doubled}", f"double {doubled}")
        yield from (_surname(name, said) for said in (f"{spelt}.", f"It's {short}.", f"{short}."))


def named(half: str) -> Iterator[Trial]:
    for name in _NAMES[half].split():
        yield _surname(name, f"{name}. {_lettered(name)}.")


def alphabets(half: str) -> Iterator[Trial]:
    nato, common = ({word[0].upper(): word for word in t.split()} for t in (_NATO, _WORDS[half]))
    for name in _NAMES[half].split():
        yield _surname(name, ", ".join(nato[c] for c in name.upper()) + ".")
        if len(name) <= 5:
            yield _surname(name, ", ".join(f"{c} as in {common[c]}" for c in name.upper()) + ".")


def yes_no(half: str) -> Iterator[Trial]:
    for said in (*_YES, *_NO):
        yield from [Trial("Is that right?", bool, said, said in _YES)] * len(_VOICES[half].split())


def days(half: str) -> Iterator[Trial]:
    today = datetime.date.today()
    near = {
        name: today + datetime.timedelta((n - today.weekday() - 1) % 7 + 1)
        for n, name in enumerate(_WEEKDAYS)
    } | {"Today": today, "Tomorrow": today + datetime.timedelta(1)}
    for said, day in [*near.items()] * 4:
        yield Trial("Which day suits you?", datetime.date, f"{said}.", day)


SETS = {
    "letters": ("A surname, letter by letter", letters),
    "named": ("The same, after the name itself", named),
    "alphabets": ('The same with "bravo" or "B as in boy"', alphabets),
    "yes_no": ("Yes or no", yes_no),
    "days": ("A day of the week, today or tomorrow", days),
}


async def captured(trial: Trial, clip: Clip, transcriber: Transcriber | None) -> tuple[Any, str]:
    """The value, if there is one, and the words that were heard."""

    async def agent(call: offhook.Call, said: str) -> AsyncIterator[str]:
        with suppress(offhook.NoAnswer):
            call.state["value"] = await call.ask(trial.question, trial.type, attempts=1)
        yield "Thank you."

    async with ScriptedCaller(agent, greeting="", transcriber=transcriber) as caller:
        await caller.press("#")
        first = len(caller.events)
        if "Is that right?" in await caller.say(material.at_16k(clip)):
            await caller.press("1")
    turns = [e["text"] for e in caller.events[first:] if e["type"] == "transcript" and e["final"]]
    return caller.call.state.get("value"), " | ".join(turns)


async def measure(sets: list[str], half: Half, model: str | None) -> None:
    print("| The answer | Right | Wrong | Asked again |\n|---|---|---|---|")
    with closing(Workers()) as workers:
        transcriber, voices = Whisper(model, workers) if model else None, _VOICES[half].split()
        for title, make in map(SETS.__getitem__, sets):
            trials = list(make(half))
            recipes = [(each.said, voices[n % len(voices)], 1.0) for n, each in enumerate(trials)]
            right = wrong = 0
            for trial, clip in zip(trials, await material.spoken(recipes), strict=True):
                value, heard = await captured(trial, clip, transcriber)
                if value == trial.value:
                    right += 1
                else:
                    wrong += value is not None
                    print(f"  {clip.name}: {heard!r} is {value}", file=sys.stderr)
            print(f"| {title} | {right} | {wrong} | {len(trials) - right - wrong} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.asking", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--half", choices=["report", "tune"], default="report")
    parser.add_argument("--stt-model", help="in place of the default")
    options = parser.parse_args()
    entry.run(measure(options.sets, options.half, options.stt_model))
