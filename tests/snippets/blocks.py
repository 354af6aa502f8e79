"""Finds the fenced blocks of the manual, and the `offhook` commands in them."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = "127.0.0.1:8000"  # the manual's server, for which a test puts its own


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file(self):
        """The name to save it under, if its first line gives one."""
        named = re.match(r"# ([\w.-]+\.(?:py|yaml))\n", self.text)
        return named[1] if named else None


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[1], textwrap.dedent(found[2]))
        for found in re.finditer(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text)
        if not languages or found[1] in languages
    ]


def everywhere(*languages):
    return [block for page in PAGES for block in blocks(page, *languages)]


def save_files(page, folder, address=ADDRESS):
    for block in blocks(page):
        if block.file:
            (folder / block.file).write_text(block.text.replace(ADDRESS, address), encoding="utf-8")


def commands(block):
    """The words of each simple command in a shell block."""
    text = re.sub(r"\$\([^()]*\)", "SUBSTITUTED", block.text.replace("\\\n", " "))
    for line in text.splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if word and not word.strip(";&|()<>"):
                yield from [words] if words else []
                words = []
            else:
                words.append(word)
