"""Write docs/reference.md from the code. Run it with `python -m scripts.reference`."""

import argparse
import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import offhook
import offhook.testing
from offhook.commands.main import _COMMANDS
from offhook.core.settings import GROUPS, Settings, flag

PAGE = Path(__file__).parents[1] / "docs/reference.md"
SPELLED_OUT = ("Call", "App", "TurnOptions")  # a user sets their members, so each is listed


def render() -> str:
    parts = [
        "# Reference",
        "`python -m scripts.reference` generates this page from the code.",
        *commands(),
        *settings(),
        *names(),
    ]
    return "\n\n".join(parts) + "\n"


def commands() -> Iterator[str]:
    yield "## Commands"
    yield "A command also takes the [settings](#settings) that its `--help` lists."
    lines = []
    for name, (command, summary) in _COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.add_arguments(parser)
        lines.append(item(f"offhook {name}", f"{summary[0].upper()}{summary[1:]}."))
        for action in parser._actions:
            if action.dest not in Settings.model_fields and action.help != argparse.SUPPRESS:
                lines.append("  " + item(usage(action), (action.help or "") % vars(action)))
    yield "\n".join(lines)


def usage(action: argparse.Action) -> str:
    value = "|".join(action.choices or ()) or str(action.metavar or action.dest.upper())
    if not action.option_strings:
        return {"?": f"[{value}]", "+": f"{value}…", "*": f"[{value}…]"}.get(action.nargs, value)
    return ", ".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")


def settings() -> Iterator[str]:
    yield "## Settings"
    yield (
        "Each flag of `offhook serve` is also a variable, which may be in `.env`: `--max-calls` is "
        "`OFFHOOK_MAX_CALLS`, and `--no-speculate` is `OFFHOOK_SPECULATE=0`. Defaults are in "
        "brackets."
    )
    groups: dict[str, list[str]] = {}
    for name, field in Settings.model_fields.items():
        if name in GROUPS:
            lines = groups[GROUPS[name]] = []
        default = field.default
        written = flag(f"no_{name}" if default is True else name)
        shown = default if default and default is not True else None
        lines.append(item(written, str(field.description), shown))
    for heading, lines in groups.items():
        yield f"### {heading[0].upper()}{heading[1:]}"
        yield "\n".join(lines)


def names() -> Iterator[str]:
    yield "## Python"
    yield "These names keep working in later releases. Every other module is private."
    for name in SPELLED_OUT:
        yield f"### `{name}`"
        yield summary(offhook, name)
        yield "\n".join(members(getattr(offhook, name)))
    for module, heading in (offhook, "The rest of `offhook`"), (offhook.testing, "The test kit"):
        yield f"### {heading}"
        if module is not offhook:
            yield f"Import these from `{module.__name__}`."
        listed = [name for name in sorted(module.__all__) if name not in SPELLED_OUT]
        yield "\n".join(item(name, summary(module, name)) for name in listed)


def summary(module: Any, name: str) -> str:
    named = getattr(module, name)
    (described,) = getattr(named, "__metadata__", [named])  # of an `Annotated`, as `Email` is
    return first_paragraph(described.__doc__)


def members(cls: type) -> Iterator[str]:
    """From the source, since Python does not keep the docstrings of attributes."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    for node, after in itertools.pairwise([*body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            text = after.value.value if isinstance(after, ast.Expr) else ""
            default = getattr(node.value, "value", None)
            yield item(node.target.id, first_paragraph(text), default)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and cls is offhook.Call:
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            del node.args.args[0]
            awaited = "await " * isinstance(node, ast.AsyncFunctionDef)
            written = f"{awaited}call.{node.name}({ast.unparse(node.args)})"
            yield item(written, first_paragraph(ast.get_docstring(node)))


def first_paragraph(text: str | None) -> str:
    return inspect.cleandoc(text or "").split("\n\n")[0]


def item(code: str, text: str, default: object = None) -> str:
    shown = "" if default is None else f" [{str(default).removesuffix('.0')}]"
    return f"- `{code}`{shown}" + (f": {' '.join(text.split())}" if text else "")


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
