"""What a visitor types and clicks on the phone page is neither lost nor taken twice."""

import pytest
from playwright.async_api import expect

from offhook.http.tokens import TokenIssuer
from tests.support.browser import (  # noqa: F401
    emptied,
    needs_chromium,
    notice,
    press,
    quiet_call,
    status,
    visit,
    write,
)

# ruff: noqa: F811

pytestmark = needs_chromium

KEY = "k" * 32
# As when a connection dies unnoticed, the channel stays open and what it is given goes nowhere.
LOSE = "() => { RTCDataChannel.prototype.send = () => {}; }"
# The page's timers stand still, so a press comes within their time however slow the machine is.
FREEZE = "() => { window.setTimeout = (act, ms) => ms === 400 && queueMicrotask(act); }"
SPY = """() => {
  window.sent = [];
  const { send } = RTCDataChannel.prototype;
  RTCDataChannel.prototype.send = function (json) {
    sent.push(JSON.parse(json));
    send.call(this, json);
  };
}"""


def only_call(server):
    (session,) = server.calls.values()
    return session


async def answered_call(visit, server):
    page = await visit(server.url)
    await write(page, "hello")
    await expect(page.locator(".agent:not(.live) .heard")).to_have_text("You said hello")
    await expect(page.locator("#call")).to_be_enabled()
    return page


async def assert_ended_with_its_captions(page):
    await status(page, "ended")
    assert await page.evaluate("[peers.length, tracks.length]") == [1, 0]
    await expect(page.locator(".agent .heard")).to_have_text("You said hello")


@pytest.mark.parametrize("by", ["caller", "agent"])
async def test_a_hang_up_is_not_refused_when_the_call_has_already_gone(light, visit, by):
    async def late(route):
        await emptied(server)
        await route.continue_()

    page = await answered_call(visit, server := await light())
    await page.route("**/v1/calls/*", late)
    async with page.expect_response(lambda reply: reply.request.method == "DELETE") as deleted:
        if by == "caller":
            await press(page, "Hang up")
        else:
            only_call(server).end("agent")
    assert (await deleted.value).status == 204


async def test_a_message_sent_on_a_dying_line_comes_back(light, visit):
    server = await light()
    page = await answered_call(visit, server)
    await page.evaluate(LOSE)
    await write(page, "hello")
    await write(page, "my order is 12")
    unsent = page.locator(".unsent .bubble")
    await expect(unsent).to_have_text(["helloSending…", "my order is 12Sending…"])
    await page.get_by_label("Message").fill("and")
    only_call(server).end("dropped")
    await expect(unsent).to_have_text(["helloNot delivered", "my order is 12Not delivered"])
    await expect(page.get_by_label("Message")).to_have_value("hello my order is 12 and")


async def test_a_message_that_arrives_during_the_last_words_comes_back(light, visit):
    async def leaver(call, said):
        call.say("Goodbye, and thank you so very much for calling us today.", interruptible=False)
        call.hang_up()
        yield ""

    page = await visit((await light(leaver)).url)
    await write(page, "bye")
    await expect(page.locator(".agent")).to_contain_text("Goodbye")
    await write(page, "wait")
    await notice(page, "The agent ended the call")
    await expect(page.get_by_label("Message")).to_have_value("wait")


async def test_the_module_lists_what_the_server_has_not_confirmed(light, visit):
    page = await visit((await light()).url)
    await page.evaluate("""async () => {
      const { Call } = await import("./web/offhook.js");
      window.call = new Call();
      call.addEventListener("ended", ({ detail }) => (window.lost = detail.unsent));
      const connected = call.connect({ microphone: false });
      for (const text of ["yes", " yes\\u0085", "a\\n$& b"]) call.sendText(text);
      call.sendApp({ early: true });
      call.sendDtmf("#");
      await connected;
    }""")
    await page.wait_for_function("() => !call.unsent.length")
    await page.evaluate(LOSE)
    await page.evaluate("call.sendText('yes'); call.sendDtmf(1); call.sendApp([2]); call.hangUp()")
    assert await page.evaluate("lost") == [
        {"type": "text", "text": "yes"},
        {"type": "dtmf", "digit": "1"},
        {"type": "app", "data": [2]},
    ]


async def test_a_message_too_long_to_send_stays_in_the_box(light, visit):
    page = await answered_call(visit, await light())
    await page.evaluate("text.value = 'a'.repeat(4001); composer.requestSubmit()")
    await notice(page, "at most 4000 characters")
    await expect(page.get_by_label("Message")).to_have_value("a" * 4001)


async def test_a_visitor_who_is_typing_is_not_idle(light, visit):
    server = await light(idle_prompt=2, idle_hangup=3)
    page = await visit(server.url)
    await page.evaluate(SPY)
    await write(page, "hello")
    message = "a long and slowly written message about an order"
    await page.get_by_label("Message").press_sequentially(message, delay=120)
    await page.keyboard.press("Enter")
    await expect(page.locator(".caller .heard")).to_have_text(["hello", message])
    await expect(page.locator(".agent").nth(1)).to_contain_text("You said a long")
    assert 1 < await page.evaluate("sent.length") < len(message)
    await notice(page, "quiet for too long")


@pytest.mark.parametrize("how", ["double click", "two clicks", "held key", "agent first"])
async def test_a_second_press_of_hang_up_does_not_redial(light, visit, how):
    server = await light()
    page = await answered_call(visit, server)
    button = page.locator("#call")
    if how == "double click":
        await button.dblclick()
    elif how == "held key":
        await button.focus()
        await page.keyboard.down("Enter")
        await status(page, "ended")
        await expect(button).to_be_enabled()
        await page.keyboard.down("Enter")
    else:
        await page.evaluate(FREEZE)
        if how == "two clicks":
            await button.click()
        else:
            only_call(server).end("agent")
            await status(page, "ended")
            await page.get_by_label("Message").fill("one more thing")
            await page.keyboard.press("Enter")
            await expect(page.get_by_label("Message")).to_have_value("one more thing")
        await button.click(force=True)
    await assert_ended_with_its_captions(page)
    await emptied(server)


async def test_a_double_click_on_call_places_one_call(light, visit):
    page = await visit((await light()).url)
    await page.locator("#call").dblclick()
    await status(page, "connected")
    assert await page.evaluate("peers.length") == 1


async def test_the_keypad_takes_only_keys_that_are_meant_for_it(light, visit):
    page = await quiet_call(visit, (await light()).url)
    await page.evaluate(SPY)
    await press(page, "Keypad")
    for keys in ("4", "Control+1", "Alt+2", "Meta+3", "Control+v"):
        await page.keyboard.press(keys)
    for chord in ({"altKey": True}, {"altKey": True, "ctrlKey": True, "modifierAltGraph": True}):
        await page.locator("#keys").dispatch_event("keydown", {"key": "#", **chord})
    await page.get_by_label("Microphone").press("5")
    await page.get_by_label("Message").press_sequentially("my order is #123")
    await page.keyboard.press("Enter")
    await expect(page.locator(".caller .heard").last).to_have_text("my order is #123")
    assert await page.evaluate("sent.flatMap((message) => message.digit ?? [])") == ["4", "#", "#"]


async def test_the_smallest_phone_shows_captions_beside_the_keypad(light, visit):
    page = await answered_call(visit, server := await light())
    await page.set_viewport_size({"width": 320, "height": 568})
    await press(page, "Keypad")
    for part in (".agent .heard", "#text", "#call", "#keypad"):
        await expect(page.locator(part)).to_be_in_viewport(ratio=1)
    await page.evaluate(LOSE)
    await write(page, "my order is 12")
    only_call(server).end("dropped")
    await expect(page.get_by_text("Not delivered", exact=True)).to_be_in_viewport(ratio=1)


async def test_captions_stay_above_a_keyboard_that_covers_the_page(light, visit):
    """Safari does not shrink the page for its keyboard, and scrolls to the field instead."""
    page = await answered_call(visit, await light())
    await page.set_viewport_size({"width": 320, "height": 568})
    await page.evaluate("""() => {
      Object.defineProperties(visualViewport, { height: { value: 250 }, offsetTop: { value: 90 } });
      visualViewport.dispatchEvent(new Event("resize"));
    }""")
    for part in (".caller .heard", ".agent .heard", "#text", "#call"):
        box = await page.locator(part).bounding_box()
        assert 90 <= box["y"] <= 340 - box["height"], part
    assert (await page.locator("#transcript").bounding_box())["height"] > 120


async def test_a_token_outlasts_a_reload_and_says_when_it_is_spent(light, visit):
    server = await light(api_key=KEY)
    first, second = (TokenIssuer(KEY).issue(600, {})[0] for _ in range(2))
    page = await visit(f"{server.url}#token={first}")
    await page.wait_for_function("() => !location.hash")
    await page.reload()
    await press(page, "Call")
    await status(page, "connected")
    await page.reload()
    await press(page, "Call")
    await notice(page, "This link has been used")
    await page.goto(f"{server.url}#token={second}")
    await expect(page.get_by_role("alert")).to_be_hidden()
    await press(page, "Call")
    await status(page, "connected")


async def test_a_key_does_not_outlast_a_reload(light, visit):
    page = await visit(f"{(await light(api_key=KEY)).url}#key={KEY}")
    await page.wait_for_function("() => !location.hash")
    await page.reload()
    await press(page, "Call")
    await notice(page, "needs a key")
