"""Scenarios by text, from the command to its results."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from offhook.core.errors import OffhookError
from offhook.evals import transcript
from offhook.evals.checks import matches
from tests.support.standin_chat import StandinChat, calls, refusal, says


def one(caller, expect="{}", more=""):
    return f"scenarios:\n  - name: A\n    caller: {caller}\n    expect: {expect}\n    {more}\n"


def served_by(chat):
    return "--llm-url", chat.url, "--llm-model", "any"


@pytest.mark.parametrize(
    ("expect", "passed"),
    [
        ("called: book", True),
        ("called: {book: {seats: 2, day: 2026-01-02}}", True),
        ("called: {book: {seats: 3}}", False),
        ("called: {book: {seats: 9}}", False),  # it was tried, and failed
        ("called: cancel", False),
        ("not_called: cancel", True),
        ("not_called: {book: {seats: 3}}", True),
        ("not_called: {book: {seats: 9}}", False),
        ("state: {booking: {day: 2026-01-02, paid: no, code: 007}}", True),
        ("state: {booking: {code: 7}}", False),
        ("state: {lost: 1}", False),
    ],
)
async def test_tools_and_state(run, caplog, expect, passed):
    tries = [calls("book", json.dumps({"day": "2026-01-02", "seats": n})) for n in (9, 2)]
    async with StandinChat(*tries, says("Done.")) as chat:
        result = await run(one("A table", f"{{{expect}}}"), *served_by(chat), agent="booker")
    assert (result.verdicts, result.status) == ([passed], int(not passed))
    assert ("no tool named cancel; it has abort, book" in caplog.text) == ("cancel" in expect)


@pytest.mark.parametrize(
    ("wanted", "actual", "same"),
    [
        ("2", 2.0, True),
        ("2.0", 2, True),
        ("1", True, False),
        ("yes", "yes", True),
        ("true", "yes", False),
        ("Ada", "ada", True),
        ("Zoe\u0308\xa0Li", "Zoë Li", True),
        ("null", None, True),
        ("9007199254740993", 9007199254740992, False),
        (["a"], ["a", "b"], False),
        ({"a": "1"}, "a", False),
    ],
)
def test_typed_text_is_read_as_what_it_is_compared_with(wanted, actual, same):
    assert matches(wanted, actual) is same


async def test_what_was_said_is_found_by_whole_words(run):
    found, lacking = '[$5.00, "can’t BOOK", "/cost.*5/"]', '[no, can, "5", /^costs/]'
    result = await run(one("Hi", f"{{said: {found}, not_said: {lacking}}}"), agent="desk")
    assert result.verdicts == [True] * 7
    result = await run(one("Hi", f"{{said: {lacking}, not_said: {found}}}"), agent="desk")
    assert result.verdicts == [False] * 7
    assert 'wanted: says "no"\n     found: the agent said "It costs $5.00.' in result.printed


async def test_a_check_between_lines_sees_only_the_last_answer(run):
    result = await run(one("[yes, 007, expect: {said: [007, yes], state: {said: [yes, 007]}}, no]"))
    assert result.verdicts == [True, False, True]


@pytest.mark.parametrize(("transfer", "verdicts"), [("answered", [0, 1, 1]), ("busy", [1, 0, 0])])
async def test_a_transfer_and_the_end(run, transfer, verdicts):
    expect = "{said: nobody is free, ended: transferred, transferred: +1 555 0111}"
    text = one("nurse", expect, f"transfer: {transfer}")
    result = await run(text, "--dial-allow", "+1555", agent="desk")
    assert result.verdicts == verdicts


async def test_keys_app_events_metadata_and_silence(run):
    result = await run(one("[pin, press: 007]", "{state: {pin: 007}}"), agent="desk")
    assert result.verdicts == [True]
    script = "[send: {count: 2, code: 007}, Hi, wait: 70]"
    expect = "{said: [Got 3 and 007, you said hi], state: {table: 07}, ended: idle}"
    result = await run(one(script, expect, "metadata: {table: 07}"), agent="hooked")
    assert result.verdicts == [True] * 4


async def test_a_caller_cuts_in(run):
    result = await run(one("[Count, {say: Stop that now, after_words: 3}]"), agent="talker")
    first, second = result.lines("agent")
    assert (first["text"], first["cut_off"], second["cut_off"]) == ("One two three", True, False)


async def test_an_outbound_call_s_callee_speaks_first(run):
    result = await run(one('["Hello?", Fine]', more="outbound: true"))
    assert result.said("agent") == ["You said Hello?", "You said Fine"]


async def test_a_wait_is_timed_and_must_have_been_answered(run):
    assert (await run(one("slow", "{max_wait: 0.1}"), agent="desk")).verdicts == [False]
    assert (await run(one("slow", "{max_wait: 600}"), agent="desk")).verdicts == [True]
    result = await run(one("[ignored, Hi]", "{max_wait: 600}"), agent="desk")
    assert result.status == 1 and '"ignored" got no answer' in result.printed
    assert (await run(one("[wait: 1]", "{max_wait: 600}"))).verdicts == [False]


@pytest.mark.parametrize(
    ("agent", "text", "why"),
    [
        ("desk", one("crash"), "the agent failed: KeyError: 'slot'"),
        ("desk", one("[bye, Wait]"), "it ended as agent before step 2"),
        ("desk", one("never", more="timeout: 0.2"), "its timeout of 0.2 s"),
        ("hooked", one("Hi", more="metadata: {from: spam}"), "not you"),
    ],
)
async def test_a_call_that_goes_wrong_fails_with_the_cause(run, agent, text, why):
    result = await run(text, agent=agent)
    assert result.status == 1 and why in result.printed


async def test_a_model_plays_the_caller_until_it_hangs_up(run):
    async with StandinChat(says("Tea, now."), says("Bye. ", "[END]")) as chat:
        result = await run(one("{goal: Get tea, manner: Curt}"), *served_by(chat))
    assert result.said("caller") == ["Tea, now.", "Bye."]
    system, *rest = chat.requests[1].body["messages"]
    assert "Get tea" in system["content"] and "Curt" in system["content"]
    assert [(each["role"], each["content"]) for each in rest[1:]] == [
        ("assistant", "Tea, now."),
        ("user", "You said Tea, now."),
    ]


async def test_a_model_s_turns_are_limited(run):
    async with StandinChat(says("More.")) as chat:
        result = await run(one("{goal: Talk, max_turns: 2}"), *served_by(chat))
    assert result.said("caller") == ["More.", "More."]


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        (says("**Yes**, it was."), True),
        (says("NO. It never said yes."), False),
        (says("Nobody knows, yes."), False),
        (refusal("no such model"), False),
    ],
)
async def test_only_a_judge_s_yes_passes(run, answer, passed):
    async with StandinChat(answer) as judge:
        result = await run(one("Hi", "{judge: It was polite}"), "--judge-llm", judge.url)
    assert result.verdicts == [passed]
    question = judge.requests[0].body["messages"][-1]["content"]
    assert "agent: You said Hi" in question and "It was polite" in question


async def test_pass_rates_are_compared_with_each_scenario_s_last_run(run):
    text = "repeat: 4\n" + one("Hi", "{said: right}", "pass_rate: 75%")
    text += "  - {name: B, caller: Hi, expect: {said: right}}\n"
    result = await run(text, agent="fickle")
    assert result.status == 1
    assert "passed 3/4  A\n" in result.printed and "FAILED 3/4  B\n" in result.printed
    result = await run(text, "--only", "b", "--repeat", "2", agent="fickle")
    assert result.status == 0 and "passed 2/2  B (better, was 3/4)" in result.printed
    result = await run(text, "--only", "a")
    assert "FAILED 0/4  A (worse, was 3/4)" in result.printed
    kept = result.folder / "results.json"
    kept.write_text(kept.read_text()[:50])
    assert (await run(text, "--only", "a")).scenarios[0]["before"] is None
    with pytest.raises(OffhookError, match=r'no scenario .* has "z"'):
        await run(text, "--only", "z")


async def test_text_stays_text_in_the_report_and_the_xml(run):
    odd = "<img src=x> & ]]> {{7*7}} \x1b"
    scenarios = [{"name": odd, "caller": odd, "expect": {"not_said": odd}}]
    result = await run(json.dumps({"scenarios": [*scenarios, {"name": "B", "caller": "Hi"}]}))
    page = (result.folder / "report.html").read_text()
    assert "<img" not in page and "&lt;img src=x&gt; &amp; ]]&gt; {{7*7}}" in page
    (suite,) = ElementTree.parse(result.folder / "junit.xml").getroot()
    failed, passed = suite
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert failed.get("name") == odd.replace("\x1b", "\ufffd")
    assert "<img src=x>" in failed.find("failure").text and passed.find("failure") is None


def test_the_command_loads_no_speech_model_and_exits_with_the_verdict(tmp_path):
    agent = Path(__file__).with_name("agents.py")
    (tmp_path / "a.eval.yaml").write_text(f"agent: {agent}:parrot\n" + one("Hi", "{said: Bye}"))
    program = (
        "import sys; from offhook.commands.main import main; status = main(sys.argv[1:]); "
        "print(sorted({'torch', 'ctranslate2'} & set(sys.modules))); sys.exit(status)"
    )
    command = [sys.executable, "-c", program, "eval", "a.eval.yaml", "--tts", "missing:voice"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.endswith("eval-results/a/report.html\n[]\n")
    assert (tmp_path / "eval-results" / "a" / "junit.xml").is_file()


async def test_the_default_model_is_not_given_a_part_without_a_warning(run, caplog):
    with pytest.raises(OffhookError, match="missing"):  # before any model is loaded
        await run(one("{goal: Tea}", "{judge: Polite}"), "--judge-llm", "missing:model")
    assert "--caller-llm" in caplog.text and "--judge-llm" not in caplog.text


@pytest.mark.parametrize(
    ("said", "allowed", "passed"),
    [
        ("cold", "", True),
        ("cold", "+44", False),
        ("nurse", "", False),  # a warm transfer is dialled
        ("nurse", "+1555", True),
        ("cold to +15550111", "", False),  # the caller chose the number
        ("cold to +15550111", "+1555", True),
    ],
)
async def test_a_transfer_is_refused_as_by_a_server(run, monkeypatch, said, allowed, passed):
    monkeypatch.setenv("OFFHOOK_DIAL_ALLOW", allowed)
    result = await run(one(said, "{transferred: true}"), agent="desk")
    assert result.status == int(not passed)
    assert ("+15550111 is not in --dial-allow" in result.printed) != passed


@pytest.mark.parametrize(
    ("tool", "why"),
    [
        ("crash", "the tool failed (KeyError)"),
        ("abort", "the tool was cancelled"),
        ("dawdle", "no result within"),
        ("invented", "unknown tool"),
        ("decline", None),
    ],
)
async def test_a_tool_that_breaks_fails_the_call(run, tool, why):
    async with StandinChat(calls(tool, "{}"), says("Booked.")) as chat:
        result = await run(one("Hi", "{said: booked}"), *served_by(chat), agent="clumsy")
    assert result.verdicts == ([False, True] if why else [True])
    assert not why or why in result.printed


@pytest.mark.parametrize(
    ("words", "wait"),
    [
        (["One", " moment.", " Done."], 3),
        (["One", " moment.", " One", " moment.", " One", " latte."], 5),
        (["One", " latte."], 1),
        (["One"], 1),
        (["One", " moment."], None),
    ],
)
def test_a_wait_lasts_until_the_first_word_after_the_filler(monkeypatch, words, wait):
    monkeypatch.setattr(transcript, "time", clock := SimpleNamespace(monotonic=lambda: clock.now))
    written, clock.now = transcript.Transcript(lambda: "One moment."), 100
    with written.speaking("Hi"):
        pass
    written.note({"type": "latency", "turn": 1})
    for word in words:
        clock.now += 1
        written.note({"type": "word", "turn": 1, "text": word})
    written.note({"type": "reply", "turn": 1})
    assert written.lines[0].wait == wait


@pytest.mark.parametrize(("agent", "filler"), [("patient", "Un momento."), ("casual", "Hang on.")])
async def test_a_filler_is_no_answer(run, agent, filler):
    async with StandinChat(calls("linger", "{}"), says("")) as chat:
        text = one("Hola", "{max_wait: 600}", "language: es")
        result = await run(text, *served_by(chat), agent=agent)
    assert result.said("agent") == [filler] and '"Hola" got no answer' in result.printed


@pytest.mark.parametrize("name", ["junit.xml", "report.html", "results.json"])
async def test_another_program_s_file_is_not_overwritten(run, name):
    (theirs := (await run(one("Hi"))).folder / name).write_text('{\n "name": "offhook eval"}')
    with pytest.raises(OffhookError, match=f"{name} is not from offhook eval"):
        await run(one("Hi"))
    assert theirs.read_text() == '{\n "name": "offhook eval"}'
