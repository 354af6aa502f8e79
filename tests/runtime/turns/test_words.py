import pytest

from offhook.core.languages import language
from offhook.core.languages.backchannels import interrupts
from offhook.runtime.turns.words import is_backchannel
from offhook.stt.second_opinion import Reading, is_doubtful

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


@pytest.mark.parametrize(("talk", "yes", "hum"), [(EN, "Yes.", "Hmm."), (ES, "Sí.", "Eh...")])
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
