"""Values as callers say them and as recognisers write them."""

import random
from datetime import date, time
from decimal import Decimal

import pytest

from offhook.agents.capture.choices import Choice, YesNo
from offhook.agents.capture.dates import Date, Time
from offhook.agents.capture.digits import Amount, Count, Digits, PhoneNumber
from offhook.agents.capture.letters import Email, Spelling

TODAY = date(2026, 3, 11)  # a Wednesday
DAY, BIRTH, BRITISH = Date(TODAY), Date(TODAY, "birth"), Date(TODAY, day_first=True)
SIZE = Choice({name: name for name in ("small", "large", "extra large")})
OPTION = Choice({name: name for name in "ABC"})

READINGS = {
    YesNo(): {
        True: "Yes.|Yeah, that's right.|Mm-hmm.|Uh-huh|Sure, why not?|No problem.|1"
        "|Correct.|It is.",
        False: "No.|Nope|Uh-uh.|Mm-mm.|That's not right.|Absolutely not.|2|I don't think so."
        "|Not really.|No, it isn't.|That's wrong.|No thanks, I'm fine.|I do not.",
        None: "Maybe.|I'm not sure.|Yes, but make it two.|Hmm.|Tuesday|No, that's right.|Is it?"
        "|Are you sure?|I would like to think.|It is too expensive.|I'm driving right now."
        "|Okay, let me ask my wife.|I'll do it later.|Only the first part is right.|I don't mind."
        "|I can't hear you.|No idea.|Thank you.",
    },
    SIZE: {
        "large": "Large.|A large one, please.|The second one.|2|Not small, large.|Larg"
        "|Small, no, large.",
        "extra large": "Extra-large.|The last one.",
        None: "Medium.|Small or large.|Not large.|I don't want a small.|7|0|Anything but large."
        "|What's the price of the large?|Same as last time.|Not the first.|Which one?|That one.",
    },
    OPTION: {"A": "Option A.|A.|A, please.", "B": "I'd like a B.|b"},
    Digits(4): {
        "4711": "4711|Four seven one one.|4, 7, double 1|It's forty-seven eleven.|Oh, 4711."
        "|47, um, 11.|The last four are 4711.|1234, no, sorry, 4711.|For 7 1 1|4.7.1.1",
        "0123": "Oh, one, two, three.",
        "0042": "Oh oh four two|double O 42|zero zero 4 to",
        None: "471|47111|1234 or 4711|Banana",
    },
    PhoneNumber(): {
        "4155550123": "(415) 555-0123|four one five, triple five, oh one two three",
        "18005551212": "One eight hundred five five five one two one two",
        "+442079460123": "Plus 44 20 7946 0123",
        None: "555 0123|415 555 012",
    },
    PhoneNumber("GB"): {"02079460123": "020 7946 0123"},
    Count(): {
        4: "Four.|4|For.|There are four of us.",
        120: "a hundred and twenty",
        None: "2.5|Many|No one.|Which one?",
    },
    Amount(): {
        Decimal("1250.50"): "$1,250.50|twelve hundred fifty dollars and fifty cents|1250*50",
        Decimal("12.50"): "Twelve fifty.|twelve point five|12 and a half|12 dollars 50",
        Decimal("0.99"): "99 cents|.99",
        Decimal(2500): "2.5k|two and a half thousand|Two thousand five hundred.|2,500, not 2,000",
        Decimal(1_500_000): "1.5 million|one point five million",
        Decimal(-20): "minus twenty",
        None: "A lot.|10 or 20|5, 6, 7",
    },
    Spelling(): {
        "Bell": "B E L L|B-E-L-L.|BELL|D as in boy, E, double L.|Bravo echo lima lima|bee e el el"
        "|It's Bell, that's B, E, L, L.|B for Bob, E, L, L.|Bell.|Capital B, e, l, l",
        "O'Neil": "O apostrophe N E I L",
        "Mike": "Mike, M-I-K-E.",
        "Wu": "double you, U",
        "Hum": "H U M",
        "Lee": "Alazin Lyon, E as in echo, E. Ezen echo.",
        "Mazin": "Mazin M A Z I N|Mazin spelled M A Z I N",
        "Jones": "Hi I am J O N E S|Jones and J-O-N-E-S",
        "Sims": "It's an S I M S|S I M S and I am sure|Sierra India Mike Sierra, thank you",
        "Gold": "Golf oscar lima delta. Gold.|Gold, golf oscar lima delta",
        "Kim": "It's K. I am|I am K, I, M.|K, I, and M.",
        "Ng": "and G.|November Gulf|and as a Nancy G as in George.",
        "Novak": "and OVAK.|It's an OVA-K.|N, O, then V, A, K",
        "Diaz": "Delta India Alfred Zulu|D is in dog, as in ice, A as an apple, Z's in zebra.",
        None: "What do you mean|123",
    },
    Email(): {
        "ann.lee@example.com": "ann.lee@example.com.|It's Ann dot Lee at example dot com."
        "|A-N-N dot L, double E at example.com|My email is ann.lee at example.com",
        "ann@example.com": "It's ann at example.com, thanks.|Send it to ann at example dot com",
        "j_doe42@example.co.uk": "J underscore doe forty two at example dot co dot UK",
        "hazen.lee@example.com": "hazen dot lee at example dot com",
        "tomandjk@example.com": "tom and j k at example dot com",
        "iamsam@example.com": "i am sam at example dot com",
        None: "ann at example|I have none",
    },
    DAY: {
        date(2026, 3, 21): "March 21st.|The twenty-first.|21 March|3/21|03212026|2026-03-21"
        "|Saturday the 21st|in ten days|March twenty first, twenty twenty six|March 21 at 3 pm",
        date(2026, 3, 13): "Friday.|The day after tomorrow.|Not Monday, Friday.|Friday at 10.",
        date(2026, 3, 19): "Next Thursday.",
        date(2026, 3, 3): "Last Tuesday.",
        date(2026, 3, 20): "Friday next week|A week from Friday.",
        date(2027, 1, 2): "January second",
        None: "February 30th|March|Monday the 21st|13/13/2026|Soon|May I think?",
    },
    BRITISH: {date(2026, 4, 3): "3/4|03042026|the third of April"},
    BIRTH: {
        date(1985, 5, 3): "May 3rd, 1985.|May third nineteen eighty-five|5-3-85|5, 3, 19, 85"
        "|the 3rd of May '85|05031985",
        date(2005, 5, 20): "May 20th, two thousand and five",
        None: "May 3rd|1985|Yesterday",
    },
    Time(): {
        time(
            15, 30
        ): "3:30 p.m.|Three thirty.|half past three|15:30|1530|3.30pm|330 in the afternoon",
        time(18, 30): "06:30 PM",
        time(15, 0): "I am free at 3.|Good morning, at 3 please.",
        time(9, 45): "quarter to ten|9:45 AM|0945",
        time(12, 0): "Noon.|12 pm|12 noon.",
        time(0, 0): "midnight",
        time(20, 5): "eight oh five in the evening|five past eight at night",
        time(10, 0): "10 o'clock|Ten a.m.",
        None: "25:00|Soon|3 or 4",
    },
}


@pytest.mark.parametrize(
    ("kind", "said", "value"),
    [
        (kind, said, value)
        for kind, cases in READINGS.items()
        for value, texts in cases.items()
        for said in texts.split("|")
    ],
)
def test_readings(kind, said, value):
    assert kind.read(said) == value


@pytest.mark.parametrize(
    ("kind", "old", "said", "new"),
    [
        (Digits(8), "11112222", "No, the last four are 1234.", "11111234"),
        (Digits(8), "11112222", "No, the first two digits are nine eight.", "98112222"),
        (Digits(8), "11112222", "It ends in 33.", "11112233"),
        (Digits(8), "11112222", "The third digit is a 7.", "11712222"),
        (Digits(8), "11112222", "The last one is 5.", "11112225"),
        (Digits(4), "1534", "No, it's 2, not 5.", "1234"),
        (Digits(4), "1534", "Not 15 but 50.", "5034"),
        (Digits(4), "1534", "No, it's 9876.", "9876"),
        (Digits(4), "1134", "2, not 1.", None),
        (Digits(8), "11112222", "The last four are 123.", None),
        (Digits(4), "1234", "No.", None),
        (PhoneNumber(), "4155550123", "The area code is 650.", "6505550123"),
        (Spelling(), "Dell", "No, B as in boy, not D.", "Bell"),
        (Spelling(), "Smyth", "The third letter is an I.", "Smith"),
        (Spelling(), "Smyth", "No, S M I T H.", "Smith"),
        (Spelling(), "Smyth", "No, the Y should be an I.", "Smith"),
        (Spelling(), "Smith", "Yes.", None),
        (Spelling(), "Smith", "Yes, the M is correct, I think.", None),
        (Digits(7), "4150299", "No, the 415 is right, the rest is 0123.", "4150123"),
        (Email(), "ann@example.com", "No, at example dot org.", "ann@example.org"),
        (BIRTH, date(1985, 5, 3), "No, 1986.", date(1986, 5, 3)),
        (DAY, date(2026, 3, 21), "No, the 22nd, not the 21st.", date(2026, 3, 22)),
        (DAY, date(2026, 3, 21), "No, April.", date(2026, 4, 21)),
        (Time(), time(7, 30), "No, PM.", time(19, 30)),
        (Time(), time(19, 30), "No, 7:45", time(19, 45)),
        (Time(), time(19, 30), "Yes, 7:30.", time(19, 30)),
        (Spelling(), "Smith", "No, with a Y.", None),
        (Spelling(), "Mat", "No, double T.", None),
        (Amount(), Decimal(15), "No, fifty.", Decimal(50)),
    ],
)
def test_corrections(kind, old, said, new):
    assert kind.corrected(old, said) == new


@pytest.mark.parametrize(
    ("kind", "plain", "doubtful"),
    [
        (
            SIZE,
            "Large.|I'd like the large one, please.|The second one.|2",
            "Larg|My son had large.",
        ),
        (Count(), "Four.|There are four of us.|12", "Oh.|Two dozen.|Me and two kids.|3 billion"),
        (Time(), "3 pm|Noon.|15:30", "Three.|I am free at 3."),
    ],
)
def test_a_value_that_is_not_plain_is_always_read_back(kind, plain, doubtful):
    assert not [said for said in plain.split("|") if kind.guessed(said)]
    assert all(map(kind.guessed, doubtful.split("|")))


def test_no_jumble_of_words_makes_a_reader_raise():
    rng, words = (
        random.Random(0),
        [w for c in READINGS.values() for t in c.values() for w in t.split()],
    )
    words += ["99999999999999999999", "0", "00", ".", "-", "²", "٣", "not", "last", "is", "0th"]
    for _ in range(400):
        said = " ".join(rng.choices(words, k=rng.randrange(7))).replace("|", " ")
        for kind, cases in READINGS.items():
            kind.judge(said), kind.guessed(said)
            for value in (kind.read(said), kind.corrected(next(iter(cases)), said)):
                assert value is None or kind.spoken(value)


@pytest.mark.parametrize("said", ["Yes, that is right.", "No.", "Yeah."])
def test_a_yes_or_a_no_is_not_a_name(said):
    from offhook.agents.capture.letters import Spelling

    assert Spelling().read(said) is None and Spelling().read("Yes, it is Wright.") == "Wright"
