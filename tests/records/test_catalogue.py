"""Searching and filtering a folder of records."""

import json
import os
import shutil

import pytest

from offhook.records import catalogue, format
from offhook.records.summary import summarise
from tests.support.records import FAILURE, append, copy, ended, exchange, rewrite


@pytest.fixture
def listing(url, http):
    async def listing(**query):
        async with http.get(f"{url}records", params=query) as response:
            found = await response.json()
        return {**found, "names": "".join(each["name"] for each in found["records"])}

    return listing


@pytest.fixture
def calls(tmp_path):
    copy(tmp_path, "a")
    metadata = '{"from":"+14155550123","plan":"gold"}'
    tool = {"t": 1, "id": "1", "name": "book_visit"}
    rewrite(
        copy(tmp_path, "b", '{"table":"7"}', metadata),
        {"t": 0, "type": "transcript", "turn": 1, "text": "eye wand", "final": False},
        *exchange("I want Monday, at the usual price.", "That’s booked. Ring 020 7946 0958."),
        {"type": "tool_call", **tool, "arguments": json.dumps({"name": "Zoë"})},
        {"type": "tool_result", **tool, "result": "Error: no room", "outcome": "error"},
        ended("agent"),
    )
    rewrite(copy(tmp_path, "c", "call_sample", "call_9f3e"), FAILURE, ended())
    fake = {"t": 1, "type": "app", "data": {"type": "failure"}}
    os.utime(rewrite(copy(tmp_path, "d"), fake) / format.AUDIO, (0, 0))
    os.utime(rewrite(copy(tmp_path, "e")) / format.AUDIO, (2**32, 2**32))
    copy(tmp_path, "f", '"version":1', '"version":2')
    (tmp_path / "notes.txt").touch()


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("", "fedcba"),
        ("CAFE", "a"),
        ("booked monday", "b"),
        ("booked café", ""),
        ('"want monday"', "b"),
        ('"monday want"', ""),
        ("that's", "b"),
        ("wand", ""),
        ("euros", ""),
        ("9f3e", "c"),
        ("(415) 555-0123", "b"),
        ("+1 415 555 0123", "b"),
        ("02079460958", "b"),
        ("plan=gold", "b"),
        ("price", "ba"),
        ("tool:price", "a"),
        ("tool:book zoe", "b"),
        ("tool:", "ba"),
        ("no room", "b"),
        ("service down", "c"),
        ('.* [ \\ "', ""),
    ],
)
async def test_a_search(calls, listing, typed, names):
    assert (await listing(q=typed))["names"] == names


async def test_filters(calls, listing):
    assert (await listing(failed="on"))["names"] == "cb"
    assert (await listing(failed="on", ending="caller"))["names"] == "c"
    assert (await listing(failed="on", q="monday"))["names"] == "b"
    endings = {
        "caller": "ca",
        "agent": "b",
        "cut short": "d",
        "in progress": "e",
        "unreadable": "f",
    }
    for ending, names in endings.items():
        assert (await listing(ending=ending))["names"] == names
    assert (await listing())["endings"] == {name: len(names) for name, names in endings.items()}


async def test_a_row_shows_where_the_words_were_found(tmp_path, listing):
    rewrite(copy(tmp_path, "a"), *exchange("One\ntwo", "So. " * 99 + "Voilà!"))
    [row] = (await listing(q="voila"))["records"]
    assert row["excerpt"].startswith("…") and row["excerpt"].endswith("So. Voilà!")


@pytest.mark.parametrize("page_size", [2])
async def test_a_long_list_comes_in_pages(calls, listing):
    assert [(await listing(pages=n))["names"] for n in (1, 2, 9)] == ["fe", "fedc", "fedcba"]
    assert (await listing())["found"] == 6


async def test_thousands_are_read_newest_first_and_only_once(tmp_path, listing, monkeypatch):
    timeline, read = (copy(tmp_path, "0000") / format.TIMELINE).read_text(), []
    for n in range(1, 2000):
        (record := tmp_path / f"{n:04}").mkdir()
        (record / format.TIMELINE).write_text(timeline.replace("café", "tea"))
    monkeypatch.setattr(catalogue, "summarise", lambda path: read.append(path) or summarise(path))
    first = await listing()
    assert first["records"][0]["name"] == "1999"
    assert (len(read), first["total"]) == (catalogue.BATCH, 2000)
    while (found := await listing(q="café"))["unread"]:
        assert not found["records"]
    assert (found["names"], len(read)) == ("0000", 2000)

    append(tmp_path / "0500", *exchange("Un café.", ""))
    shutil.rmtree(tmp_path / "0000")
    assert ((await listing(q="café"))["names"], len(read)) == ("0500", 2001)
