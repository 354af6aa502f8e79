"""What typed dialogues lack: dictation, introductions and one-word answers. A model wrote these.

A turn is a list of pieces, and the caller may pause between any two. In a template, `|` parts
them, `{a/b}` is a choice, and `$name` is a value that may bring pauses of its own.
"""

import random
import re
import string

OPENINGS = (
    "Hello! How can I help?", "How can I help you today?", "What can I do for you?",
    "Thanks for calling. How may I assist you?", "What are you calling about?", "Hello.", "",
)  # fmt: skip

# The probabilities to give a turn that is cut short, and a whole one. Cutting into dictation does
# more harm than waiting, so a value of no fixed length counts as unlikely to be over.
_PHRASE, _KNOWN_LENGTH, _ANY_LENGTH, _UNASKED = (0.0, 1.0), (0.02, 0.97), (0.04, 0.04), (0.04, 0.97)
_NAMES = "Ann Omar Priya Carlos Mei Tom Sofia David Grace Ivan Nadia Paul".split()  # noqa: SIM905
_SURNAMES = "Novak Reyes Okafor Lindqvist Chen Baker Haddad Moreau Evans Kaur Wolfe Ito".split()  # noqa: SIM905
_MONTHS = "January February March April May June July August September October November December"
_DIGITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
_MISHEARD = ["for", "to", "Bye", "Heaven", "Sex", "Night", "Tree", "Ate", "Oh", "So", "You", "And"]

_ASK = "{What is/What's/Can I have/Could you give me/Please tell me/May I have/And} {your/the} "
_LEAD = "{////////It's |/Sure, |/Yes, |it's |/Okay, |/Um, |/It is |/Let me see, |}"
_HELLO = "{Hi,/Hello,/Hi $Name,/Yes, hi,/Good morning,}"
_PARTICLES = "{turn it back on/check in/log in/sign up/check out/come in/switch it on/pick it up}"
_WISH = (
    "{I'd like/I want/I need/Can I get/Can I have/Could I have/May I have/Give me/Make me} |"
    "{a |latte/a |large coffee/an |iced tea/a |small pizza/two tickets"
    "/a |refund/a |sandwich/the |bill}"
    "{// with |milk/ with |some |sugar/ and |a |muffin/ without |onions/ with |a lot of |ice"
    "/ with |a bit of |cream/ or |a |soda/ plus |a |bagel/ and also |a |cookie/ for |tomorrow}"
)
_TASK = (
    "{I lost my card/I'd like to book a visit/I need to reset my password/my order hasn't come"
    "/I was wondering |when you close/I want to pay a bill/I'm calling about |my account"
    "/I'd like to check my balance/I need |to move some money/I have a question about |my plan}"
)
_SHORT = (
    "{Option $letter/Plan $letter/Disney Plus/$Name Plus/Premium/The first one/Both/Neither/Large"
    "/Transfer $amount/Send $amount/Pay $amount/Room $amount/Savings/Checking/Billing/Yes it is"
    "/Count me in/Dine in/Check in/That's it/That's all/I think so/Me too/Thanks/Bye/You too/Stop"
    "/Wait/Hello/Sorry/Pardon/What/Tuesday/Him"
    "/Her/I see/Got it/Yup/Great/Sounds good/And then/AM/$letter/$Name/$digit/Book it"
    "/Do it/Cancel it/Thank you/Tell me/$name please/Never mind/Go on/Of course/It is}"
)
_YES_NO = (
    "{Yes/Yes/No/No/Yeah/Yep/Yup/Nope/Correct/Right/That's right/Sure/Okay"
    "/Mm-hmm/Uh-uh/Uh-huh/No thanks}"
)

_ASKED_FOR = (  # how often, what the agent wants, the answer, and the probabilities
    (6, "{phone/mobile/callback} number", "$phone", _KNOWN_LENGTH),
    (4, "card number", "$card", _KNOWN_LENGTH),
    (2, "{zip/postal} code", "$5", _KNOWN_LENGTH),
    (2, "social security number", "$9", _KNOWN_LENGTH),
    (2, "{PIN/passcode}", "$4", _KNOWN_LENGTH),
    (1, "{security code/CVV}", "$3", _KNOWN_LENGTH),
    (2, "{/verification }code", "$6", _KNOWN_LENGTH),
    (3, "$length-digit {code/PIN/account number}", "$stated", _KNOWN_LENGTH),
    (4, "{account number/order number/member ID}", "$any", _ANY_LENGTH),
    (3, "surname, spelled", "{//$Name. |}$spelling", _ANY_LENGTH),
    (4, "date of birth", "$birth", _KNOWN_LENGTH),
    (1, "address", "$amount |$Name |$street{/, |$Name/, |$Name, |$Name}", _ANY_LENGTH),
    (2, "address", "$amount |$Name |$street, |$Name, |$5", _UNASKED),
    (3, "email", "{$name/$name |dot |$name} |at |$name{.com/.org/ |dot |com}", _KNOWN_LENGTH),
    (3, "{name/full name/last name}", "{/My name is |}{$Name/$Name $Name}", _PHRASE),
)
_TURNS = (
    *((often, f"{_ASK}{what}?", _LEAD + answer, odds) for often, what, answer, odds in _ASKED_FOR),
    (1, _ASK + "{card number/PIN/email/address}?", "{No/Why/Sorry/Pardon/No thanks}", _PHRASE),
    (1, "With or without? On or off?", "{With/Without/On/Off}", _PHRASE),
    (1, "I have $6. Is that right?", "No, it's {$3/$6}", _ANY_LENGTH),
    (1, "$opening", "{One more thing/I have a question/Here's the thing}. |" + _TASK, _UNASKED),
    (3, "$opening", "{Can you/I'd like to/How do I/I can't} " + _PARTICLES, _PHRASE),
    (2, "$opening", "{$phone/$card/$6/$6/$6/$6}", _UNASKED),
    (3, "{$opening/Which one?}", "{$whole/It's $whole/$6/In $year/Room $amount}", (0.5, 0.97)),
    (3, "{How many/Which number}?", "{$digit/$digit/Just $digit/$digit please}", _PHRASE),
    (2, "How much?", "{/About |/Make it |}{$amount/$amount dollars/$$amount}", _PHRASE),
    (2, "What time?", "{/Uh, |/At |}{$hour a.m./$hour p.m./$hour:30/noon/$hour}", _PHRASE),
    (2, "{What day/When}?", "{/Uh, |/On |/Next |}{Monday/Friday/$month $nth/the $nth}", _PHRASE),
    (2, "$opening", _HELLO + " {my name is $Name $Name/this is $Name}", _ANY_LENGTH),
    (1, "$opening", "{Hi/Hello/Hey/Good morning/Hi there/Hello there}", (0.3, 0.3)),
    (1, "$opening", "{Hello/Hi}?", _PHRASE),
    (1, "$opening", _HELLO + " my name is |$Name $Name and |{/um |}" + _TASK, _PHRASE),
    (2, "$opening", "{/Um, |/So, |}" + _TASK, _PHRASE),
    (6, "{$opening/What would you like?}", _WISH, _PHRASE),
    (8, "{$opening/Which would you like?/Which one is it?/It is done./}", _SHORT, _PHRASE),
    (16, "{Is that right?/Shall I book it?/Anything else?/Which one?/}", _YES_NO, _PHRASE),
    (1, "{$opening/Which one?}", "{Um/Uh/Hmm/Well/Let me think/Let me see}, |" + _SHORT, _PHRASE),
    (1, "$opening", "What {is it made of/does it come with/is that for/is this about}?", _PHRASE),
)


def one(rng: random.Random) -> tuple[str, list[str], float, float]:
    """A prompt, the pieces of its answer, and the probabilities for a part and for the whole."""
    _, prompt, answer, odds = rng.choices(_TURNS, [turn[0] for turn in _TURNS])[0]
    length = rng.choice([3, 4, 4, 5, 6, 6, 7, 8, 9, 10, 12, 16])

    def fill(template: str) -> str:
        template = re.sub(r"\{([^{}]*)\}", lambda found: rng.choice(found[1].split("/")), template)
        return re.sub(r"\$(\w+)", lambda found: _value(found[1], length, rng), template)

    text = fill(answer)
    return fill(prompt), (text[0].upper() + text[1:]).split("|"), *odds


def _value(name: str, length: int, rng: random.Random) -> str:
    def digits(count: int) -> str:
        return "".join(rng.choices(string.digits, k=count))

    year, nth = (
        str(rng.randrange(1940, 2020)),
        rng.choice(["1st", "2nd", "3rd", "9th", "15th", "28"]),
    )
    month = rng.choice(_MONTHS.split())
    match name:
        case "phone":
            number = str(rng.randrange(2, 10)) + digits(9)
            return _dictated(rng.choices(["", "1", "0"], (8, 1, 1))[0] + number, rng)
        case "card":
            return _dictated(
                rng.choice(["4" + digits(15), "5" + digits(15), "3" + digits(14)]), rng
            )
        case "any" | "stated":
            return _dictated(digits(length if name == "stated" else rng.randrange(6, 15)), rng)
        case "spelling":
            return _spelled(rng.choice(_SURNAMES).upper(), rng)
        case "birth":
            year = rng.choice([year, year, year, f"{year[:2]} |{year[2:]}"])
            numeric = f"{rng.randrange(1, 13)}, |{rng.randrange(1, 29)}, |{year}"
            return rng.choice(
                [f"{month} |{nth}, |{year}", f"the |{nth} |of |{month} |{year}", numeric]
            )
        case _ if name.isdecimal():
            return _dictated(digits(int(name)), rng)
    person, digit = rng.choice(_NAMES + _SURNAMES), rng.randrange(10)
    return {
        "Name": person,
        "name": person.lower(),
        "opening": rng.choice(OPENINGS),
        "length": str(length),
        "letter": rng.choice("AAABCDI"),
        "digit": rng.choice([str(digit), _DIGITS[digit]]),
        "amount": str(rng.choice([rng.randrange(10, 999), 100 * rng.randrange(1, 30)])),
        "whole": digits(rng.choice([1, 2, 4, 5, 6, 6, 10])),
        "street": rng.choice(["Street", "Road", "Avenue", "Drive"]),
        "hour": str(rng.randrange(1, 13)),
        "year": year,
        "month": month,
        "nth": nth,
    }[name]


def _dictated(number: str, rng: random.Random) -> str:
    """In groups, and in one of the ways that a recogniser writes them."""
    usual = {9: [3, 2, 4], 10: [3, 3, 4], 15: [4, 6, 5], 16: [4] * 4}.get(len(number), [3] * 6)
    sizes = iter(rng.choice([usual, usual, [1] * 16, [2] * 8, [4] * 4, [3] * 6, [16]]))
    within, between = rng.choice(
        [("", " "), ("", "-"), ("", ""), (" ", " "), (", ", ", "), ("-", ". ")]
    )
    in_words, groups = within in (" ", ", ") and rng.random() < 0.5, []
    while number:
        size = next(sizes, 16)
        group, number = number[:size], number[size:]
        said = within.join(_DIGITS[int(digit)] if in_words else digit for digit in group)
        misheard = size == 1 and number and not groups and rng.random() < 0.2
        groups.append(f"{rng.choice(_MISHEARD)} |{said}" if misheard else said)
    return f"{between}|".join(groups)


def _spelled(name: str, rng: random.Random) -> str:
    if rng.random() < 0.2:
        word = rng.choice(["as in", "for", "like"])
        return ", |".join(f"{c} {word} |{rng.choice(_NAMES + _SURNAMES).lower()}" for c in name)
    return f"{rng.choice([' ', '-', ', ', '. ', ''])}|".join(name)
