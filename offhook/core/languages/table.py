"""What offhook knows about one language. The defaults suit a language it knows nothing about."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


def phrases(text: str) -> frozenset[str]:
    """A set from a comma-separated list."""
    return frozenset(" ".join(phrase.split()) for phrase in text.split(",") if phrase.strip())


def words(text: str) -> frozenset[str]:
    """A set from a space-separated list."""
    return frozenset(text.split())


def in_order(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def pairs(text: str) -> dict[str, str]:
    """A table from entries such as "e.g.: for example; vs: versus"."""
    entries = (" ".join(entry.split()).partition(": ") for entry in text.split(";"))
    return {key: value for key, _, value in entries}


def nouns(text: str) -> dict[str, tuple[str, str]]:
    """Each sign's singular and plural, from "lb lbs=pound/s, ft=foot/feet". "_" is a space."""
    table: dict[str, tuple[str, str]] = {}
    for entry in text.split(","):
        signs, _, forms = entry.partition("=")
        one, _, many = " ".join(forms.split()).partition("/")
        plural = one + many if many in ("", "s", "es") else many
        table |= {sign.replace("_", " "): (one, plural) for sign in signs.split()}
    return table


@dataclass(frozen=True)
class Cues:
    """Words, in lower case, that tell how a number or numeral near them is read."""

    links: frozenset[str]
    """May stand between a cue and its number, as "is" does in "the code is 4821"."""
    codes: frozenset[str]
    """What follows is read character by character."""
    coded: frozenset[str]
    """Things that have a code, but can be counted too: "order 4821", "order 250 cups"."""
    offers: frozenset[str]
    """Their codes are made of words, as SAVE20 is."""
    labels: frozenset[str]
    """Rooms, seats and the like: 12L is not twelve litres."""
    amounts: frozenset[str]
    """What follows is a quantity, however long."""
    dates: frozenset[str]
    """Directly before 3/4, they make it a date."""
    towards: frozenset[str]
    """They do too, unless the sentence is about a portion."""
    events: frozenset[str]
    """Earlier in the sentence, they make 3/4 a date."""
    years: frozenset[str]
    cards: frozenset[str]
    """They make 08/27 a month and a year."""
    scores: frozenset[str]
    """They make 3/4 three out of four."""
    portions: frozenset[str]
    """Before or after 3/4, they keep it a fraction."""
    keys: frozenset[str]
    """They make * and # the keys of a phone."""
    series: frozenset[str]
    """Things that are numbered, at times in Roman numerals."""
    rulers: frozenset[str]
    """Names and titles after which a Roman numeral is an ordinal."""
    halved: frozenset[str]
    """After 1/2, they make it "half a"."""
    articles: frozenset[str] = frozenset()
    """They make a unit singular before a noun: "the five dollar fee"."""
    no_nouns: frozenset[str] = frozenset()
    """Often after an amount, and no noun."""
    after_codes: frozenset[str] = frozenset()
    """They make the number before them a code: "a 404 error"."""
    after_pronoun: frozenset[str] = frozenset()
    """After "I", they show that it is no numeral."""
    after_numeral: frozenset[str] = frozenset()
    """After "I", they show that it is one."""
    after_drip: frozenset[str] = frozenset()
    """After "IV", they show that it is no numeral."""


@dataclass(frozen=True)
class Places:
    """The abbreviations in addresses, without their full stops."""

    streets: Mapping[str, str]  # they follow the street's name
    before_names: Mapping[str, str]  # "St." is Saint there
    saints: frozenset[str]  # as in "Port St. Lucie"
    directions: Mapping[str, str]
    parts: Mapping[str, str]  # of a building
    states: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Reading:
    """How numbers and signs are read aloud. The digits themselves are spelt by num2words."""

    months: tuple[str, ...]
    weekdays: tuple[str, ...]
    day_first: bool  # in 3/4/2025
    decimal_comma: bool
    date: Callable[[int, str], str]  # from the day and the month's name
    dated: Callable[[str, str], str]  # joins that and the year
    clock: Callable[[int, int, str], str]  # from the hour, the minute and "a", "p" or ""
    count: Callable[[str, str], str]  # joins a spelt number and its noun
    fraction: Callable[[int, int], str]
    ordinal_suffixes: Mapping[str, Callable[[int], str]]
    year: Callable[[int], str]
    cardinal: Callable[[int], str]
    label: Callable[[int], str]  # the number of a room or a house
    regnal: Callable[[int, str], str]  # from the numeral and the name before it
    words: Mapping[str, str]  # the small words that join the parts of a number
    signs: Mapping[str, str]  # between two operands
    symbols: Mapping[str, str]  # by name, in an address or a code
    shorthand: Mapping[str, str]  # abbreviations that a voice would spell out
    initialisms: frozenset[str]  # abbreviations that a voice would take for words
    zones: Mapping[str, str]
    scales: Mapping[str, tuple[str, str]]
    currencies: Mapping[str, tuple[str, str]]
    cents: Mapping[str, tuple[str, str]]  # by the currency's name
    units: Mapping[str, tuple[str, str]]
    cues: Cues
    places: Places


@dataclass(frozen=True)
class Talk:
    """The phrases that decide whose turn it is, in lower case, and what offhook itself says."""

    backchannels: frozenset[str] = phrases("ok, okay")
    """Said to show that one is listening. Hums such as "mm-hm" count in every language."""
    answers: frozenset[str] = frozenset()
    """Backchannels that agree, and so are a turn once the agent has finished."""
    refusals: frozenset[str] = frozenset()
    noises: frozenset[str] = frozenset()
    """What recognisers write for a cough. It answers no question."""
    request: str = ""
    """A pattern for the words of a sentence that asks, though it has no question mark."""
    interrupting: frozenset[str] = frozenset()
    """Said to take the turn. Any other words take it too, but these are never second-guessed."""
    primer: str = ""
    """Short phrases of both kinds, as written, that prime Whisper; no last full stop."""
    answer_primers: Mapping[str, str] = field(default_factory=dict)
    """The same for each kind of answer that a recogniser may be told to expect."""
    unfinished: frozenset[str] = frozenset()
    """Endings after which more is coming, for a language that has no learned turn model."""
    weak: frozenset[str] = frozenset()
    """Endings that are unfinished, except at the end of a question."""
    whole: frozenset[str] = frozenset()
    """Endings that are complete although their last word is weak."""
    digits: frozenset[str] = frozenset()
    numbered: frozenset[str] = frozenset()
    """Words before a number that is no phone number."""
    greeting: str = ""
    idle_prompt: str = ""
    goodbye: str = ""
    apology: str = ""
    filler: str = ""


@dataclass(frozen=True)
class Language:
    """Words are in lower case, and abbreviations lack their last full stop."""

    # Abbreviations, by what may follow them within a sentence. Other tables add to the first three
    # defaults, which are no word in any widely used language.
    titles: frozenset[str] = words(  # a name
        "mr mrs ms dr prof st sr sra srta dra lic ing mme mlle dott avv hr dhr mevr проф ул"
    )
    connectives: frozenset[str] = words(  # anything: they never end a sentence
        "e.g i.e vs cf z.b d.h bzw vgl ggf inkl p.ej т.е напр"
    )
    abbreviations: frozenset[str] = words(  # a number or a word in lower case
        "etc usw ecc enz nr tel ca pág núm руб тыс млн стр др"
    )
    name_parts: frozenset[str] = words("inc ltd co jr")  # more of a name
    numbered: frozenset[str] = words("no fig art vol")  # a number, or else they are plain words

    # Words that tell where a sentence or phrase begins.
    openers: frozenset[str] = frozenset()  # begin sentences, and seldom names
    question_words: frozenset[str] = frozenset()
    joiners: frozenset[str] = frozenset()  # conjunctions and prepositions
    articles: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()  # "plan" makes the B of "plan B." no initial
    name_tails: frozenset[str] = frozenset()  # as in "Acme Inc. Chairman"
    speech_verbs: frozenset[str] = frozenset()  # as in: "Why?" Ann asked.
    elisions: frozenset[str] = frozenset()  # their apostrophe opens no quotation
    calendar: frozenset[str] = frozenset()  # months and days
    after_ordinals: frozenset[str] = words(  # German capitalises them: "am 3. Mai"
        "januar februar märz mai juni juli oktober dezember jahrhundert geburtstag klasse platz"
    )

    reading: Reading | None = None  # without one, numbers are left to the voice
    talk: Talk = Talk()
