import pytest

from benchmarks import material
from offhook.core.languages import language
from offhook.core.languages.backchannels import words_of
from offhook.core.recogniser import RecogniserOptions
from offhook.stt.second_opinion import Reading, is_doubtful, second_opinion, settle

EN = language("en").talk


@pytest.mark.parametrize(
    ("text", "score", "voiced", "doubtful"),
    [
        ("F.", -4, 0.4, True),
        ("Oh.", -2, 0.4, True),
        ("Red.", -0.9, 0.4, False),
        ("Okay, stop.", -9, 0.8, False),
        ("tea", -5, 0.4, False),
        ("A longer sentence.", -9, 2.0, False),
    ],
)
def test_only_an_unclear_short_sound_is_doubted(text, score, voiced, doubtful):
    assert is_doubtful(Reading(text, score), voiced, EN, "Coffee, Tea") == doubtful


@pytest.mark.parametrize(
    ("plain", "primed", "voiced", "settled"),
    [
        (("Tim.", -4), {"Hmm.": -2}, 0.4, "Hmm."),
        (("S.", -4), {"Uh-huh.": -3, "Yes.": -2}, 0.4, "Yes."),
        (("Yes.", -3), {"Uh-huh.": -2}, 0.4, None),
        (("Oh.", -2), {"No.": -2.5}, 0.4, "No."),
        (("Hanyon", -6), {"Hang on.": -2}, 0.5, "Hang on."),
        (("Large.", -2), {"Right.": -3.2}, 0.4, None),
        (("In D.", -2.6), {"In D.": -2.2, "Indeed.": -2.5}, 0.4, "Indeed."),
        (("8", -2), {"Right.": -2.5}, 0.4, None),
        (("Uh-uh.", -3), {"Uh-huh.": -0.5, "Uh-uh.": -2}, 0.4, "Uh-huh."),
        (("Large.", -3), {"Lodge.": -2}, 0.4, None),
        (("Senyong", -6), {"Okay.": -3.8}, 0.5, None),
        (("Scott.", -4), {"Got it.": -2, "Stop.": -2.5}, 0.4, None),
        (("Make me a", -5), {"Yeah.": -2}, 0.9, None),
    ],
)
def test_a_primed_reading_must_earn_its_place(plain, primed, voiced, settled):
    readings = [Reading(*item) for item in primed.items()]
    assert settle(Reading(*plain), readings, voiced, EN) == settled


@pytest.mark.parametrize(
    ("expects", "plain", "primed", "voiced", "settled"),
    [
        ("digits", ("Heaven.", -3), ("Seven.", -1), 0.4, "Seven."),
        ("digits", ("for", -3), ("Four. Four.", -1), 0.45, "Four."),
        ("digits", ("for for", -3), ("Four. Four.", -1), 0.9, "Four four."),
        ("digits", ("Bye.", -1.3), ("Five.", -1.5), 0.4, None),
        ("digits", ("No.", -2), ("No.", -0.4), 0.4, None),
        ("digits", ("8", -3), ("Three.", -1), 0.4, None),
        ("digits", ("Let me find it.", -3), ("Five.", -1), 2.0, None),
        ("yes_no", ("S.", -2.6), ("Yes.", -0.6), 0.4, "Yes."),
        ("yes_no", ("MMACAM", -3.4), ("Mm-hmm.", -0.9), 0.8, "Mm-hmm."),
        ("yes_no", ("No.", -3), ("Yeah.", -1), 0.4, None),
        ("yes_no", ("Monday.", -2), ("Monday.", -1), 0.5, None),
        (None, ("Heaven.", -3), ("Seven.", -1), 0.4, None),
    ],
)
def test_an_expected_answer_is_listened_for_and_never_forced(
    expects, plain, primed, voiced, settled
):
    options = RecogniserOptions(expects=expects)
    assert (
        second_opinion(Reading(*plain), voiced, EN, options, lambda _: [Reading(*primed)])
        == settled
    )


def test_the_primer_holds_none_of_the_phrases_that_the_benchmark_reports():
    primer = f" {' '.join(words_of(EN.primer))} "
    for phrase in material.UNSEEN_BACKCHANNELS + material.UNSEEN_INTERRUPTIONS:
        assert f" {' '.join(words_of(phrase))} " not in primer
