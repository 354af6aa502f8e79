"""Spanish."""

import re

from num2words import num2words

from offhook.core.languages.table import (
    ABBREVIATIONS,
    CONNECTIVES,
    TITLES,
    Language,
    Reading,
    Talk,
    in_order,
    nouns,
    pairs,
    phrases,
    words,
)

_FEMININE = re.compile(r"(libra|rupia|hora|milla|onza|semana|kilocaloría)s?\b")


def _short(number: str) -> str:
    """The form that stands before a masculine noun."""
    return re.sub(r"uno$", "un", re.sub(r"veintiuno$", "veintiún", number))


def _spell(number: int) -> str:
    return re.sub(
        r"\w*uno(?= (mil|bill))", lambda one: _short(one[0]), num2words(number, lang="es")
    )


def _ordinal(number: int) -> str:
    return str(num2words(number, lang="es", to="ordinal"))


def _count(number: str, noun: str) -> str:
    if number.endswith(("llón", "llones")):
        return f"{number} {'de ' * (not noun.startswith(('por ', 'millones')))}{noun}"
    if noun == "por ciento" or " coma " in number or " punto " in number:
        return f"{number} {noun}"
    if _FEMININE.match(noun):
        return f"{re.sub(r'uno$', 'una', number).replace('ientos', 'ientas')} {noun}"
    return noun if (number, noun) == ("uno", "mil") else f"{_short(number)} {noun}"


def _clock(hour: int, minute: int, half: str) -> str:
    time = re.sub(r"uno$", "una", _spell(hour))
    if minute:
        time += " y " + ({15: "cuarto", 30: "media"}.get(minute) or _spell(minute))
    if half == "p":
        return f"{time} de la {'noche' if 8 <= hour < 12 else 'tarde'}"
    return f"{time} de la {'noche' if hour == 12 else 'mañana'}" if half else time


def _fraction(top: int, bottom: int) -> str:
    part = {2: "medio", 3: "tercio", 16: "dieciseisavo"}.get(bottom) or _ordinal(bottom)
    return f"{_short(_spell(top))} {part}{'s' * (top > 1)}"


_READING = Reading(
    months=in_order("""enero febrero marzo abril mayo junio julio agosto septiembre octubre
        noviembre diciembre"""),
    day_first=True,
    decimal_comma=True,
    date=lambda day, month: f"{'primero' if day == 1 else _spell(day)} de {month}",
    dated="{} de {}".format,
    clock=_clock,
    count=_count,
    fraction=_fraction,
    ordinal_suffixes={
        **dict.fromkeys(("º", ".º"), _ordinal),
        **dict.fromkeys(("ª", ".ª"), lambda number: re.sub(r"o\b", "a", _ordinal(number))),
        **dict.fromkeys(("er", ".er"), lambda number: _ordinal(number).removesuffix("o")),
    },
    year=_spell,
    cardinal=_spell,
    words=pairs(
        """point: punto; comma: coma; dot: punto; at: arroba; to: a; per: por; and: y; with: con;
        minus: menos; plus: más; about: aproximadamente; number: número; version: versión;
        and a half: y medio; out of: de"""
    ),
    signs=pairs(
        """*: por; ×: por; x: por; ÷: entre; /: entre; +: más; −: menos; -: menos; =: es igual a;
        ==: es igual a; <: es menor que; >: es mayor que; ≤: es como máximo; <=: es como máximo;
        ≥: es al menos; >=: es al menos; ≠: no es; !=: no es; ≈: es aproximadamente; ±: más o menos;
        ^: elevado a; **: elevado a; →: a"""
    ),
    shorthand=pairs(
        """Sr.: señor; Sra.: señora; Srta.: señorita; Dr.: doctor; Dra.: doctora; Ud.: usted;
        Uds.: ustedes; etc.: etcétera; p. ej.: por ejemplo; aprox.: aproximadamente;
        EE. UU.: Estados Unidos; EE.UU.: Estados Unidos; Av.: avenida; Avda.: avenida; n.º: número;
        núm.: número; pág.: página; tel.: teléfono; y/o: y o; 24/7: veinticuatro siete"""
    ),
    scales=nouns("k K mil=mil, M millón millones=millón/millones"),
    currencies=nouns(
        "$ US$ USD=dólar/es, € EUR=euro/s, £ GBP=libra/s, ¥ JPY=yen/es, ₹ INR=rupia/s, "
        "MX$ MXN ARS COP CLP=peso/s, R$ BRL=real/es"
    ),
    cents=nouns("dólar peso real=centavo/s, euro=céntimo/s, libra=penique/s"),
    units=nouns(
        """%=por ciento, °=grado/s, °C ºC ℃=grado Celsius/grados Celsius,
        °F ºF ℉=grado Fahrenheit/grados Fahrenheit, km=kilómetro/s, m=metro/s, cm=centímetro/s,
        mm=milímetro/s, m²=metro cuadrado/metros cuadrados,
        km²=kilómetro cuadrado/kilómetros cuadrados, kg=kilo/s, g=gramo/s, mg=miligramo/s,
        lb=libra/s, oz=onza/s, L l=litro/s, ml mL=mililitro/s, kcal=kilocaloría/s,
        h hora=hora/s, min=minuto/s, s seg=segundo/s, ms=milisegundo/s, día=día/s,
        semana=semana/s, mes=mes/es, año=año/s, MB=megabyte/s, GB=gigabyte/s, TB=terabyte/s,
        Hz=hercio/s, GHz=gigahercio/s, W=vatio/s, kW=kilovatio/s,
        kWh=kilovatio hora/kilovatios hora, V=voltio/s"""
    ),
    before_dates=words("día fecha del al vence"),
    before_years=words("en de del desde hasta año"),
    before_codes=words(
        "código postal pin clave extensión ext teléfono tel llame llama marque referencia"
    ),
)

_QUESTION_WORDS = words("qué cómo cuándo dónde quién cuál cuánto")

_TALK = Talk(
    backchannels=phrases(
        """sí, si, ajá, aja, ujú, uju, ya, vale, claro, claro que sí, bueno, bien, muy bien, ok,
        okay, okey, entiendo, ya veo, de acuerdo, exacto, cierto, perfecto, genial, vaya, dale,
        por supuesto, así es, eso es, correcto, entendido"""
    ),
    answers=phrases(
        """sí, si, vale, claro, claro que sí, bueno, bien, muy bien, ok, okay, okey, de acuerdo,
        exacto, perfecto, dale, por supuesto, así es, eso es, correcto"""
    ),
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
    idle_prompt="¿Sigue ahí?",
    goodbye="No le oigo, así que voy a colgar. Adiós.",
    apology="Perdón, algo ha fallado. ¿Puede repetirlo?",
    filler="Un momento.",
)

SPANISH = Language(
    code="es",
    titles=TITLES | words("sres sras dres dña profa arq gral mtro mtra sto sta av avda"),
    connectives=CONNECTIVES | words("ej aprox"),
    name_parts=words("cía hnos ltda inc jr ee uu ud uds vd vds"),
    abbreviations=ABBREVIATIONS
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
    calendar=words(
        """enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
        lunes martes miércoles jueves viernes sábado domingo"""
    ),
    reading=_READING,
    talk=_TALK,
)
