"""What offhook knows about one language. The defaults suit a language it knows nothing about."""

from dataclasses import dataclass


def phrases(text: str) -> frozenset[str]:
    """A set from a comma-separated list."""
    return frozenset(" ".join(phrase.split()) for phrase in text.split(",") if phrase.strip())


def words(text: str) -> frozenset[str]:
    """A set from a space-separated list."""
    return frozenset(text.split())


# Abbreviations that are no word in any widely used language, so that all tables can share them.
TITLES = words("mr mrs ms dr prof st sr sra srta dra lic ing mme mlle dott avv hr dhr mevr проф ул")
CONNECTIVES = words("e.g i.e vs cf z.b d.h bzw vgl ggf inkl p.ej т.е напр")
ABBREVIATIONS = words("etc usw ecc enz nr tel ca pág núm руб тыс млн стр др")


@dataclass(frozen=True)
class Language:
    """Words are in lower case, and abbreviations lack their last full stop."""

    code: str

    # Abbreviations, by what may follow them within a sentence.
    titles: frozenset[str] = TITLES  # a name
    connectives: frozenset[str] = CONNECTIVES  # anything: they never end a sentence
    name_parts: frozenset[str] = words("inc ltd co jr")  # more of a name
    abbreviations: frozenset[str] = ABBREVIATIONS  # a number or a word in lower case
    numbered: frozenset[str] = words("no fig art vol")  # a number, or else they are plain words

    # Words that tell where a sentence or phrase begins.
    openers: frozenset[str] = frozenset()  # begin sentences, and seldom names
    question_words: frozenset[str] = frozenset()
    joiners: frozenset[str] = frozenset()  # conjunctions and prepositions
    articles: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()  # "plan" makes the B of "plan B." no initial
    speech_verbs: frozenset[str] = frozenset()  # as in: "Why?" Ann asked.
    elisions: frozenset[str] = frozenset()  # their apostrophe opens no quotation
    calendar: frozenset[str] = frozenset()  # months and days
    after_ordinals: frozenset[str] = words(  # German capitalises them: "am 3. Mai"
        "januar februar märz mai juni juli oktober dezember jahrhundert geburtstag klasse platz"
    )
