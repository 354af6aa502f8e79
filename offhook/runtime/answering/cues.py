"""What the words of a greeting show of who said it. In doubt it is a person."""

import re

from offhook.core.call import AnsweredBy
from offhook.runtime.answering.greeting_model import odds, plain

# Probabilities of a person under which it is a machine. A voicemail is hung up on.
_MACHINE, _VOICEMAIL, _DOUBT = 0.1, 0.05, 0.6
_SHORT = 12  # words


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(patterns)})")


_OTHER_VOICEMAILS = _any(  # the model knows only English
    r"(?:deje|deja|dejar) (?:\w+ )?mensaje|buzon de voz|despues del? (?:tono|la senal)",
    r"laisse[zr] (?:\w+ ){1,2}message|apres le (?:bip|signal)|messagerie|repondeur",
    r"hinterlassen sie|nach dem (?:signal)?ton|anrufbeantworter",
)
_OFFERS = _any(r"(?:how|what) (?:can|may) i|(?:can|may|shall) i (?:help|have|get|take)|my name is")
_AUTOMATIC = _any(r"press|automat|virtual|digital|assistant|ai\b|bot\b|say\b|screen|robo")
_LIVE = _any(r"speaking$|youre through to|youve got (?!\w+ voice)|(?:im|i am) here|picked up")
_GREETS = _any(
    r"(?:hello|hi|hey|yes|good (?:morning|afternoon|evening)|hola|bonjour|hallo)\b",
    r"this is|speaking|here$|department|desk|support|billing|sales|service|reception",
)
_KEEP_HOLDING = _any(
    r"please (?:hold|wait|stay|remain)|with you|for (?:holding|waiting|your patience)"
)
_HELLO = re.compile(r"(?:(?:hello|hi|hey|yes|yeah|yep|hola|allo|hallo) ?){1,2}")


def speaker(text: str, english: bool = True) -> AnsweredBy:
    words = plain(text)
    if _OTHER_VOICEMAILS.search(words):
        return "voicemail"
    if not (english and words):
        return "person"
    machines = dict(odds(text))
    person, kind = machines.pop("person"), max(machines, key=machines.__getitem__)
    asks, live = text.rstrip().endswith("?"), _OFFERS.search(words) or _LIVE.search(words)
    if kind == "voicemail":
        return kind if person < _VOICEMAIL and not (asks or _LIVE.search(words)) else "person"
    return kind if person < _MACHINE and (_AUTOMATIC.search(words) or not live) else "person"


def may_go_on(text: str) -> bool:
    """Whether it could be the start of a recording, though it is not surely one yet."""
    return odds(text)["person"] < _DOUBT and not text.rstrip().endswith("?")


def is_hello(text: str) -> bool:
    return bool(_HELLO.fullmatch(plain(text))) and text.rstrip().endswith("?")


def only_hellos(text: str) -> bool:
    return all(_HELLO.fullmatch(word) for word in plain(text).split())


def ends_hold(text: str) -> bool:
    """Whether a person has come on the line, among a queue's music and announcements."""
    words = plain(text)
    if _OFFERS.search(words):
        return True
    if text.rstrip().endswith("?"):
        return not re.search(r"did you know|press|would you like a call", words)
    greets = _GREETS.search(words) and not _KEEP_HOLDING.search(words)
    return bool(greets) and len(words.split()) < _SHORT and speaker(text) == "person"
