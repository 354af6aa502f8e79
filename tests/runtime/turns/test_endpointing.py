import pytest

from offhook.core.languages import language
from offhook.core.languages.backchannels import interrupts
from offhook.runtime.turns.endpointing import ending, is_backchannel
from offhook.stt.overlap import Reading, is_doubtful, settle

EN, ES, NEUTRAL = (language(code).talk for code in ("en", "es", "fi"))


@pytest.mark.parametrize(
    "text",
    ["", "Mm-hmm.", "M.H.M.", "and MHM.", "Uh-huh", "Ahem.", "[coughs]", "(sighs) Oh, I see.",
     "Yeah, yeah.", "That’s right!", "Fair enough.", "them"],
)  # fmt: skip
def test_a_listener_leaves_the_turn(text):
    assert is_backchannel(text, EN, asked=False)


@pytest.mark.parametrize(
    "text",
    ["No.", "Oh no", "Okay, stop.", "Yeah, but how much?", "Huh?", "Not yet.", "8", "Tuesday.",
     "And milk.", "[coughs] Wait.", "yeah " * 7],
)  # fmt: skip
def test_any_other_word_takes_it(text):
    assert not is_backchannel(text, EN, asked=False)


@pytest.mark.parametrize(("talk", "yes", "hum"), [(EN, "Yes.", "Hmm."), (ES, "Sí.", "Ajá.")])
def test_a_yes_is_a_turn_only_after_a_question(talk, yes, hum):
    assert is_backchannel(yes, talk, asked=False)
    assert not is_backchannel(yes, talk, asked=True)
    assert is_backchannel(hum, talk, asked=True)


def test_a_language_without_a_table_has_hums_and_no_second_opinion():
    assert is_backchannel("Mhm, ok.", NEUTRAL, asked=False)
    assert not is_backchannel("Ei.", NEUTRAL, asked=False)
    assert not is_doubtful(Reading("Ei.", -5), 0.3, NEUTRAL, "")


@pytest.mark.parametrize("talk", [EN, ES])
def test_a_table_agrees_with_itself(talk):
    assert talk.answers <= talk.backchannels
    assert not [phrase for phrase in talk.backchannels if interrupts(phrase, talk)]
    assert not [phrase for phrase in talk.interrupting if is_backchannel(phrase, talk, False)]
    for phrase in talk.primer.replace("?", ".").split("."):
        assert is_backchannel(phrase, talk, False) != interrupts(phrase, talk), phrase


@pytest.mark.parametrize(
    ("text", "score", "voiced", "doubtful"),
    [
        ("F.", -4, 0.4, True),
        ("Oh.", -2, 0.4, True),
        ("Red.", -0.9, 0.4, False),
        ("8", -3, 0.4, False),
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
        (("Large.", -2), {"Right.": -3}, 0.4, None),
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
    ("code", "text", "expected"),
    [
        ("en", "I'd like a latte.", "complete"),
        ("en", "What is it made of?", "complete"),
        ("en", "It costs $120.", "complete"),
        ("en", "Call 555-123-4567.", "complete"),
        ("en", "I'd like a latte", "unsure"),
        ("en", "A latte with.", "unfinished"),
        ("en", "Can I get a latte with?", "unfinished"),
        ("en", "to...", "unsure"),
        ("en", "Yes it is.", "complete"),
        ("en", "I was born in 1985.", "complete"),
        ("en", "Room 204.", "complete"),
        ("en", "My number is 415.", "unfinished"),
        ("en", "Can I get a?", "unfinished"),
        ("en", "My number is five five five.", "unfinished"),
        ("en", "Well, I think...", "unfinished"),
        ("es", "Un café con.", "unfinished"),
        ("es", "¿Cuánto es?", "complete"),
        ("ja", "コーヒーをください。", "complete"),
        ("de", "Einen Kaffee, bitte.", "complete"),
    ],
)
def test_endings(code, text, expected):
    assert ending(text, language(code)) == expected


def test_a_joining_word_in_any_likely_reading_is_waited_for():
    assert ending("A tea wood.", language("en"), ["A tea would.", "A tea with"]) == "unfinished"
    assert ending("A tea.", language("en"), ["A tee.", "A tea"]) == "complete"
