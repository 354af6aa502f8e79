"""Every fenced block of the manual is run, or else loaded by a parser for its language."""

import ast
import asyncio
import configparser
import inspect
import json
import re
import shutil
import subprocess
import sys
import tomllib
import types
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import yaml

import offhook
from offhook.commands.main import _parser
from offhook.core.settings import Settings
from tests.snippets.blocks import ADDRESS, PAGES, blocks, commands, everywhere, save_files
from tests.support.light import parrot

OTHER_VARIABLES = {"OFFHOOK_URL"}  # not settings of a server
PLAIN = {"", "text"}  # output and diagrams
SCRIPTS = ("js", "jsx", "ts", "tsx")


def check_settings(agent=None, *, recogniser=None, synthesizer=None, chat=None, **settings):
    """Stands for `offhook.serve`, which would never return."""
    Settings.checked(**settings)


async def call(function):
    """Plain code runs in a thread, since it may call the test's server or `asyncio.run`."""
    await (function() if inspect.iscoroutinefunction(function) else asyncio.to_thread(function))


async def execute(block, text, names):
    """Run a block, and then the tests that it has defined."""
    source = "\n" * block.line + text  # so that a traceback shows the page's own lines
    code = compile(source, str(block.page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    before = dict(names)
    await call(types.FunctionType(code, names))
    for name, value in list(names.items()):
        if name.startswith("test_") and value is not before.get(name):
            await call(value)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
async def test_python_runs(page, folder, serve, loopback_only, monkeypatch):
    own = blocks(page, "python")
    if any("fastapi" in block.text for block in own):
        pytest.importorskip("fastapi")
    address = ADDRESS
    if any(ADDRESS in block.text for block in own):
        address = (await serve()).url.removeprefix("http://").rstrip("/")
    if any("ScriptedCaller(" in block.text for block in own):
        from offhook.testing import ScriptedCaller

        async with ScriptedCaller(parrot) as caller:  # downloads its models while that is allowed
            await caller.say("Hello.")
    loopback_only()
    save_files(page, folder, address)
    module = types.ModuleType("snippet")
    module.offhook = offhook
    monkeypatch.setitem(sys.modules, "snippet", module)
    monkeypatch.setattr(offhook, "serve", check_settings)
    for block in own:
        await execute(block, block.text.replace(ADDRESS, address), vars(module))
    defined = set(re.findall(r"(?m)^(?:async def|def|class) (\w+)", "".join(b.text for b in own)))
    assert defined <= vars(module).keys()


@pytest.mark.parametrize("block", everywhere("sh"), ids=str)
def test_commands_parse_and_their_settings_are_valid(block, folder, monkeypatch):
    done = subprocess.run(["bash", "-n"], input=block.text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in commands(block):
        words = words[words[0] == "export" :]
        while words and (variable := re.fullmatch(r"([A-Z_]+)=(.*)", words[0])):
            name, value = variable.groups()
            if name.startswith("OFFHOOK_") and name not in OTHER_VARIABLES:
                assert name.removeprefix("OFFHOOK_").lower() in Settings.model_fields
                if "..." not in value:  # which stands for the reader's own
                    monkeypatch.setenv(name, value)
            del words[0]
        if words and words[0].startswith("--"):  # flags shown alone are those of `serve`
            words = ["offhook", "serve", *words]
        given = {}
        if words[:1] == ["offhook"] and "--help" not in words:
            given = vars(_parser().parse_args(words[1:]))
        Settings.checked(**{name: given[name] for name in given.keys() & Settings.model_fields})


def load_json(text):
    """One value, or one on each line."""
    try:
        return json.loads(text)
    except ValueError:
        return [json.loads(line) for line in text.splitlines()]


def load_ini(text):
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read_string(text)
    return parser.sections()


LOADERS = {
    "ini": load_ini,
    "json": load_json,
    "toml": tomllib.loads,
    "xml": lambda text: list(ElementTree.fromstring(text).iter()),
    "yaml": yaml.safe_load,
}


@pytest.mark.parametrize("block", everywhere(*LOADERS), ids=str)
def test_data_loads(block):
    loaded = LOADERS[block.language](block.text)
    assert loaded and isinstance(loaded, dict | list)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
def test_prometheus_takes_the_queries_and_the_configuration(tmp_path):
    rules = [{"record": "example", "expr": block.text} for block in everywhere("promql")]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    (config,) = (block for block in everywhere("yaml") if "scrape_configs" in block.text)
    (tmp_path / "config").write_text(config.text)
    for words in ["rules", "rules"], ["config", "--syntax-only", "config"]:
        done = subprocess.run(["promtool", "check", *words], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert rules


def script_errors(text, language, folder):
    """Node checks plain JavaScript, and esbuild the languages that must be compiled."""
    (path := folder / f"snippet.{'mjs' if language == 'js' else language}").write_text(text)
    command = ["node", "--check"] if language == "js" else ["esbuild"]
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]} on PATH")
    done = subprocess.run([*command, path], capture_output=True, text=True, cwd=folder)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("block", everywhere(*SCRIPTS), ids=str)
def test_scripts_parse(block, tmp_path):
    assert not script_errors(block.text, block.language, tmp_path)


class Tags(HTMLParser):
    VOID = frozenset({"br", "hr", "img", "input", "link", "meta"})

    def __init__(self):
        super().__init__()
        self.open, self.scripts = [], []

    def handle_starttag(self, tag, attrs):
        self.open += [] if tag in self.VOID else [tag]

    def handle_endtag(self, tag):
        assert tag in self.VOID or self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1:] == ["script"]:
            self.scripts.append(data)


@pytest.mark.parametrize("block", everywhere("html"), ids=str)
def test_html_closes_its_tags_and_its_scripts_parse(block, tmp_path):
    tags = Tags()
    tags.feed(block.text)
    assert not tags.open and not tags.rawdata.strip()
    assert not any(script_errors(script, "js", tmp_path) for script in tags.scripts)


def test_no_block_is_in_a_language_that_nothing_checks():
    known = {"python", "sh", "html", "promql", *LOADERS, *SCRIPTS, *PLAIN}
    assert not [str(block) for block in everywhere() if block.language not in known]
