"""Numbers and SIP addresses: how they are written, and which may be dialled."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from offhook.core.chat import Message
from offhook.core.errors import Failure, OffhookError
from offhook.core.languages import spoken_forms

_SIP = re.compile(
    r"(?i)(?P<scheme>sips?):(?:(?P<user>[\w.!~*'()&=+$%-]*)@)?"
    r"(?P<host>[a-z0-9.-]*|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?(?:;[\w=.-]+)*",
    re.ASCII,
)
_PUNCTUATION = re.compile(r"[\s().\u2010-\u2015\u202a-\u202e-]")  # also as copied from a phone
_LOCAL = 7  # digits that are left of a number without its country and area

NOT_ALLOWED = "that destination is not in --dial-allow"
UNANSWERED = {
    "busy": "the line was busy",
    "no_answer": "nobody answered",
    "voicemail": "a machine answered",
    "failed": "the call could not be put through",
}
"""Why a call did not reach a person, as the agent is told it."""


def destination(number: str, verb: str = "transfer") -> str:
    """A number without its punctuation, or a SIP address."""
    text = str(number).strip()
    if re.fullmatch(r"(?i)sips?:[!-~]{1,250}", text):
        return re.sub(r"^\w+", lambda scheme: scheme[0].lower(), text)
    if re.fullmatch(r"\+?[0-9]{2,20}", digits := _PUNCTUATION.sub("", text.removeprefix("tel:"))):
        return digits
    raise Failure(f"cannot {verb}; give a number or a sip: address", repr(text[:50]))


class AllowList:
    """The prefixes of --dial-allow. A host in one is whole, so that no other can begin with it."""

    def __init__(self, listed: str) -> None:
        self._numbers: list[str] = []
        self._addresses: list[re.Match[str]] = []
        for entry in filter(None, map(str.strip, listed.split(","))):
            if address := _SIP.fullmatch(entry):
                self._addresses.append(address)
            elif re.fullmatch(r"\+[0-9]*|[0-9]+", digits := _PUNCTUATION.sub("", entry)):
                self._numbers.append(digits)
            else:
                examples = "+1415, sip: or sip:pbx.example.com"
                raise OffhookError(f"--dial-allow takes prefixes such as {examples}, not {entry!r}")

    def __bool__(self) -> bool:
        return bool(self._numbers or self._addresses)

    @property
    def has_addresses(self) -> bool:
        return bool(self._addresses)

    def allows(self, to: str, by_host: bool = False) -> bool:
        """`to` is a `destination`. With `by_host`, `sip:` alone is not enough for an address."""
        if not to.startswith("sip"):
            return to.startswith(tuple(self._numbers))
        if not ((address := _SIP.fullmatch(to)) and address["host"]):
            return False
        user = unquote(address["user"] or "")
        return any(
            each["scheme"].lower() in ("sip", address["scheme"])
            and user.startswith(each["user"] or "")
            and (each["host"].lower() == address["host"].lower() or not (each["host"] or by_host))
            and each["port"] in (None, address["port"] or "5060")
            for each in self._addresses
        )

    def check_transfer(self, to: str, suggested: bool) -> None:
        """With no list, the agent's code may name any. A warm transfer needs `allows` as well."""
        allowed = self.allows(to)
        if suggested and to.startswith("sip") and (number := outside_number(to)):  # by a gateway
            allowed &= self.allows(to, by_host=True) or self.allows(number)
        if (suggested or self) and not allowed:
            raise Failure(f"{NOT_ALLOWED}, so the call was not transferred")


def outside_number(to: str) -> str | None:
    """The number that it would reach if it went to a carrier. An extension is none."""
    address = _SIP.match(to)
    own = _PUNCTUATION.sub("", unquote(address["user"] or "")) if address else to
    return own if sum(map(str.isdecimal, own)) >= _LOCAL else None


def was_suggested(to: str, history: Sequence[Message]) -> bool:
    """Whether the caller has said it, or a chat model has given it to a tool, even in pieces."""
    said = " ".join(str(each.get("content")) for each in history if each.get("role") == "user")
    calls = (call for message in history for call in message.get("tool_calls", ()))
    given = " ".join(call["function"]["arguments"] for call in calls)
    if number := outside_number(to):
        tail, words = re.sub(r"\D", "", number)[-_LOCAL:], spoken_forms.number_words("en")
        for text in (said, given):
            spoken = spoken_forms.numbers(spoken_forms.words(text), words)
            if tail in re.sub(r"\D", "", text) or tail in "".join(each.digits for each in spoken):
                return True
    if address := _SIP.match(to):
        return address["host"].lower() in f"{said} {given}".lower()
    return bool(re.search(rf'[":]\s*{re.escape(to)}["}},\s]', given))
