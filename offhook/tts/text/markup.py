"""Removes what is meant for a screen from a stream of text: markdown, tags, code, emoji, URLs."""

import html
import re

from offhook.tts.text.layout import INDENT, LINE_END
from offhook.tts.text.window import Window

_EMOJI = (
    "\U0001f000-\U0001faff\U000e0020-\U000e007f\u2300-\u23ff\u2500-\u27bf\u2b00-\u2bff"
    "\ufe0e\ufe0f\u20e3©®™ℹ"
)
_INVISIBLE = (
    "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"
    "\ufeff\ufffd\ud800-\udfff"
)
_HYPHENS = "\u2010\u2011\u2012"  # chat models put these in phone numbers, dates and codes
_SPECIAL = re.compile(
    rf"[\n*_~`\\\[\]<&|•{_EMOJI}{_INVISIBLE}{_HYPHENS}]|(?<!\S)!|(?<![^\W_])[hHwW]"
    r"|(?<=[\d\[]m)[hHwW]"  # a URL may follow a terminal's colour
)
_PARAMETERS = re.compile(r"[0-?]{0,64}")  # of a terminal's control sequence
_COMMAND = re.compile(r"[^\x07\x1b\n]{0,2000}")  # a window's title, or a link's address
_PICTURES = re.compile(f"[{_EMOJI}][{_EMOJI}\u200d]{{0,32}}")
_UNSEEN = re.compile(f"[{_INVISIBLE}]")
_REPEAT = re.compile(r"(.)\1{0,15}")
_RULE = re.compile(r"[-=*_|:+ \t\r]{0,400}")
_NAME = re.compile(r"[\w:|-]{0,40}")
_ATTRIBUTES = re.compile(r"[^<>]{0,1000}")
_ENTITY = re.compile(r"#?\w{0,10}")
_NOTE = re.compile(r"\^?\d{0,3}")
_ALT = re.compile(r"[^\]\n]{0,300}")
_URL = re.compile(r"[!#-;=?-Z\\^-_a-z~]{0,2000}")
_ADDRESS = re.compile(r"(?:https?://)?(?:[^/@]*@)?(?:www\.)?([\w.-]*)(.*)", re.IGNORECASE)
_LONGEST_URL = 60  # nobody takes down a longer one by ear
_DIALLING = ("dial ", "press ", "call ", "marque ", "pulse ")  # "*67" is then no emphasis
_TARGET = re.compile(r"[()\n]")
_HIDDEN_TAGS = {"think", "thinking", "thought", "reasoning", "tool_call", "script", "style", "pre"}
_BLOCK_TAGS = {"br", "p", "div", "li", "tr", "hr", "ul", "ol", "h1", "h2", "h3", "h4", "h5", "h6"}


class Markup:
    """Gives the plain text, and for each of its characters an offset into the text fed."""

    def __init__(self, start: int = 0) -> None:
        self._window = Window(start)
        self._line_start = True
        self._block = False  # in a heading, list item or table row, which ends with its line
        self._code = False  # in inline code
        self._emphasis = False
        self._hidden_until = ""
        self._target_depth = 0  # the open brackets of a link's address
        self._plain: list[str] = []
        self._offsets: list[int] = []

    @property
    def position(self) -> int:
        """How much of the text fed has been dealt with."""
        return self._window.position

    def feed(self, text: str, last: bool = False) -> tuple[str, list[int]]:
        self._window.scan(text, last, self._step)
        result = "".join(self._plain), self._offsets
        self._plain, self._offsets = [], []
        return result

    def _put(self, text: str, at: int) -> None:
        self._plain.append(text)
        self._offsets += [at] * len(text)

    def _keep(self, start: int, end: int) -> int:
        self._plain.append(self._window.text(start, end))
        self._offsets += range(start, end)
        return end

    def _step(self, at: int) -> int:
        """Deal with the text at `at` and return where to go on. State changes once decided."""
        window = self._window
        if self._hidden_until:
            return self._hidden()
        if self._target_depth:
            return self._target()
        if window.at(at) == "\x1b":
            return self._escape(at)
        if self._line_start:
            return self._line_prefix(at)
        window.seek(_SPECIAL)
        if window.position > at:
            return self._keep(at, window.position)
        char = window.at(at)
        if char == "\n":
            self._put(LINE_END if self._block else "\n", at)
            self._line_start, self._block, self._code, self._emphasis = True, False, False, False
            return at + 1
        if char in "hHwW":
            return self._url(at)
        if _UNSEEN.match(char):
            return at + 1
        if char in _HYPHENS:
            self._put("-", at)
            return at + 1
        if char in "`~":
            return self._code_mark(at)
        if not char.isascii():
            end = at + len(window.run(_PICTURES, at) or char)
            if char == "•":
                self._put(LINE_END, at)
            elif window.at(at - 1).strip() and window.at(end).isalnum():
                self._put(" ", at)
            return end
        if self._code:
            return self._keep(at, at + 1)
        if char in "*_":
            return self._emphasis_mark(at)
        if char in "![]":
            return self._link(at)
        return self._tag(at) if char == "<" else self._symbol(at)

    def _hidden(self) -> int:
        window, closer = self._window, self._hidden_until
        if not window.seek(re.compile(re.escape(closer[0]))):
            return window.end
        if not window.has(closer, window.position):
            return window.position + 1
        self._hidden_until = ""
        self._put(" ", window.position + len(closer))
        self._line_start = True
        return window.position + len(closer)

    def _target(self) -> int:
        window = self._window
        if not window.seek(_TARGET):
            return window.end
        char = window.at(window.position)
        self._target_depth += {"(": 1, ")": -1, "\n": -self._target_depth}[char]
        return window.position + (char != "\n")

    def _escape(self, at: int) -> int:
        """Drop a terminal's escape sequence, such as a colour in a program's output."""
        window = self._window
        kind = window.at(at + 1)
        if kind == "[":
            end = at + 2 + len(window.run(_PARAMETERS, at + 2))
            return end + ("@" <= window.at(end) <= "~")
        if kind == "]":  # what closes it is dropped in its turn
            return at + 2 + len(window.run(_COMMAND, at + 2))
        if kind in ("(", ")") and window.at(at + 2).isalnum():
            return at + 3
        return at + 1 + (kind in ("\\", "7", "8", "=", ">"))

    def _line_prefix(self, at: int) -> int:
        """Drop a rule, or the mark of a heading, quotation, list item or table row."""
        window = self._window
        start = at + len(window.run(INDENT, at))
        char = window.at(start)
        if char == ">" and not window.at(start + 1).isdigit():
            return start + 1
        rule = window.run(_RULE, start)
        mark = window.run(_REPEAT, start) if char in ("#", "-", "*", "+") else ""
        if len(rule.strip()) >= 3 and window.at(start + len(rule)) in ("\n", ""):
            end = start + len(rule)
        elif char == "|":
            end = start + 1
        elif mark and (char == "#" or len(mark) == 1) and window.at(start + len(mark)) == " ":
            end = start + len(mark) + 1
            end += 4 * (window.has("[ ] ", end) or window.has("[x] ", end))
        else:
            self._line_start = False
            return at
        self._put(LINE_END, at)
        self._line_start, self._block = False, True
        return end

    def _code_mark(self, at: int) -> int:
        run = self._window.run(_REPEAT, at)
        if len(run) >= 3:
            self._put(LINE_END, at)
            self._hidden_until = run
        elif run == "~":
            return self._keep(at, at + 1)
        elif run[0] == "`":
            self._code = not self._code
        return at + len(run)

    def _emphasis_mark(self, at: int) -> int:
        window = self._window
        run = window.run(_REPEAT, at)
        end = at + len(run)
        before, after = window.at(at - 1), window.at(end)
        inside = before.isalnum() and after.isalnum() and (before + after).isascii()
        if run[0] == "_":
            joins = before.isalnum() and (after.isalnum() or after == "@")
            return self._keep(at, end) if joins else end
        key = run == "*" and before == " " and after != "" and after in ".,?"  # "press *."
        key |= run == "*" and after.isdigit() and window.behind().lower().endswith(_DIALLING)
        spaced = before == " " == after and len(run) <= 2
        product = inside and (len(run) == 1 or (before + after).isdigit())
        if spaced or key or (product and not self._emphasis):
            return self._keep(at, end)
        self._emphasis = after.isalnum() and not before.isalnum()
        return end

    def _link(self, at: int) -> int:
        """A label passes as it arrives, so a bracket that opens no link delays nothing."""
        window = self._window
        char = window.at(at)
        if char == "!":
            if window.at(at + 1) != "[":
                return self._keep(at, at + 1)
            return at + 2 + len(window.run(_ALT, at + 2))
        if char == "]":
            if window.at(at + 1) != "(":
                return at + 1
            self._target_depth = 1
            return at + 2
        note = window.run(_NOTE, at + 1)
        end = at + len(note) + 2
        indexed = window.at(at - 1).isalnum()
        if note and window.at(end - 1) == "]" and (note[0] == "^" or not indexed):
            return end - 1  # a footnote or citation
        if indexed:
            self._put(" ", at)
        return at + 1

    def _tag(self, at: int) -> int:
        window = self._window
        if window.has("<!--", at):
            self._hidden_until = "-->"
            return at + 4
        if window.has("<http", at):
            return at + 1
        closing = window.at(at + 1) == "/"
        name = window.run(_NAME, at + 1 + closing).lower()
        end = at + 1 + closing + len(name)
        if window.at(end) == " ":  # attributes, unless this is "a <b and c"
            attribute = window.run(_NAME, end + 1)
            if window.at(end + 1 + len(attribute)) == ("=" if attribute else "/"):
                end += len(window.run(_ATTRIBUTES, end))
        end += window.at(end) == "/"
        if window.at(end) != ">" or not (name[:1].isalpha() or name[:1] == "|"):
            return self._keep(at, at + 1)
        if name in _HIDDEN_TAGS and not closing and window.at(end - 1) != "/":
            self._hidden_until = f"</{name}>"
            self._put(" ", at)
        elif name in _BLOCK_TAGS:
            self._put(LINE_END, at)
        elif name in ("td", "th") and closing:
            self._put(", ", at)
        return end + 1

    def _symbol(self, at: int) -> int:
        window = self._window
        char = window.at(at)
        if char == "&":
            entity = f"&{window.run(_ENTITY, at + 1)};"
            plain = html.unescape(entity)
            if window.at(at + len(entity) - 1) == ";" and len(plain) == 1:
                self._put("" if _PICTURES.match(plain) else plain, at)
                return at + len(entity)
        elif char == "|":
            after = window.at(at + 1 + len(window.run(INDENT, at + 1)))
            self._put("" if after in ("\n", "") else ", ", at)
            return at + 1
        elif (escaped := window.at(at + 1)) and escaped in "\\`*_{}[]()#+-.!|$<>~":
            return at + 2 if escaped in "()[]*_`" else self._keep(at + 1, at + 2)
        return self._keep(at, at + 1)

    def _url(self, at: int) -> int:
        """Keep a URL from its host on, or only the host of a long one."""
        window = self._window
        if not any(window.has(prefix, at) for prefix in ("http://", "https://", "www.")):
            return self._keep(at, at + 1)
        url = window.run(_URL, at)
        bracketed = window.at(at - 1) == "<" and window.at(at + len(url)) == ">"
        url = url.rstrip(".,;:!?'*_" + ("" if "(" in url else ")"))
        if address := _ADDRESS.match(url):
            short = len(url) - address.start(1) <= _LONGEST_URL
            self._keep(at + address.start(1), at + address.end(2 if short else 1))
        return at + len(url) + bracketed
