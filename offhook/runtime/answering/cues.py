"""What the words of a greeting show of who said it. Only clear signs make it a machine's."""

import re

from offhook.core.call import AnsweredBy

_KEY = r"(?:\d|zero|oh|one|two|three|four|five|six|seven|eight|nine|star|pound|hash|the \w+ key)"
_PRESS = (
    rf"(?:press|dial|push|select|oprima|presione|marque|pulse|tapez|drucken sie) (?:die )?{_KEY}"
)
_LEAVE = r"leave (?:\w+ ){0,3}?(?:messages?|voice ?mail|name|number|details|info\w*|note|one)\b"


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})")


# A person offers to take a message, and a menu has a key for one.
_NOT_A_RECORDING = _any(
    rf"(?:would|do|did|d) you (?:\w+ )?(?:like to|want to|wanna|care to) {_LEAVE}",
    r"(?:you to|her|his|their|got your|to your|get your|got my|was a|was your) voice ?mail",
    rf"(?:did|didnt|you|i|ill|can i) (?:just )?{_LEAVE} (?:for (?:you|her|him)|earlier)",
    rf"(?:to|or) {_LEAVE}(?: \w+){{0,4}} {_PRESS}",
    rf"{_PRESS} (?:now )?to {_LEAVE}",
)
_SCREENER = _any(
    r"screen(?:ing|ed|s|er)\b",
    r"(?:say|state|record|speak|announce) (?:your (?:\w+ )?name|who(?: i|)s calling|who you are)",
    r"(?:reason|purpose) (?:for|of) (?:your |the |this )?call",
    r"(?:name and|say|state) why you(?: a|)re calling|tell \w+ who (?:you are|is calling)",
    r"(?:virtual|automated|ai|call|calling|digital|google|personal) assist\w* .*(?:name|calling)",
    r"(?:unidentified|unknown|unrecogni[sz]ed|anonymous) (?:call|number)",
    r"robo ?call|call (?:protect|guardian|block|assist|filter)|spam|solicit|telemarket",
    r"(?:announce|identify) yourself|prove (?:that )?you|(?:are|re) (?:a )?(?:human|real person)",
    r"on behalf of|the person (?:that )?you(?:re| are|ve| have)? call\w+ (?!is (?:not|un))",
    r"transcri",
    r"(?:before|so|and) (?:i|we|ill|well) (?:\w+ ){0,2}(?:connect|put) you",
)
_VOICEMAIL = _any(
    _LEAVE,
    r"(?:after|at|for|hear) the (?:tone|beep|signal|bleep)",
    r"(?:voice ?mail|mail ?box|voice messag)",
    r"(?:messag\w+ (?:system|service|bank)|answer\w* ?(?:machine|phone))",
    r"record (?:your|a) message",
    r"(?:person|number|subscriber|customer|party|user|phone) (?:\w+ ){0,6}"
    r"(?:not available|unavailable|switched off|not in service|disconnected|not reachable)",
    r"(?:cant|cannot|unable to|not able to) (?:come to|get to|answer|pick up|take) "
    r"(?:the |my |our |your )(?:phone|call)",
    r"(?:sorry (?:\w+ ){1,2}|ive |weve |youve )missed (?:your call|you|me|us)",
    r"(?:no ?one|nobody) is (?:available|here|able|home) to",
    r"you know (?:what to do|the drill)|(?:this|the|my|our) (?:machine|inbox)|never check",
    r"(?:deje|deja|dejar) (?:\w+ )?mensaje|buzon|despues del? (?:tono|la senal)",
    r"laisse[zr] (?:\w+ ){1,2}message|apres le (?:bip|signal)|messagerie|repondeur",
    r"hinterlassen sie|nach dem (?:signal)?ton|anrufbeantworter",
)
_MENU = _any(
    _PRESS,
    r"(?:menu|following) options|options have (?:\w+ )?changed|main menu",
    r"(?:know|enter|dial) (?:\w+ ){1,3}extension",
    r"(?:enter|key in) (?:your|the)|key ?pad|touch ?tone|say yes or no|(?:virtual|automated) \w+",
    r"in a few words|you can say|(?:please|just) say|for \w+(?: \w+)? say",
    r"automated (?:\w+ )?(?:system|line|service|attendant)",
    r"call (?:may|will|is being|might) (?:be )?(?:monitored|recorded)",
)
_QUEUE = _any(
    r"call is (?:very )?important|(?:stay|remain) on the line|continue to hold",
    r"all (?:of )?our (?:\w+ ){1,3}(?:are|is)|next available|in the (?:queue|order)",
    r"(?:estimated|expected|current) (?:wait|hold)|caller number|call volume",
    r"did you know|our website|visit us|(?:be with you|be answered) (?:shortly|soon|as soon|in)",
)
# Each of these a person might say too.
_HINTS = [
    _any(r"you(?:ve| have)? (?:reached|got through to)|youre through to"),
    _any(r"(?:get|be|call|ring|phone) (?:right )?(?:you )?back|return your call|ill (?:call|ring)"),
    _any(r"not (?:available|here|home|in|around|at)|unavailable|away from|out (?:of|in|on) "),
    _any(r"(?:are|re|is) (?:\w+ )?closed|(?:business|office|opening) hours|try (?:\w+ ){0,2}again"),
    _any(r"as soon as|in touch|talk (?:to you )?soon|(?:hit|catch) you (?:back|later)"),
    _any(r"(?:text|e ?mail)\b|website|urgent|emergency"),
    _any(r"until|re ?open|(?:vacation|holiday|leave|travel\w+|overseas)\b|missed you|picking up"),
    _any(r"(?:tell|give|let) (?:me|us) (?:\w+ )?(?:your|know)|your (?:name|number|address)"),
    _any(r"have a (?:\w+ ){1,2}day|bye|goodbye|cheers|god bless|take care"),
]
_GREETS = _any(
    r"(?:hello|hi|hey|yes|good (?:morning|afternoon|evening)|hola|bonjour|hallo)\b",
    r"this is|speaking|here$|department|desk|support|billing|sales|service|reception",
)
_KEEP_HOLDING = _any(
    r"please (?:hold|wait|stay|remain)|with you|for (?:holding|waiting|your patience)"
)
_OFFERS = _any(r"(?:how|what) (?:can|may) i|(?:can|may) i (?:help|have|get|take)|my name is")
_HELLO = re.compile(r"(?:(?:hello|hi|hey|yes|yeah|yep|hola|allo|hallo) ?){1,2}")
_MONOLOGUE = 12  # words
_ACCENTS = str.maketrans("áàéèíóúüñ", "aaeeiouun", "'\u2019")


def plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower().translate(_ACCENTS)))


def speaker(text: str) -> AnsweredBy:
    words = plain(text)
    recorded = _NOT_A_RECORDING.sub(" ", words)
    voicemail = _VOICEMAIL.search(recorded)
    if _SCREENER.search(words) and not re.search(rf"{_LEAVE}|voice ?mail box", recorded):
        return "person" if _asks_like_a_person(text, words) else "screener"
    if voicemail and len(re.findall(_PRESS, words[: voicemail.start()])) < 1:
        return "voicemail"
    if _MENU.search(words) or _QUEUE.search(words):
        return "menu"
    hints = sum(bool(hint.search(words)) for hint in _HINTS)
    return (
        "voicemail"
        if hints >= 2 and not (text.rstrip().endswith("?") or _OFFERS.search(words))
        else "person"
    )


def _asks_like_a_person(text: str, words: str) -> bool:
    """People too ask why you call, or whether this is spam."""
    return "?" in text and not re.search(r"assistant|screen|automat|record|tone|beep", words)


def may_go_on(text: str) -> bool:
    """Whether it could be the start of a recording, though it is not one yet."""
    words = plain(text)
    begins = r"(?:thank you|thanks) for calling|welcome to|(?:sorry|afraid) (?:i|we) (?:can|are|am)"
    hinted = any(hint.search(words) for hint in _HINTS)
    unfinished = hinted or re.search(begins, words) or len(words.split()) >= _MONOLOGUE
    return bool(unfinished) and not ("?" in text or _OFFERS.search(words))


def is_hello(text: str) -> bool:
    return bool(_HELLO.fullmatch(plain(text))) and text.rstrip().endswith("?")


def ends_hold(text: str) -> bool:
    """Whether a person has come on the line, among a queue's music and announcements."""
    words = plain(text)
    if _OFFERS.search(words):
        return True
    asks = text.rstrip().endswith("?") and not _QUEUE.search(words)
    greets = _GREETS.search(words) and not _KEEP_HOLDING.search(words)
    return speaker(text) == "person" and bool(asks or (greets and len(words.split()) < _MONOLOGUE))


def only_hellos(text: str) -> bool:
    return all(_HELLO.fullmatch(word) for word in plain(text).split())
