"""Spanish."""

from offhook.core.languages.es_reading import READING
from offhook.core.languages.table import Language, Talk, phrases, words

_QUESTION_WORDS = words("qué cómo cuándo dónde quién cuál cuánto")
_ANSWERS = phrases(
    """sí, si, vale, claro, claro que sí, bueno, bien, muy bien, ok, okay, okey, de acuerdo, exacto,
    perfecto, dale, por supuesto, así es, eso es, correcto"""
)

_TALK = Talk(
    backchannels=_ANSWERS
    | phrases("ajá, aja, ujú, uju, ya, entiendo, ya veo, cierto, genial, vaya, entendido"),
    answers=_ANSWERS,
    interrupting=phrases(
        """no, para, pare, espera, espere, alto, basta, un momento, un segundo, perdón, perdona,
        perdone, disculpa, disculpe, oye, oiga, qué, cómo, cuál, cuándo, dónde, cuánto, pero, hola,
        repite, repita, cancela, cancele, adiós"""
    ),
    primer="Ajá. Espera. Sí. No. Mmm. Para. Vale. ¿Qué? Claro. Un momento. Ya. Perdón. Ah. "
    "¿Cómo? Bueno. Entiendo. Bien. De acuerdo. Okay",
    unfinished=phrases(
        """y, e, o, u, pero, porque, que, el, la, los, las, un, una, unos, unas, mi, mis, tu, su,
        con, sin, de, del, a, al, en, para, por, desde, hasta, entre, este, pues, o sea, quiero,
        quisiera, necesito, me gustaría, a ver, es que"""
    ),
    weak=phrases("es, son, era, como, cuando"),
    whole=phrases("así es, eso es, sí lo es"),
    numbered=phrases("habitación, vuelo, puerta, piso, mesa, extensión, página, unos, unas"),
    digits=phrases("cero, uno, dos, tres, cuatro, cinco, seis, siete, ocho, nueve"),
    greeting="¡Hola! ¿En qué puedo ayudarle?",
    idle_prompt="¿Sigue ahí?",
    goodbye="No le oigo, así que voy a colgar. Adiós.",
    apology="Perdón, algo ha fallado. ¿Puede repetirlo?",
    filler="Un momento.",
)

SPANISH = Language(
    titles=Language.titles
    | words("sres sras dres dña profa arq gral mtro mtra sto sta av avda pza col"),
    connectives=Language.connectives | words("ej aprox"),
    name_parts=words("cía hnos ltda inc jr ee uu ud uds vd vds"),
    abbreviations=Language.abbreviations
    | words("págs pp dpto depto tfno ext máx mín ene feb abr jun jul ago sep sept oct nov dic nº"),
    numbered=words("no fig art vol cap min mar"),
    openers=_QUESTION_WORDS
    | words(
        """el la los las un una unos unas este esta esto estos estas ese esa eso yo tú él ella usted
        nosotros ellos ellas mi mis tu su sus me te se le lo nos es son era fue está están hay tiene
        tengo puede y pero o si sí no como cuando aunque porque además también luego después antes
        entonces ahora hoy mañana ayer aquí allí en a con por para sin desde todo todos nada nadie
        gracias hola bueno claro"""
    ),
    question_words=_QUESTION_WORDS,
    joiners=words(
        """y e o u ni pero sino porque aunque mientras si cuando donde que como con sin para por
        desde hasta en entre sobre durante a al de del el la los las un una"""
    ),
    articles=words("el la los las un una mi tu su"),
    labels=words("plan opción vitamina puerta terminal sección anexo tipo grupo fila letra talla"),
    speech_verbs=words("dijo dice preguntó respondió gritó exclamó"),
    calendar=frozenset(READING.months + READING.weekdays),
    reading=READING,
    talk=_TALK,
)
