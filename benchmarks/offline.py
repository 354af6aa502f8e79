"""Turn-taking on whole sets of clips, which would take an hour in real time.

`offhook.testing.ScriptedCaller` says the clips through mu-law, on a virtual clock. Recognition
counts as 200 ms and the way from there to the first audio as 450 ms, so the rates do not depend on
the machine. Run it with `python -m benchmarks.offline`.
"""

import argparse
import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import entry, material, real_speech, scoring
from benchmarks.material import Clip, Half
from offhook.core.call import Call, speculative
from offhook.core.clock import sleep_until
from offhook.core.transcriber import Transcriber
from offhook.core.workers import Workers
from offhook.stt.whisper import Whisper
from offhook.testing import ScriptedCaller

_REPLY = 0.45
_AFTER = 3.0  # seconds of silence after a clip
_STORY = "This is a long story that goes on and on for a while. " * 12
_READ_BACK = "Let me check that I have it all. So that is Tuesday at ten, is that right?"
_ANSWERS = (
    "Yep.",
    "Correct.",
    "Right.",
    "Yes.",
    "That's right.",
    "No.",
    "AM.",
    "Him.",
    "And then?",
)
_HUMS = ("Mm-hmm.", "Uh-uh.", "Uh-huh.", "Yes.", "No.")
_SPELLED = ("S.|M.|I.|T.|H.", "K, O.|W, A, L.|S, K, I.", "B as in boy.|E.|double L.")
_UNDER = 20  # dB by which a second talker is quieter than the caller


@dataclass
class Outcome:
    clip: Clip
    turns: list[str]
    talked_over: bool
    interrupted: bool
    wait: float | None


@dataclass
class Trials:
    transcriber: Transcriber | None

    async def one(
        self, clip: Clip, after_words: int | None = None, then: Clip | None = None
    ) -> Outcome:
        """Say a clip once its prompt has been heard, or so many words of it."""

        @speculative
        async def agent(call: Call, said: str) -> AsyncIterator[str]:
            await sleep_until(caller.clock, caller.clock.time() + _REPLY)
            yield "Thank you, I have made a note of that."

        caller = ScriptedCaller(agent, greeting=clip.prompt, transcriber=self.transcriber)
        async with caller:
            await caller.listen(after_words)
            await caller.wait(0.5 if after_words is None else 0)
            await caller.speak(material.at_16k(clip))
            await caller.wait(_AFTER)
            outcome = Outcome(
                clip, [], caller.talked_over, caller.call.usage.interruptions > 0, caller.waited
            )
            if then:
                await caller.speak(material.at_16k(then))
                await caller.wait(_AFTER)
        finals = [e["text"] for e in caller.events if e["type"] == "transcript" and e["final"]]
        return replace(outcome, turns=[text for text in finals if text])

    async def all(self, clips: list[Clip], after_words: int | None = None) -> list[Outcome]:
        return await _two_at_a_time([self.one(clip, after_words) for clip in clips])


async def _two_at_a_time(trials: list[Awaitable[Outcome]]) -> list[Outcome]:
    slots = asyncio.Semaphore(2)

    async def run(trial: Awaitable[Outcome]) -> Outcome:
        async with slots:
            return await trial

    return await asyncio.gather(*map(run, trials))


def _show(
    measure: str, outcomes: list[Outcome], counts: Callable[[Outcome], bool], good: bool
) -> None:
    """The failures go to standard error."""
    for each in (each for each in outcomes if counts(each) != good):
        print(f"  {each.clip.name}: {each.turns}, {each.wait}", file=sys.stderr)
    print(f"| {measure} | {sum(map(counts, outcomes))} of {len(outcomes)} |", flush=True)


def _word_errors(measure: str, outcomes: list[Outcome]) -> None:
    counts = [scoring.word_errors(each.clip.text, " ".join(each.turns)) for each in outcomes]
    errors, words = np.sum(counts, axis=0)
    print(f"| {measure} | {errors} in {words} words ({errors / words:.0%}) |", flush=True)


async def answers(trials: Trials, speech: Path, half: Half) -> None:
    early = [replace(c, prompt=_READ_BACK) for c in await material.voiced(_ANSWERS, half)]
    late = [
        replace(c, prompt="Is there anything else?") for c in await material.voiced(_HUMS, half)
    ]
    found = await trials.all(early, len(_READ_BACK.split()) - 4) + await trials.all(late)
    _show(
        "Answers over or after a question that reach the agent",
        found,
        lambda o: bool(o.turns),
        True,
    )


async def calls(trials: Trials, speech: Path, half: Half) -> None:
    found = await trials.all(real_speech.call_turns(speech, half))
    _show("Talks over real callers' turns", found, lambda o: o.talked_over, False)
    _show("Those turns that wait over 2 s", found, lambda o: (o.wait or 9) > 2, False)
    _word_errors("Word errors on those turns", found)


async def dictation(trials: Trials, speech: Path, half: Half) -> None:
    numbers = await trials.all(real_speech.dictations(speech, half, 20))
    spelled = []
    for letters in _SPELLED:
        pieces = [await material.voiced([piece], half) for piece in letters.split("|")]
        for voice in zip(*pieces, strict=True):
            parts, prompt = [clip.samples for clip in voice], "How is your last name spelt?"
            spelled.append(real_speech.with_pauses(voice[0].name, parts, letters, prompt))
    _show("Talks over a number dictated with 1.2 s pauses", numbers, lambda o: o.talked_over, False)
    _word_errors("Word errors on those numbers", numbers)
    _show("Talks over a name spelled so", await trials.all(spelled), lambda o: o.talked_over, False)


async def digits(trials: Trials, speech: Path, half: Half) -> None:
    found = await trials.all(real_speech.lone_digits(speech, half, 100))
    _show(
        "Lone digits heard right",
        found,
        lambda o: not scoring.word_errors(o.clip.text, " ".join(o.turns))[0],
        True,
    )


async def backchannels(trials: Trials, speech: Path, half: Half) -> None:
    sounds = [replace(c, prompt=_STORY) for c in await material.backchannels(half, 100)]
    _show(
        "The reply survives a backchannel",
        await trials.all(sounds, 5),
        lambda o: not o.interrupted,
        True,
    )
    words = [replace(c, prompt=_STORY) for c in await material.interruptions(half, 60)]
    found = await trials.all(words, 5)
    _show("An interruption is taken for a backchannel", found, lambda o: not o.interrupted, False)


async def orders(trials: Trials, speech: Path, half: Half) -> None:
    found = await trials.all(material.orders(speech, half))
    _show("Talks over a caller, plain orders", found, lambda o: o.talked_over, False)
    _show("Those orders that wait over 1 s", found, lambda o: (o.wait or 9) > 1, False)
    found = await trials.all(await material.paused_orders(speech, half))
    _show(
        'Talks over 1.5 s of silence after "with" or "and"', found, lambda o: o.talked_over, False
    )


async def talkers(trials: Trials, speech: Path, half: Half) -> None:
    clips, quieter = material.orders(speech, half, 20), np.float32(10 ** (-_UNDER / 20))
    for measure, gain, turns in (
        (f"A talker {_UNDER} dB under the caller takes no turn", quieter, 1),
        ("The caller is heard at 8 dB under their first turn", np.float32(0.4), 2),
    ):
        others = [replace(clip, samples=clip.samples * gain) for clip in clips[1::2]]
        found = await _two_at_a_time(
            [trials.one(a, then=b) for a, b in zip(clips[::2], others, strict=True)]
        )
        _show(measure, found, lambda o, turns=turns: len(o.turns) == turns, True)


SETS = {
    each.__name__: each
    for each in (answers, calls, dictation, digits, backchannels, orders, talkers)
}


async def measure(options: argparse.Namespace) -> None:
    print(f"| Measure | {options.stt_model or 'offhook'} |\n|---|---|")
    with closing(Workers()) as workers:
        trials = Trials(options.stt_model and Whisper(options.stt_model, workers))
        for name in options.sets or SETS:
            await SETS[name](trials, options.speech, options.half)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, help="by default, all")
    parser.add_argument("--speech", type=Path, default=Path("../shared/speech"))
    parser.add_argument("--half", choices=["report", "tune", "all"], default="report")
    parser.add_argument("--stt-model", help="in place of the default")
    entry.run(measure(parser.parse_args()))
