"""SIP's messages and addresses (RFC 3261), to and from bytes. Bad input raises `Malformed`."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import unquote

MAX_BYTES = 65_535
MAX_HEADERS, MAX_LINE = 256, 8192
Headers = list[tuple[str, str]]

_TOKEN = r"[\w.!%*+`'~-]+"
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_HOST = r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?:\s*:\s*(\d{1,5}))?"
_REQUEST = re.compile(rf"({_TOKEN}) (\S+) SIP/2\.0", re.ASCII)
_STATUS = re.compile(r"SIP/2\.0 ([1-6]\d\d)(?: (.*))?", re.ASCII)
_HEADER = re.compile(rf"({_TOKEN})[ \t]*:([^\r]*)", re.ASCII)
_VIA = re.compile(rf"(?i)SIP\s*/\s*2\.0\s*/\s*({_TOKEN})\s++{_HOST}\s*+(;.*)?", re.ASCII)
_URI = re.compile(rf"(?i)(sips?):(?:([^@\s:]*)(?::[^@\s]*)?@)?{_HOST}(;[^?\s]*)?(?:\?\S*)?", re.A)
_NAMED = re.compile(rf'((?:{_QUOTED}|[^"<])*+)<([^>]*)>(.*)')
_BADLY_NAMED = re.compile(r"(.*)<([^<>]*+)>([^<>]*+)")  # some send a caller's name unescaped
_SHORT = dict(
    zip(
        "ifmltvckeroxsb",
        [
            "call-id",
            "from",
            "contact",
            "content-length",
            "to",
            "via",
            "content-type",
            "supported",
            "content-encoding",
            "refer-to",
            "event",
            "session-expires",
            "subject",
            "referred-by",
        ],
        strict=True,
    )
)
_REASONS = {
    100: "Trying", 180: "Ringing", 200: "OK", 202: "Accepted", 400: "Bad Request",
    401: "Unauthorized", 403: "Forbidden", 404: "Not Found", 405: "Method Not Allowed",
    408: "Request Timeout", 415: "Unsupported Media Type", 416: "Unsupported URI Scheme",
    420: "Bad Extension", 422: "Session Interval Too Small", 480: "Temporarily Unavailable",
    481: "Call/Transaction Does Not Exist", 482: "Loop Detected", 486: "Busy Here",
    487: "Request Terminated", 488: "Not Acceptable Here", 491: "Request Pending",
    500: "Server Internal Error", 503: "Service Unavailable", 603: "Decline",
}  # fmt: skip


class Malformed(ValueError):
    pass


def split(text: str, separator: str) -> list[str]:
    """Not within quotes or angle brackets."""
    parts = re.findall(rf'(?:"(?:[^"\\]|\\.?)*+"?|<[^<>]*+>|[^"{separator}])++', text)
    return list(filter(None, map(str.strip, parts)))


def parameters(text: str, separator: str = ";") -> dict[str, str]:
    pairs = (part.partition("=") for part in split(text, separator))
    return {name.strip().lower(): unquoted(value) for name, _, value in pairs}


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\r\n]", " ", text)) + '"'


def unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def number(text: str) -> int | None:
    """The one that a header begins with."""
    return int(found[1]) if (found := re.match(r"0*([0-9]{1,10})(?![0-9])", text)) else None


def host_port(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


class Uri(NamedTuple):
    user: str
    host: str
    port: int | None
    transport: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _URI.fullmatch(text)) or int(found[4] or 0) > 65535:
            raise Malformed("an address is not a SIP URI")
        named = parameters(found[5] or "").get("transport", "udp").upper()
        transport = "TLS" if found[1].lower() == "sips" else named
        return cls(
            unquote(found[2] or ""), found[3].strip("[]"), int(found[4] or 0) or None, transport
        )

    @property
    def usual_port(self) -> int:
        return self.port or (5061 if self.transport == "TLS" else 5060)


class Address(NamedTuple):
    """The value of From, To, Contact or Route."""

    name: str
    uri: str
    parameters: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        if found := _NAMED.fullmatch(text) or _BADLY_NAMED.fullmatch(text):
            name, uri, rest = found.groups()
        else:
            name, (uri, _, rest) = "", text.partition(";")
        if not re.fullmatch(r'[A-Za-z][\w+.-]*+:[^\x00-\x1f"<>]++', uri := uri.strip()):
            raise Malformed("a header holds no address")
        return cls(unquoted(name), uri, parameters(rest))

    @property
    def tag(self) -> str:
        return self.parameters.get("tag", "")

    @property
    def user(self) -> str:
        """Its number or user name, also of a `tel:` address."""
        scheme, _, rest = self.uri.partition(":")
        own = rest if "@" in rest or scheme.lower() == "tel" else ""
        return unquote(re.split("[@;:]", own)[0])


class Via(NamedTuple):
    host: str
    port: int | None
    parameters: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _VIA.fullmatch(text)) or int(found[3] or 0) > 65535:
            raise Malformed("a Via header is malformed")
        return cls(found[2].strip("[]"), int(found[3] or 0) or None, parameters(found[4] or ""))


@dataclass
class Message:
    """A request has a `method` and a `uri`, and a response a `status`."""

    method: str = ""
    uri: str = ""
    status: int = 0
    reason: str = ""
    headers: Headers = field(default_factory=list)
    body: bytes = b""

    def get(self, name: str) -> str:
        return next(iter(self.lines(name)), "")

    def lines(self, name: str) -> list[str]:
        return [value for each, value in self.headers if each.lower() == name]

    def all(self, name: str) -> list[str]:
        """The items of a header that is a list."""
        return [item for line in self.lines(name) for item in split(line, ",")]

    @property
    def via(self) -> Via:
        return Via.parse(next(iter(self.all("via")), ""))

    @property
    def sender(self) -> Address:
        return Address.parse(self.get("from"))

    @property
    def to(self) -> Address:
        return Address.parse(self.get("to"))

    @property
    def cseq(self) -> tuple[int, str]:
        if not (found := re.fullmatch(r"0*([0-9]{1,10})\s+(\S+)", self.get("cseq"))):
            raise Malformed("the CSeq header is malformed")
        return int(found[1]), found[2]

    @property
    def content_type(self) -> str:
        return self.get("content-type").partition(";")[0].strip().lower()

    def response(self, status: int, tag: str = "") -> "Message":
        names = ("via", "from", "to", "call-id", "cseq", *("record-route",) * (100 < status < 300))
        tagged = f";tag={tag}" if tag and not self.to.tag else ""
        headers = [
            (name, value + tagged * (name.lower() == "to"))
            for name, value in self.headers
            if name.lower() in names
        ]
        return Message(status=status, reason=_REASONS.get(status, "Refused"), headers=headers)

    def __bytes__(self) -> bytes:
        first = f"{self.method} {self.uri} SIP/2.0"
        lines = [first if self.method else f"SIP/2.0 {self.status} {self.reason}"]
        lines += [
            f"{name}: {value}" for name, value in self.headers if name.lower() != "content-length"
        ]
        lines += [f"Content-Length: {len(self.body)}", "", ""]
        return "\r\n".join(lines).encode(errors="surrogateescape") + self.body


def read_head(data: bytes) -> tuple[Message, int, int | None] | None:
    """A message with no body yet, where that starts, and its stated length. Or None, so far."""
    if not (gap := re.search(rb"\n\r?\n", data)):
        return None
    text = data[: gap.start()].decode(errors="surrogateescape").removesuffix("\r")
    first, *lines = re.split(r"\r?\n", re.sub(r"\r?\n[ \t]+", " ", text))
    if request := _REQUEST.fullmatch(first):
        message = Message(request[1], request[2])
    elif response := _STATUS.fullmatch(first):
        message = Message(status=int(response[1]), reason=response[2] or "")
    else:
        raise Malformed("it is not SIP")
    if len(lines) > MAX_HEADERS:
        raise Malformed(f"it has over {MAX_HEADERS} headers")
    for line in lines:
        if len(line) <= MAX_LINE and (header := _HEADER.fullmatch(line)):
            name = _SHORT.get(header[1].lower(), header[1])
            message.headers.append((name, header[2].strip(" \t")))
    lengths = {number(each) for each in message.lines("content-length")}
    if None in lengths or len(lengths) > 1:
        raise Malformed("the Content-Length is malformed")
    return message, gap.end(), next(iter(lengths), None)


def checked(message: Message) -> Message:
    """It has the headers that every message must have."""
    _, _, _, (_, method) = message.via, message.sender, message.to, message.cseq
    if not message.get("call-id") or message.method not in ("", method):
        raise Malformed("the Call-ID is missing, or the CSeq is for another method")
    return message


def parse(datagram: bytes) -> Message:
    if not (head := read_head(datagram := datagram.lstrip(b"\r\n"))):
        raise Malformed("its headers do not end")
    message, start, length = head
    message.body = datagram[start:][:length]
    if len(message.body) < (length or 0):
        raise Malformed("its body is cut short")
    return checked(message)
