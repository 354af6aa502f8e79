"""Reads YAML with every value kept as the text that was typed, and knows the line of each."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from offhook.core.errors import OffhookError

Place = tuple[str | int, ...]

_QUOTE = "put it in quotes"
_MOST_VALUES = 200_000  # aliases can multiply them


class Unquoted(str):
    """Text that was typed without quotes, and so may stand for a number."""


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        self._typed = path.suffix.lower() != ".json"
        try:
            source = path.read_bytes()
            if not self._typed:  # JSON may be indented with tabs, and YAML may not
                source = source.replace(b"\t", b" ")
            root = yaml.compose(source, yaml.BaseLoader)
            if root is None:
                raise OffhookError(f"{path} is empty")
            self.data = self._value(root, (), root)
        except OSError as error:
            raise OffhookError(f"cannot read {path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = source.count(b"\n", 0, error.position) + 1
            raise self._at(line, "this is not plain text; save the file as UTF-8") from None
        except RecursionError:
            raise OffhookError(f"{path} is nested too deeply") from None

    def error(self, place: Iterable[str | int], message: str) -> OffhookError:
        """Steps of `place` that the file lacks are passed over."""
        known: Place = ()
        for step in place:
            if (*known, step) in self._lines:
                known = (*known, step)
        return self._at(self._lines[known], message)

    def _value(self, node: yaml.Node, place: Place, named_by: yaml.Node) -> Any:
        self._lines[place] = _line(named_by)
        if len(self._lines) > _MOST_VALUES:
            raise OffhookError(f"{self.path} has more than {_MOST_VALUES:,} values")
        if not node.tag.startswith("tag:yaml.org"):
            raise self._at(_line(node), f"a text begins with {node.tag}; {_QUOTE}")
        if isinstance(node, yaml.ScalarNode):
            return self._text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(each, (*place, n), each) for n, each in enumerate(node.value)]
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._at(_line(key), f"a text begins with a bracket; {_QUOTE}")
            if key.value in own:
                first = self._lines[(*place, key.value)]
                raise self._at(_line(key), f"{key.value} was already given on line {first}")
            own[key.value] = self._value(value, (*place, key.value), key)
        return own.pop("<<") | own if isinstance(own.get("<<"), dict) else own

    def _text(self, node: yaml.ScalarNode) -> str:
        if node.style:  # JSON writes an emoji as two escapes
            return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        end: Any = node.end_mark
        if lost := re.compile(r" +#\w+").match(end.buffer, end.pointer):
            advice = "put the text in quotes, or a space after the #"
            raise self._at(_line(node), f"{lost[0].strip()} would be a comment; {advice}")
        if self._typed and re.compile(r"(?<=\d),\d{3}\b").match(end.buffer, end.pointer):
            advice = "put the number in quotes, or a space after the comma"
            raise self._at(_line(node), f"the comma after {node.value} would split it; {advice}")
        return Unquoted(node.value)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> OffhookError:
        context, problem = error.context or "", str(error.problem)
        unclosed = re.search("quoted|simple key", context)  # noticed only on a later line
        mark = error.context_mark if unclosed else error.problem_mark
        advice = "check the indentation, and put text that has punctuation in quotes"
        advice = "indent with spaces, not tabs" if r"'\t'" in problem else advice
        if "single document" in context:
            problem, advice = "a second document begins", "a file may have only one"
        return self._at(mark.line + 1 if mark else 1, f"{problem}; {advice}")

    def _at(self, line: int, message: str) -> OffhookError:
        return OffhookError(f"{self.path}, line {line}: {message}")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
