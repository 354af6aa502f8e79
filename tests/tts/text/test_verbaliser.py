import pytest

from tests.support.spoken import say

MARKUP = {
    "<think>Be brief.</think>Sure.": "Sure.",
    "Yes.<think>never closed": "Yes.",
    "# Menu\n\n## Soup\n- **Leek** ✅": "Menu Soup Leek",
    "See [the menu](https://x.org/a_(b)).\n```py\nprint(1)\n```\nDone.": "See the menu. Done.",
    "Look ![a cat](cat.png) here[^1].": "Look here.",
    "Run `make_all` with _care_, ~~not~~ ***haste***.": "Run make_all with care, not haste.",
    "| Tea | Size |\n|---|:-:|\n| Green | big |": "Tea, Size Green, big",
    "> Quoted\n\n---\n* [x] Done": "Quoted Done",
    '<p class="a">Fish &amp; chips<br/>now</p><!-- no --><script>x()</script>': "Fish & chips now",
    "Nice 👍🏽! We 👨‍👩‍👧 agree 🇪🇸.": "Nice! We agree.",
    "Open https://www.example.com/a_b?x=1.": (
        "Open example dot com slash A underscore b question mark x equals one."
    ),
    f"Open https://example.com/{'a1' * 30}.": "Open example dot com.",
    "Mail jo.ann@example.org now": "Mail jo dot ann at example dot org now",
    "🎉 --- **": "",
    "It \x1b[1;32mpassed\x1b[0m for \x1b[38;5;9m$5\x1b(B\x1b[m.": "It passed for five dollars.",
    "\x1b[2K\x1b[?25l- See \x1b[4mhttps://example.com\x1b[0m": "See example dot com",
    "Go \x1b]8;;http://a.com\x1b\\here\x1b]8;;\x07 now\x1b": "Go here now",
    "It is \u202a$\u20605\u202c.": "It is five dollars.",
}
ENGLISH = {
    "$2,500,000": "two million five hundred thousand dollars",
    "$1.01 or £0.50": "one dollar and one cent or fifty pence",
    "$1.5M or 20 EUR": "one point five million dollars or twenty euros",
    "$5-$10/month": "five to ten dollars per month",
    "due 12/25": "due December twenty-fifth",
    "on 1/2 of it": "on one half of it",
    "about ~5 min": "about five minutes",
    "a $5 fee": "a five dollar fee",
    "Jan. 3, 2025": "January third, twenty twenty-five",
    "2024-03-15": "March fifteenth, twenty twenty-four",
    "3/4/2005": "March fourth, two thousand five",
    "Come at 7:05 p.m.": "Come at seven oh five PM.",
    "9am-5pm or 12:00": "nine AM to five PM or twelve o'clock",
    "(555) 010-4477": "five five five, zero one zero, four four seven seven",
    "Your code is 4821.": "Your code is four eight two one.",
    "the 21st at 3.5%": "the twenty-first at three point five percent",
    "5-10 people": "five to ten people",
    "1 1/2 cups and ¾ tsp": "one and a half cups and three quarters teaspoon",
    "4/5 stars": "4 out of 5 stars",
    "in 1999 or the 1980s": "in nineteen ninety-nine or the nineteen eighties",
    "v2.10.1": "version two point ten point one",
    "-5°C at 1 km/h": "minus five degrees Celsius at one kilometer per hour",
    "6 ft. tall": "six feet tall",
    "3 * 4 = 12 and 2*3": "3 times 4 equals 12 and 2 times 3",
    "a < b and c > d": "a is less than b and c is greater than d",
    "51 \u00b5m, 3 \u03bcs, 1 m³": "fifty-one micrometers, three microseconds, one cubic meter",
    "4 mA at 10 kΩ": "four milliamps at ten kilohms",
    "9.8 m/s²": "nine point eight meters per second squared",
    "555\u20110132": "five five five, zero one three two",
    "2026\u201103\u201104": "March fourth, twenty twenty-six",
    "a follow\u2011up in 3\u20115 days": "a follow-up in three to five days",
    "10\u202f000 km, 25 000 people": "ten thousand kilometers, twenty-five thousand people",
    "Take 30 500 mg tablets": "Take 30 five hundred milligram tablets",
    "The flight leaves 3/4, returning 3/8": (
        "The flight leaves March fourth, returning March eighth"
    ),
    "a World War II-era X-ray": "a World War two-era X-ray",
    "£950 p/m or $9 per hr": "nine hundred fifty pounds per month or nine dollars per hour",
    "That leaves 1/4": "That leaves one quarter",
    "Is 2/5 good for you?": "Is February fifth good for you?",
    "No. 5 takes ~2 h": "number 5 takes about two hours",
}
SPANISH = {
    "21 € o $1": "veintiún euros o un dólar",
    "1.234,50 €": "mil doscientos treinta y cuatro euros con cincuenta céntimos",
    "$2,000,000": "dos millones de dólares",
    "£201": "doscientas una libras",
    "21.000": "veintiún mil",
    "el 3/4/2025": "el tres de abril de dos mil veinticinco",
    "a la 1:30 p. m.": "a la una y media de la tarde.",
    "el 3,5 % en 1 h": "el tres coma cinco por ciento en una hora",
    "la 3.ª del 1.er piso": "la tercera del primer piso",
    "612 345 678": "seis uno dos, tres cuatro cinco, seis siete ocho",
    "1 250,50 €": "mil doscientos cincuenta euros con cincuenta céntimos",
    "51 µm y 200 ppm": "cincuenta y un micrómetros y doscientas partes por millón",
    "la Sra. Gil": "la señora Gil",
}


@pytest.mark.parametrize(("written", "said"), (MARKUP | ENGLISH).items())
def test_english(written, said):
    assert say(written) == said


@pytest.mark.parametrize(("written", "said"), SPANISH.items())
def test_spanish(written, said):
    assert say(written, "es") == said


@pytest.mark.parametrize(
    "text",
    [
        "I have 3 cats, and 1500 people know it.",
        "Call me in 120 minutes.",
        "COVID-19, B2B, MP3, 5G, AT&T, C++ and C# in the 90s.",
        "The ratio is 16:9 - or so.",
        "Use snake_case in main.py, under Settings > Sound.",
        "Who? What! Well, how (and why) it's “fine”.",
        "It may 2 or 3 times fail on 45/67/8901.",
        "می‌خواهم",
    ],
)
def test_text_that_was_fine_is_unchanged(text):
    assert say(text) == text


def test_other_languages_leave_numbers_to_the_voice():
    assert say("Il coûte **5,50 €** 🎉", "fr") == "Il coûte 5,50 €"


def test_pronunciations_match_whole_words_in_any_case_and_come_first():
    own = {"SQL": "sequel", "new york": "noo york", "C++": "see plus plus", "5 km": "five kay"}
    said = say("sql, MySQL and C++ for 5 km in New York", pronunciations=own)
    assert said == "sequel, MySQL and see plus plus for five kay in noo york"
