"""How Spanish reads numbers, signs and abbreviations, by region."""

import re
from dataclasses import replace
from functools import cache

from num2words import num2words

from offhook.core.languages.table import Cues, Places, Reading, in_order, nouns, pairs, words

_FEMININE = re.compile(r"(libra|rupia|hora|milla|onza|semana|pulgada|kilocaloría|parte)s?\b")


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
    if number in ("medio", "un medio"):
        return f"{'media' if noun.endswith('a') else 'medio'} {noun}"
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


def _feminine(number: int) -> str:
    return re.sub(r"o\b", "a", _ordinal(number))


def _regnal(number: int, name: str) -> str:
    if number > 10:
        return _spell(number)
    return _feminine(number) if name.endswith("a") or name == "isabel" else _ordinal(number)


_CUES = Cues(
    links=words("es era será sería son el la su tu de con n º no nº núm nuevo nueva y o al en"),
    codes=words(
        """código postal cp pin nip clave contraseña extensión ext teléfono tel móvil celular número
        referencia localizador folio id dni nie nif rfc curp iban clabe matrícula placa termina
        terminada terminado acaba acabada seguimiento rastreo confirmación"""
    ),
    coded=words(
        """pedido orden cuenta tarjeta póliza factura reserva reservación vuelo caso ticket guía
        expediente contrato incidencia envío pasaporte llame llama llámenos marque iberia"""
    ),
    offers=words("promocional promoción descuento cupón usa use"),
    labels=words("habitación asiento puerta piso sala fila oficina departamento depto apartamento"),
    amounts=words(
        """saldo total precio importe monto cuesta cuestan vale son unos unas casi hasta límite
        aproximadamente tiene hay pagar pagó debe población"""
    ),
    dates=words("el día fecha del al vence"),
    towards=words("desde hasta para"),
    events=words("fecha cita entrega vencimiento"),
    years=words("en de del desde hasta año"),
    cards=words("tarjeta"),
    scores=words("nota puntuación calificación valoración estrellas puntos dolor"),
    portions=words("taza tazas cucharada cucharadita pastilla tableta comprimido kilo litro parte"),
    halved=words("taza cucharada cucharadita pastilla tableta comprimido kilo litro hora"),
    keys=words("pulse pulsa presione presiona oprima marque marca tecla"),
    series=words(
        """siglo siglos capítulo tomo volumen parte título artículo anexo fase tipo nivel grado acto
        sección libro etapa estadio clase paso página pregunta"""
    ),
    rulers=words(
        """rey reina papa felipe carlos alfonso fernando isabel juana juan pablo luis enrique pedro
        benedicto pío león jaime sancho jorge eduardo guillermo catalina napoleón francisco"""
    ),
)

READING = Reading(
    months=in_order("""enero febrero marzo abril mayo junio julio agosto septiembre octubre
        noviembre diciembre"""),
    weekdays=in_order("lunes martes miércoles jueves viernes sábado domingo"),
    day_first=True,
    decimal_comma=True,
    date=lambda day, month: f"{'primero' if day == 1 else _spell(day)} de {month}",
    dated="{} de {}".format,
    clock=_clock,
    count=_count,
    fraction=_fraction,
    ordinal_suffixes={
        **dict.fromkeys(("º", ".º"), _ordinal),
        **dict.fromkeys(("ª", ".ª"), _feminine),
        **dict.fromkeys(("er", ".er"), lambda number: _ordinal(number).removesuffix("o")),
    },
    year=_spell,
    cardinal=_spell,
    label=_spell,
    regnal=_regnal,
    words=pairs(
        """point: punto; comma: coma; to: a; per: por; and: y; with: con;
        minus: menos; plus: más; about: aproximadamente; number: número; version: versión;
        and a half: y medio; out of: de; of: de; over: sobre; times: veces; the: el;
        extension: extensión; ending in: terminada en; *: asterisco; #: almohadilla; <: menos de;
        >: más de; half: medio; capital: mayúscula; Y: i griega"""
    ),
    signs=pairs(
        """*: por; ×: por; x: por; ÷: entre; /: entre; +: más; −: menos; -: menos; =: es igual a;
        ==: es igual a; <: es menor que; >: es mayor que; ≤: es como máximo; <=: es como máximo;
        ≥: es al menos; >=: es al menos; ≠: no es; !=: no es; ≈: es aproximadamente; ±: más o menos;
        ^: elevado a; **: elevado a; →: a"""
    ),
    symbols=pairs(
        """.: punto; @: arroba; _: guion bajo; -: guion; +: más; /: barra; :: dos puntos;
        ?: interrogación; =: igual; &: ampersand; #: almohadilla; %: por ciento; ~: virgulilla;
        *: asterisco; !: exclamación; $: signo de dólar; ': apóstrofo"""
    ),
    shorthand=pairs(
        """Sr.: señor; Sra.: señora; Srta.: señorita; Dr.: doctor; Dra.: doctora; Ud.: usted;
        Uds.: ustedes; etc.: etcétera; p. ej.: por ejemplo; aprox.: aproximadamente;
        EE. UU.: Estados Unidos; EE.UU.: Estados Unidos; Av.: avenida; Avda.: avenida; n.º: número;
        núm.: número; pág.: página; tel.: teléfono; y/o: y o; 24/7: veinticuatro siete;
        nº: número; Nº: número; N.º: número; Tel.: teléfono; ext.: extensión; C/: calle; c/: calle;
        Pza.: plaza; Col.: colonia; Dpto.: departamento; Depto.: departamento; dpto.: departamento;
        depto.: departamento; s/n: sin número; C.P.: código postal; CP: código postal;
        izq.: izquierda; izda.: izquierda; dcha.: derecha; Sto.: santo; Sta.: santa;
        CDMX: Ciudad de México; II Guerra: Segunda Guerra; I Guerra: Primera Guerra"""
    ),
    initialisms=words("IV UPS"),
    zones={},
    scales=nouns("k K mil=mil, M millón millones=millón/millones"),
    currencies=nouns(
        "$ US$ USD=dólar/es, € EUR=euro/s, £ GBP=libra/s, ¥ JPY=yen/es, ₹ INR=rupia/s, "
        "MX$ MXN ARS COP CLP=peso/s, R$ BRL=real/es"
    ),
    cents=nouns("dólar peso real=centavo/s, euro=céntimo/s, libra=penique/s"),
    units=nouns(
        """%=por ciento, °=grado/s, °C ºC ℃=grado Celsius/grados Celsius,
        °F ºF ℉=grado Fahrenheit/grados Fahrenheit, km=kilómetro/s, m=metro/s, cm=centímetro/s,
        mm=milímetro/s, m² m2=metro cuadrado/metros cuadrados,
        km²=kilómetro cuadrado/kilómetros cuadrados, kg=kilo/s, g=gramo/s, mg=miligramo/s,
        lb=libra/s, oz=onza/s, L l=litro/s, ml mL=mililitro/s, kcal=kilocaloría/s,
        h hora=hora/s, min=minuto/s, s seg=segundo/s, ms=milisegundo/s, día=día/s,
        semana=semana/s, mes=mes/es, año=año/s, MB=megabyte/s, GB=gigabyte/s, TB=terabyte/s,
        Hz=hercio/s, GHz=gigahercio/s, W=vatio/s, kW=kilovatio/s,
        kWh=kilovatio hora/kilovatios hora, V=voltio/s, in "=pulgada/s, ft=pie/s,
        dL dl=decilitro/s, mmHg=milímetro de mercurio/milímetros de mercurio,
        Mbps=megabit por segundo/megabits por segundo,
        Gbps=gigabit por segundo/gigabits por segundo, KB kB=kilobyte/s, Mb=megabit/s,
        Gb=gigabit/s, µm μm=micrómetro/s, nm=nanómetro/s, mcg µg μg=microgramo/s, ng=nanogramo/s,
        µs μs=microsegundo/s, µL μL µl μl=microlitro/s, cl cL=centilitro/s, mmol=milimol/es,
        cm²=centímetro cuadrado/centímetros cuadrados, m³ m3=metro cúbico/metros cúbicos,
        cm³=centímetro cúbico/centímetros cúbicos, s²=segundo al cuadrado/segundos al cuadrado,
        ppm=parte por millón/partes por millón, kHz=kilohercio/s, MHz=megahercio/s,
        mA=miliamperio/s, mAh=miliamperio hora/miliamperios hora, mV=milivoltio/s,
        kV=kilovoltio/s, MW=megavatio/s, Ω \u2126=ohmio/s, kΩ k\u2126=kiloohmio/s,
        dB=decibelio/s, kJ=kilojulio/s, hPa=hectopascal/es, kPa=kilopascal/es"""
    ),
    cues=_CUES,
    places=Places({}, {}, frozenset(), {}, {}, {}),
)

_DECIMAL_POINT = words("419 CU DO GT HN MX NI PA PE PR SV US")
_PESOS = words("AR CL CO CU DO MX UY")
_MONTH_FIRST = words("PA PR")


def reading_in(region: str) -> Reading:
    return _variant(region not in _MONTH_FIRST, region not in _DECIMAL_POINT, region in _PESOS)


@cache
def _variant(day_first: bool, decimal_comma: bool, pesos: bool) -> Reading:
    currencies = {**READING.currencies, "$": READING.currencies["MXN" if pesos else "USD"]}
    return replace(READING, day_first=day_first, decimal_comma=decimal_comma, currencies=currencies)
