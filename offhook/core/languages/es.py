"""Spanish."""

from offhook.core.languages.table import ABBREVIATIONS, CONNECTIVES, TITLES, Language, words

_QUESTION_WORDS = words("qué cómo cuándo dónde quién cuál cuánto")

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
)
