"""Settings and keys from `.env`."""

import pytest

from tests.support.commands import offhook, python

SHOWS = """
import os
from offhook.core.settings import Settings
from offhook.engines.spec import engine_spec

async def agent(call, said):
    yield said

print(engine_spec(Settings(llm="openai:any"), "llm").key, os.environ["SHOP"])
"""
ENV = (
    '\ufeffexport OFFHOOK_GREETING="From # the file."\r\n'
    "# a comment\r\n"
    "OPENAI_API_KEY='sk-$file'\r\n"
    "SHOP = café  # another\r\n"
    "OFFHOOK_MAX_CALLS=\r\n"
)


@pytest.mark.parametrize(
    ("variables", "flags", "greeting"),
    [
        ({}, [], "From # the file."),
        ({"OFFHOOK_GREETING": "Variable."}, [], "Variable."),
        ({"OFFHOOK_GREETING": "Variable."}, ["--greeting", "Flag."], "Flag."),
    ],
)
async def test_flags_beat_variables_which_beat_the_file(
    tmp_path, monkeypatch, variables, flags, greeting
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (tmp_path / ".env").write_bytes(ENV.encode())
    (tmp_path / "shows.py").write_text(SHOWS)
    done = await offhook(tmp_path, "chat", "shows.py:agent", *flags, **variables)
    assert done.out.splitlines()[:2] == ["sk-$file café", f"agent: {greeting}"] and not done.err


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
async def test_another_encoding_gets_one_line(tmp_path, encoding):
    (tmp_path / ".env").write_text("SHOP=café", encoding)
    done = await offhook(tmp_path, "serve")
    assert done == (1, "", "offhook: cannot read .env: save it as UTF-8 text\n")


@pytest.mark.parametrize(
    ("name", "said"),
    [("OFFHOOK_LLM_ULR", "is it OFFHOOK_LLM_URL?"), ("OFFHOOK_SHOP", "not one of offhook's")],
)
async def test_a_name_that_is_no_setting_is_pointed_out(tmp_path, name, said):
    (tmp_path / ".env").write_text(f"{name}=1")
    done = await offhook(tmp_path, "new", "shop")
    assert done.status == 0 and name in done.err and said in done.err


async def test_the_address_for_dialling_is_no_mistake(tmp_path):
    (tmp_path / ".env").write_text("OFFHOOK_URL=http://127.0.0.1:8000")
    assert not (await offhook(tmp_path, "new", "shop")).err


async def test_a_virtual_environment_of_that_name_is_passed_over(tmp_path):
    (tmp_path / ".env").mkdir()
    assert (await offhook(tmp_path, "new", "shop")).status == 0


async def test_serve_in_a_program_reads_it_too(tmp_path):
    (tmp_path / ".env").write_text("OFFHOOK_PORT=eighty")
    done = await python(tmp_path, "-c", "import offhook; offhook.serve()")
    assert "OffhookError: OFFHOOK_PORT" in done.err
