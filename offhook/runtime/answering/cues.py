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
    r"(?:you to|her|his|their) voice ?mail",
    rf"(?:to|or) {_LEAVE}(?: \w+){{0,4}} {_PRESS}",
    rf"{_PRESS} (?:now )?to {_LEAVE}",
)
_SCREENER = _any(
    r"screen(?:ing|ed|s|er)\b",
    r"(?:say|state|record|speak|announce) (?:your (?:\w+ )?name|who(?: i|)s calling|who you are)",
    r"(?:reason|purpose) (?:for|of) (?:your |the |this )?call",
    r"(?:name and|say|state|tell \w+) why you(?: a|)re calling",
    r"(?:virtual|automated|ai|call|calling|digital|google|personal) assist\w* .*(?:name|calling)",
    r"(?:unidentified|unknown|unrecogni[sz]ed|anonymous) (?:call|number)",
    r"(?:robocall|call protect|call guardian|call block)",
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
    r"you know what to do",
    r"(?:deje|deja|dejar) (?:\w+ )?mensaje|buzon|despues del? (?:tono|la senal)",
    r"laisse[zr] (?:\w+ ){1,2}message|apres le (?:bip|signal)|messagerie|repondeur",
    r"hinterlassen sie|nach dem (?:signal)?ton|anrufbeantworter",
)
_MENU = _any(
    _PRESS,
    r"(?:menu|following) options|options have (?:\w+ )?changed|main menu",
    r"(?:know|enter|dial) (?:\w+ ){1,3}extension",
    r"(?:please )?(?:enter|key in) (?:your|the)",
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
    _any(r"(?:get|be|call|ring|phone|text) (?:right )?(?:you )?back|return your call"),
    _any(r"not (?:available|here|home|in|around|at)|unavailable|away from|out of (?:the )?\w+"),
    _any(r"(?:are|re|is) (?:\w+ )?closed|(?:business|office|opening) hours|try (?:\w+ ){0,2}again"),
    _any(r"as soon as|send (?:me |us )?(?:a |an )?(?:text|email)|text me|email me"),
]
_GREETS = _any(
    r"(?:hello|hi|hey|yes|good (?:morning|afternoon|evening)|hola|bonjour|hallo)\b",
    r"(?:how|what) (?:can|may) i|(?:can|may) i (?:help|have|get|take)|my names?\b|this is|speaking",
    r"(?:thanks|thank you|sorry) (?:\w+ ){0,3}(?:hold|wait)|(?:you|still) there",
)
_OFFERS = _any(r"(?:how|what) (?:can|may) i|(?:can|may) i (?:help|have|get|take)|my name is")
_HELLO = re.compile(r"(?:(?:hello|hi|hey|yes|yeah|yep|hola|allo|hallo) ?){1,2}")
_ACCENTS = str.maketrans("áàéèíóúüñ", "aaeeiouun", "'\u2019")


def plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower().translate(_ACCENTS)))


def speaker(text: str) -> AnsweredBy:
    words = plain(text)
    recorded = _NOT_A_RECORDING.sub(" ", words)
    voicemail = _VOICEMAIL.search(recorded)
    if _SCREENER.search(words) and not re.search(rf"{_LEAVE}|voice ?mail box", recorded):
        return "person" if _asks_like_a_person(words) else "screener"
    if voicemail and len(re.findall(_PRESS, words[: voicemail.start()])) < 1:
        return "voicemail"
    if _MENU.search(words) or _QUEUE.search(words):
        return "menu"
    hints = sum(bool(hint.search(words)) for hint in _HINTS)
    return "voicemail" if hints >= 2 and not text.rstrip().endswith("?") else "person"


def _asks_like_a_person(words: str) -> bool:
    return bool(re.search(r"\b(?:(?:may|can|could) i (?:ask|have|get)|whats the)\b", words))


def may_go_on(text: str) -> bool:
    """Whether it could be the start of a recording, though it is not one yet."""
    words = plain(text)
    begins = r"(?:thank you|thanks) for calling|welcome to|(?:cant|cannot|unable)\b|\bsorry\b"
    unfinished = re.search(begins, words) or any(hint.search(words) for hint in _HINTS)
    return bool(unfinished) and not (text.rstrip().endswith("?") or _OFFERS.search(words))


def is_hello(text: str) -> bool:
    return bool(_HELLO.fullmatch(plain(text))) and text.rstrip().endswith("?")


def ends_hold(text: str) -> bool:
    """Whether a person has come on the line, among a queue's music and announcements."""
    words = plain(text)
    announcement = speaker(text) != "person" or re.search(r"please (?:hold|wait)", words)
    return bool(_OFFERS.search(words) or (_GREETS.search(words) and not announcement))
