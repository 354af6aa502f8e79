"""The words of a language that steer turn-taking, and what offhook itself says in it."""

from dataclasses import dataclass

from offhook.core.languages.table import phrases


@dataclass(frozen=True)
class Talk:
    """Phrases are in lower case, without punctuation."""

    backchannels: frozenset[str] = phrases("ok, okay")
    """Said to show that one is listening. Hums such as "mm-hm" count in every language."""
    answers: frozenset[str] = frozenset()
    """Backchannels that are an answer when a question has just been asked."""
    unfinished: frozenset[str] = frozenset()
    """Endings after which more is coming."""
    weak: frozenset[str] = frozenset()
    """Endings that are unfinished, except at the end of a question."""
    digits: frozenset[str] = frozenset()
    idle_prompt: str = ""
    goodbye: str = ""
    apology: str = ""
    filler: str = ""


ENGLISH = Talk(
    backchannels=phrases(
        """yeah, yes, yep, yup, yea, ya, yah, ok, okay, k, right, all right, alright, sure, i see,
        got it, gotcha, good, great, nice, cool, wow, true, exactly, of course, fine, perfect,
        interesting, makes sense, that makes sense, sounds good, go on, i know, that's right,
        absolutely, totally, indeed, understood, oh"""
    ),
    answers=phrases(
        """yeah, yes, yep, yup, yea, ya, yah, ok, okay, right, all right, alright, sure, of course,
        fine, perfect, sounds good, that's right, absolutely, exactly, good, great, true"""
    ),
    unfinished=phrases(
        """and, or, but, because, a, an, the, my, your, our, their, if, than, plus, i, i'm, i'd,
        i'll, i've, i want, i need, i'd like, i would like, can i get, can i have, could i get,
        could i have, may i have, give me, get me, make me, it's, let me see, let me think,
        a lot of, lots of, a bit of, a little bit of, and some, with some, and then, and also"""
    ),
    weak=phrases("with, without, to, of, for, from, at, in, about, into, by, as, is, are, was"),
    digits=phrases("zero, oh, one, two, three, four, five, six, seven, eight, nine"),
    idle_prompt="Are you still there?",
    goodbye="I can't hear you, so I'll hang up now. Goodbye.",
    apology="Sorry, something went wrong. Could you say that again?",
    filler="One moment.",
)
SPANISH = Talk(
    backchannels=phrases(
        """sí, si, ajá, aja, ujú, uju, ya, vale, claro, claro que sí, bueno, bien, muy bien, ok,
        okay, okey, entiendo, ya veo, de acuerdo, exacto, cierto, perfecto, genial, vaya, dale,
        por supuesto, así es, eso es, correcto, entendido"""
    ),
    answers=phrases(
        """sí, si, vale, claro, claro que sí, bueno, bien, muy bien, ok, okay, okey, de acuerdo,
        exacto, perfecto, dale, por supuesto, así es, eso es, correcto"""
    ),
    unfinished=phrases(
        """y, e, o, u, pero, porque, que, el, la, los, las, un, una, unos, unas, mi, mis, tu, su,
        con, sin, de, del, a, al, en, para, por, desde, hasta, entre, este, pues, o sea, quiero,
        quisiera, necesito, me gustaría, a ver, es que"""
    ),
    weak=phrases("es, son, era, como, cuando"),
    digits=phrases("cero, uno, dos, tres, cuatro, cinco, seis, siete, ocho, nueve"),
    idle_prompt="¿Sigue ahí?",
    goodbye="No le oigo, así que voy a colgar. Adiós.",
    apology="Perdón, algo ha fallado. ¿Puede repetirlo?",
    filler="Un momento.",
)


def talk(code: str) -> Talk:
    return {"en": ENGLISH, "es": SPANISH}.get(code[:2].lower(), Talk())
