"""The benchmark's judgements, which every published figure rests on."""

import math
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import load, material, plot, report, scoring
from benchmarks.__main__ import plan
from benchmarks.conversation import Overlap, Turn
from benchmarks.crowd import Step
from benchmarks.material import Clip
from offhook.client.caller import SAMPLE_RATE, Received
from offhook.core.transcriber import TimedWord, Transcription

CLIP = Clip("order", np.full(SAMPLE_RATE, 0.1, np.float32), slots=("latte",))


def packets(*levels, start=0.0):
    return [Received(start + n * 0.02, level, 0.02) for n, level in enumerate(levels)]


def row(results, measure):
    return next(line for line in report.render(results).splitlines() if measure in line)


@pytest.mark.parametrize(
    ("transcript", "heard"),
    [
        ("A 12-ounce, Iced Mocha.", 2),
        ("twelve ounce mocha, iced", 1),
        ("112 ounce spiced mocha", 0),
        ("", 0),
    ],
)
def test_slots_ignore_case_punctuation_and_digits(transcript, heard):
    assert scoring.slots_heard(["twelve ounce", "iced mocha"], transcript) == heard


def test_a_split_turn_is_heard_whole_and_an_earlier_turn_is_not():
    messages = [
        {"role": "user", "content": "a mocha"},
        {"role": "assistant", "content": "Your order is in."},
        {"role": "user", "content": "a latte with"},
        {"role": "assistant", "content": "Sure, coming"},
        {"role": "developer", "content": "Ask again."},
        {"role": "user", "content": [{"type": "text", "text": "milk"}]},
    ]
    assert scoring.said_this_turn(messages, "Sure, coming right up.") == "a latte with milk"


def test_a_silence_counts_whether_or_not_packets_came():
    line = packets(0.1, 0, 0, 0, 0.1) + packets(0.1, 0.1, start=1.0)
    assert scoring.silences(line, 0, 2) == pytest.approx([0.06, 0.9])
    assert scoring.late_packets(line, 0, 2) == 1


def test_speech_that_breaks_off_is_a_dropout_and_speech_that_fades_is_not():
    assert scoring.dropouts(packets(0.2, 0.1, 1e-4, 0, 0, 0.1), 0, 1) == 1
    assert scoring.dropouts(packets(0.2, 0.04, 0.01, 0.002, 0, 0, 0.1), 0, 1) == 0


def test_the_stand_in_recogniser_gives_only_the_words_said_so_far():
    assert scoring.words_between("A latte, with milk.", 0, 0.5) == "A latte."
    assert scoring.words_between("A latte, with milk.", 0.5, 1) == "with milk."
    assert scoring.words_between("A latte, with milk.", 0, 0.05) == ""


async def test_a_pause_goes_after_the_true_end_of_a_joining_word():
    class EarlyTimes:
        """Says that "with" ends at 0.4 s, but hears it until 0.5 s."""

        async def transcribe(self, audio, options, words=False):
            timed = [
                TimedWord("Tea", 0, 0.2),
                TimedWord("with,", 0.2, 0.4),
                TimedWord("it", 0.4, 1),
            ]
            return Transcription("with it" if len(audio) > 8000 else "it", words=timed)

    cut = await material._after_joining_word(EarlyTimes(), np.zeros(16000))
    quiet = np.flatnonzero(material._with_pause(CLIP, cut).samples == 0) / SAMPLE_RATE
    assert quiet[0] == pytest.approx(0.52, abs=0.01)
    assert quiet[-1] - quiet[0] == pytest.approx(material.PAUSE, abs=0.01)


def test_the_halves_share_no_clip(speech):
    tune, rest = ({c.name for c in material.digits(speech, half)} for half in ("tune", "report"))
    assert len(tune) == len(rest) == 15 and not tune & rest


def test_the_ratio_is_to_the_faster_pipecat_and_leaves_out_talking_over():
    results = {
        "wait": {
            "offhook": [Turn(CLIP, 1.2), Turn(CLIP, talked_over=True), Turn(CLIP)],
            "pipecat": [Turn(CLIP, 3.0)],
            "pipecat-500ms": [Turn(CLIP, 2.0)],
        }
    }
    assert "| 1,200 ms | 2,000 ms | 0.60 | at most 0.33 | **no** |" in row(results, "embedded")
    assert "| 1 of 2 | 0 of 1 | – | at most 3% | **no** |" in row(results, "Talks over")


def test_a_backchannel_that_becomes_a_turn_is_not_survived():
    trials = [Overlap(CLIP, 1, True, new_turn, 0, 0) for new_turn in (False, True)]
    assert "| 1 of 2 |" in row({"backchannels": {"offhook": trials}}, "survives")


def test_a_scenario_brings_the_ones_it_is_judged_by():
    assert plan(["defaults"], ["offhook", "pipecat", "release"]) == {
        ("release", "defaults"): ["defaults"],
        ("offhook", "defaults"): ["defaults"],
    }


def step(calls, p95, lost=0, cpu=0.2):
    return Step(CLIP, calls, lost, 10, 0, p95, p95, 0, 0.0, cpu, 0.1)


@pytest.mark.parametrize("last", [step(32, 1.31), step(32, 0.8, lost=1), step(32, math.inf)])
def test_a_crowd_that_is_slow_refused_or_unanswered_is_not_held(last):
    ours, theirs = [step(1, 0.8), step(16, 1.29), last], [step(1, 1.2), step(4, 1.6), step(8, 3)]
    found = row({"capacity": {"offhook": ours, "pipecat": theirs}}, "Calls held")
    assert "| 16, not 32 (generator 10%) | 4, not 8 (generator 10%) | 4.00 |" in found
    drawing = ElementTree.fromstring(plot.svg({"a & b": ours}))
    assert [c.get("fill") == "white" for c in drawing.findall(".//{*}circle")] == [0, 0, 1]


def test_cpu_and_memory_are_for_each_call():
    results = {
        "cpu": {"offhook": [step(4, 1, cpu=0.2)], "pipecat": [step(4, 1, cpu=1.0)]},
        "memory": {"offhook": [load.Memory(CLIP, 100, 110, 116, 124, 0.1)]},
    }
    assert "| 5.0% of a core (generator 10%) | 25.0% of" in row(results, "CPU a call")
    assert "| 2.0 MB (the first 10;" in row(results, "further call")
    assert "| 2.0 MB | – | – | under 1 MB | **no** |" in row(results, "growth")


def test_a_lossy_line_is_judged_by_the_clean_one_and_a_wait_is_accounted_for():
    assert plan(["loss"], None) == {("offhook", "embedded"): ["wait", "loss"]}
    clean = Turn(CLIP, 0.8, heard="latte", stages={"pause": 200, "agent": 550})
    results = {"wait": {"offhook": [clean]}, "loss": {"offhook": [Turn(CLIP, 0.85, heard="lot")]}}
    assert "| +50 ms" in row(results, "Median wait on a lossy")
    assert "| 0 against 1 | – | – | at least 90% | **no** |" in row(results, "Slots heard on")
    assert "chat | 200 ms | 550 ms | 50 ms | 800 ms |" in report.render(results)
    drawing = ElementTree.fromstring(plot.stages(report.stages(results)))
    assert "800 ms" in [text.text for text in drawing.findall(".//{*}text")]
