import pytest

from offhook.core.languages.questions import wanted
from offhook.core.turn_model import TurnSoFar
from offhook.core.turn_options import TurnOptions
from offhook.runtime.endpointing.built_in import end_probability


def wait(text, prompt="", language="en", alternatives=()):
    return TurnOptions().wait(end_probability(TurnSoFar(text, prompt, language, alternatives)))


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [
        ("", "I'd like a latte.|What is it made of?|It costs $120.|Call 555-123-4567.|Yes it is."),
        ("", "I was born in 1985.|Room 204.|Option A.|Disney Plus.|Transfer 500.|482913."),
        ("Anything else?", "Uh-uh.|Mm-hmm.|Yes.|No, that's all."),
        ("What is your card number?", "4111 1111 1111 1111."),
        (
            "What's a good phone number?",
            "415-555-0123.|four one five five five five oh one two three",
        ),
        ("Read me the six-digit code.", "48 29 13."),
        ("What is your date of birth?", "March 15, 1985."),
        ("With or without milk?", "Without."),
        ("Where were you born?", "Chicago."),
        ("What is your email?", "ann@example.de"),
        ("How many?", "Seven.|7"),
    ],
)
def test_a_finished_answer_is_not_kept_waiting(prompt, texts):
    assert {text: wait(text, prompt) for text in texts.split("|") if wait(text, prompt) > 0.6} == {}


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [
        ("", "A latte with.|Can I get a?|My number is 415.|My number is five five five.|Well, um"),
        ("How can I help?", "Hi, my name is Dana Weiss."),
        ("What is your card number?", "4111.|4111-1111.|4111 1111 1111.|4, 1, 1, 1, 2, 2"),
        ("What's a good phone number?", "415.|415-555.|415-555-0.|Sure."),
        ("Read me the six-digit code.", "482.|48 29"),
        ("What is your account number?", "123.|123456."),
        ("Spell your surname, please.", "S.|S-M.|SMI.|Em.|B as in boy."),
        ("What is your date of birth?", "March.|March 15th.|3, 15"),
        ("What is your email?", "Ann dot Lee.|Ann at example."),
    ],
)
def test_an_unfinished_one_outlasts_a_pause_of_a_second_and_a_half(prompt, texts):
    assert {
        text: wait(text, prompt) for text in texts.split("|") if wait(text, prompt) < 1.55
    } == {}


def test_a_joining_word_in_any_likely_reading_is_waited_for():
    assert wait("A tea wood.", alternatives=["A tea would.", "A tea with..."]) > 1.2
    assert wait("A large tea.", alternatives=["A large tea", "A large tea. I"]) < 0.5


@pytest.mark.parametrize(
    ("language", "text", "seconds"),
    [
        ("es", "Un café con.", 2.4),
        ("es", "¿Cuánto es?", 0.5),
        ("ja", "コーヒーをください。", 0.5),
        ("de", "Einen Kaffee, bitte.", 0.5),
        ("de", "einen Kaffee", 0.75),
    ],
)
def test_other_languages_go_by_rules(language, text, seconds):
    assert wait(text, language=language) == pytest.approx(seconds, abs=0.01)


@pytest.mark.parametrize("text", ["", "...", "\ud800", "٣٤٥", "9" * 5000, "Hi " * 3000])
def test_any_text_has_a_probability(text):
    assert 0 < end_probability(TurnSoFar(text, text + "?")) < 1


@pytest.mark.parametrize(
    ("prompt", "kind", "length"),
    [
        ("Your number is 415 555 0123, is that right?", "yes_no", 0),
        ("Do you want it by email?", "yes_no", 0),
        ("Can I have your email?", "email", 0),
        ("I need your card number. Could you read it out?", "card", 0),
        ("What are the last four digits of your card number?", "card", 4),
        ("I have saved your address. What else would you like?", "other", 0),
        ("Your order is placed.", "none", 0),
    ],
)
def test_what_a_question_wants(prompt, kind, length):
    assert wanted(prompt) == (kind, length)
