"""Codes, addresses, numerals, dates and measures are said as a person says them."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offhook.core.languages import language
from offhook.core.languages.built_in import TALK
from offhook.tts.text.script import Script
from tests.support.spoken import say

ADDRESSES = {
    "NY 10118": "New York, one zero one one eight",
    "Denver, CO 80202-1234": "Denver, Colorado, eight zero two zero two, one two three four",
    "Portland, OR or Austin, TX?": "Portland, Oregon or Austin, Texas?",
    "SW1A 1AA": "S W one A, one A A",
    "Toronto, ON M5V 3L9": "Toronto, Ontario, M five V, three L nine",
    "Fitzroy VIC 3065": "Fitzroy Victoria, three zero six five",
    "Main St. is shut": "Main Street is shut",
    "See Dr. Kim on Elm Dr.": "See Dr. Kim on Elm Drive.",
    "The Dr. is at St. Mary's": "The Doctor is at Saint Mary's",
    "at 77 St. James Pl.": "at 77 Saint James Place.",
    "in Port St. Lucie": "in Port Saint Lucie",
    "450 Market St San Jose": "four fifty Market Street San Jose",
    "100 N. Oak Ave., Apt. 4B": "one hundred North Oak Avenue, Apartment four B",
    "151-20 Baisley Blvd": "one fifty-one, twenty Baisley Boulevard",
    "room 1204, seat 12L": "room twelve oh four, seat twelve L",
    "Seats 14A-14C": "Seats fourteen A to fourteen C",
}
NUMERALS = {
    "Henry VIII and Elizabeth I ruled": "Henry the eighth and Elizabeth the first ruled",
    "World War II, Chapter IV": "World War two, Chapter four",
    "Part I covers chapters II and III.": "Part one covers chapters two and three.",
    "Robert Hayes III saw Rocky IV.": "Robert Hayes the third saw Rocky four.",
    "Start IV fluids in the ER": "Start I V fluids in the E R",
}
CODES = {
    "AB12CD": "A B one two C D",
    "BA2490": "B A two four nine zero",
    "You're on UA 152.": "You're on U A, one five two.",
    "Flight 447 departs": "Flight four four seven departs",
    "fly from SEA to DEN": "fly from S E A to D E N",
    "Order #10025": "Order number one zero zero two five",
    "Order 4821 ships": "Order four eight two one ships",
    "your account is 12345678": "your account is one two three four, five six seven eight",
    "Your PIN is: 1200": "Your PIN is: one two zero zero",
    "The code for the gate is 481#.": "The code for the gate is four eight one pound.",
    "And your PIN? I have 6620.": "And your PIN? I have six six two zero.",
    "Part A-1234-56": "Part A, one two three four, five six",
    "The reference is MIKORA.": "The reference is M I K O R A.",
    "Use promo code SAVE20": "Use promo code save twenty",
    "card xxxx-xxxx-4821": "card ending in four eight two one",
    "sort code 20-45-77": "sort code two zero, four five, seven seven",
    "The password is Ab!9.": "The password is capital A, B, exclamation mark, nine.",
    "Dial *67, then press *.": "Dial star six seven, then press star.",
    "j.doe_2@example.com": "j dot doe underscore two at example dot com",
    "jo-ann+1@my-bank.co.uk": "jo dash ann plus one at my dash bank dot co dot U K",
    "example.com/track?no=7": "example dot com slash track question mark no equals seven",
    "10.0.0.1": "one zero dot zero dot zero dot one",
}
MEASURES = {
    "3.5k/mo": "three point five thousand per month",
    "$12/user/mo. plus tax": "twelve dollars per user per month plus tax",
    "$85k-$95k": "eighty-five thousand to ninety-five thousand dollars",
    "120/80": "one hundred twenty over eighty",
    "5'11\"": "five feet eleven inches",
    'the 65" TV': "the sixty-five inch TV",
    "22 x 14 x 9 in": "twenty-two by fourteen by nine inches",
    "2h 15m": "two hours and fifteen minutes",
    "250 mg/5 mL 2x daily": "two hundred fifty milligrams per five milliliters two times daily",
    "101.3F": "one hundred one point three degrees Fahrenheit",
    "ages 65+": "ages 65 plus",
}
DATES = {
    "on 1/5": "on January fifth",
    "Would 5/6 or 5/8 suit?": "Would May sixth or May eighth suit?",
    "Your visit is 3/4-3/8.": "Your visit is March fourth to March eighth.",
    "Pay 1/2 now; cut it to 1/4.": "Pay one half now; cut it to one quarter.",
    "1/5 of them gave 9/10": "one fifth of them gave 9 out of 10",
    "step 2/4": "step 2 of 4",
    "The card expires 11/28.": "The card expires November twenty twenty-eight.",
    "The offer expires 11/28.": "The offer expires November twenty-eighth.",
    "Oct 1 - Oct 31": "October first to October thirty-first",
    "Mon-Sat, 8.30am ET": "Monday to Saturday, eight thirty AM Eastern",
}
ENGLISH = ADDRESSES | NUMERALS | CODES | MEASURES | DATES
REGIONAL = [
    ("en-US", "on 3/4", "on March fourth"),
    ("en-CA", "on 3/4", "on March fourth"),
    ("en-GB", "on 3/4/2025", "on the third of April, twenty twenty-five"),
    ("en_AU", "on the 4 March", "on the fourth of March"),
    ("en-Latn-ie", "on 1/5", "on the first of May"),
    ("en-GB", "on 12/25", "on the twenty-fifth of December"),
    ("en-GB", "2025-03-04", "the fourth of March, twenty twenty-five"),
    ("en-GB", "£105 at 9.30, press #", "one hundred and five pounds at nine thirty, press hash"),
    ("en-IN", "Rs. 1,50,000", "one lakh fifty thousand rupees"),
    ("es", "el 1/5", "el primero de mayo"),
    ("es-PR", "el 1/5", "el cinco de enero"),
    ("es-MX", "$1,250", "mil doscientos cincuenta pesos"),
    ("es-AR", "$1.250", "mil doscientos cincuenta pesos"),
    ("es", "Isabel II y Alfonso XIII, siglo XX", "Isabel segunda y Alfonso trece, siglo veinte"),
    ("es", "Su pedido es 4821", "Su pedido es cuatro ocho dos uno"),
    ("es", "el vuelo IY317", "el vuelo I i griega tres uno siete"),
    ("es", "ana_2@correo.es", "ana guion bajo dos arroba correo punto es"),
    (
        "es",
        "1/2 pastilla si pasa de 130/85",
        "media pastilla si pasa de ciento treinta sobre ochenta y cinco",
    ),
]
PROSE = [
    "Is that the type I should order, or is there a class I can take?",
    "I told Mary I was late. Thanks, Mark. I can do that.",
    "Which level I choose depends on you.",
    "We have size XL, vitamin C, Part D, an X-ray and Malcolm X.",
    "OK, so is it IN stock OR not? Yes, OK.",
    "Jane Smith, MD, will call Jan.",
    "Order 250 cups; your order of 144 roses ships in 45 minutes.",
    "Your account balance is 12500, and the number of guests is 120.",
    "The population is about 84523. There were 10452 visitors.",
    "The offer ends in 365 days.",
    "Say \"option 2\" or 'plan 3' for the 2-in-1, 30-day, 4K deal.",
    "The answer is no. 5 people sat in the Sun for 1 in 5 days.",
]


@pytest.mark.parametrize(("written", "said"), ENGLISH.items())
def test_english(written, said):
    assert say(written) == said


@pytest.mark.parametrize(("tag", "written", "said"), REGIONAL)
def test_by_language_and_region(tag, written, said):
    assert say(written, tag) == said


@pytest.mark.parametrize("text", PROSE)
def test_prose_is_unchanged(text):
    assert say(text) == text


@pytest.mark.parametrize("text", [*ENGLISH, *PROSE[:3]])
def test_a_long_line_is_cut_where_that_changes_no_reading(text):
    said = say(f"so {text}")
    for count in range(8, 22):
        assert say("so " * count + text) == "so " * (count - 1) + said


def test_a_stall_does_not_part_a_code_from_its_cue():
    script = Script(language("en"))
    first = script.feed("Your code is ") + script.stall()
    rest = script.feed("4821.") + script.flush()
    assert [line.spoken for line in first + rest] == ["Your code is", "four eight two one."]


def test_a_spelt_code_maps_back_to_its_end():
    text = "See https://example.com/a1 about AB12CD today"
    script = Script(language("en"))
    (line,) = script.feed(text) + script.flush()
    heard = {
        word[0]: text[: line.written_end(word.end())] for word in re.finditer(r"\w+", line.spoken)
    }
    assert heard["slash"] == "See https://example.com/a1"
    assert heard["B"] == heard["D"] == text.removesuffix(" today")


EXAMPLES = [re.findall(r"\d+|[^\W\d]+|.", text) for text in [*ENGLISH, *(r[1] for r in REGIONAL)]]
PIECES = sorted({piece for example in EXAMPLES for piece in example} | {"٣", "²", "9" * 30})


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.sampled_from(EXAMPLES), st.sampled_from(["en", "en-IN", "es-MX"]), st.data())
def test_near_misses_are_said_in_any_language_however_chunked(example, tag, data):
    at = data.draw(st.integers(0, len(example)))
    other = data.draw(st.lists(st.sampled_from(PIECES), max_size=3))
    assert say("".join(["so ", *example[:at], *other, *example[at + 1 :]]), tag).startswith("so")


@pytest.mark.parametrize("code", [*TALK, "en", "es", "pt-BR"])
def test_built_in_phrases_reach_the_voice_whole(code):
    talk = language(code).talk
    for phrase in (talk.greeting, talk.filler, talk.idle_prompt, talk.goodbye, talk.apology):
        assert phrase
        assert re.findall(r"\w", say(phrase, code)) == re.findall(r"\w", phrase)
