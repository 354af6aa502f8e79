"""Tells a line that stands alone (a heading, an item) from prose that was wrapped."""

import re
from typing import Literal

from offhook.core.languages import Language
from offhook.tts.text.stops import NEXT_WORD, Stop, last_words, opens_sentence, stop_after
from offhook.tts.text.window import Window

Kind = Literal["clause", "sentence", "paragraph"]

LINE_END = "\u2028"  # a line break that is never a mere wrap
BULLETS = "•⁃‣◦▪●"
INDENT = re.compile(r"[ \t\r]{0,40}")
_TOKEN = re.compile(r"\S{0,8}")
_LINE = re.compile(r"[^\n.!?]{0,80}")
_BLOCK = re.compile(rf"[-*+>]$|#+$|[{BULLETS}|]|```|---|\*\*|\(?(\d{{1,3}}|[a-z])(\.\)?|\))$")


def line_break(
    window: Window, line_start: int, sentence_start: int, language: Language
) -> Kind | None:
    """The break, if any, that the newline at the window's position makes."""
    at = window.position
    line = window.behind(max(line_start, sentence_start)).rstrip("\r")
    if window.at(at) == LINE_END or line.lstrip().startswith(("# ", "##", "|", "```")):
        return "sentence"
    if line.rstrip(" *").endswith((":", "：")):
        return "sentence"
    start = at + 1 + len(window.run(INDENT, at + 1))
    first = window.at(start)
    if first == "\n":
        return "paragraph"
    if not line.strip():
        return None
    if _BLOCK.match(window.run(_TOKEN, start)):
        return "sentence"
    words = last_words(line.rstrip())
    if line.rstrip().endswith((*",-，、の",)) or words[-1] in language.joiners:
        return None
    if line.endswith(".") and stop_after(line[:-1], language) is Stop.NEVER:
        return None
    if first.islower():
        # A few words on a line, then another line that ends no sentence, are a list.
        short = len(line.split()) <= 3 and line[-1] != " " and sentence_start >= line_start - 1
        listed = short and window.at(start + len(window.run(_LINE, start))) in ("\n", "")
        return "sentence" if listed else None
    item = _BLOCK.match(line.split()[0])
    wrapped = at - line_start >= 50 and not item
    goes_on = wrapped and not opens_sentence(window.run(NEXT_WORD, start), language)
    return None if goes_on else "sentence"
