"""The call button, on a site of its own whose backend gives out the tokens."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from playwright.async_api import expect

from tests.support.access import KEY, issued
from tests.support.browser import emptied, needs_chromium, press, until, visit  # noqa: F401
from tests.support.webrtc import cut, server_peer

# ruff: noqa: F811

pytestmark = needs_chromium

TAG = '<script type="module" src="{url}/web/button.js" data-token-url="/token"></script>'
# A press that follows another at once is ignored, so the page's clock runs fast.
HURRY = "() => { let now = performance.now(); performance.now = () => (now += 1000); }"


@pytest.fixture
async def shop(light, http, visit):
    """Gives the shop's page, whose CSP allows no inline style, and its offhook server."""

    async def home(request):
        policy = {"Content-Security-Policy": f"default-src 'self' {state['server'].url}"}
        response = web.Response(text=state["html"], content_type="text/html", headers=policy)
        response.set_cookie("user", "Ada")
        return response

    async def token(request):
        metadata = {"user": request.cookies["user"]}
        return web.json_response({"token": await issued(http, state["server"], metadata=metadata)})

    async def shop(html=f"<body><p>Hello.</p>{TAG}", **how):
        origin = str(site.make_url("")).rstrip("/")
        server = state["server"] = await light(api_key=KEY, allow_origins=origin)
        state["html"] = "<!doctype html>" + html.format(url=server.url)
        return await visit(origin, **how), server

    app, state = web.Application(), {}
    app.add_routes([web.get("/", home), web.post("/token", token)])
    async with Site(app) as site:
        yield shop


async def says(page, text):
    await expect(page.get_by_role("status")).to_contain_text(text)


async def test_one_tag_gives_calls_by_keyboard_alone(shop):
    page, server = await shop()
    await page.evaluate(HURRY)
    call, mute = (page.get_by_role("button", name=name) for name in ("Call", "Mute"))
    await expect(call).to_be_visible()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await says(page, "Connected")
    (session,) = server.calls.values()
    assert session.call.metadata == {"user": "Ada"}

    await page.keyboard.press("Tab")
    await page.keyboard.press("Space")
    await expect(mute).to_have_attribute("aria-pressed", "true")
    assert not await page.evaluate("tracks[0].enabled")
    session.end("agent")
    await says(page, "Call ended")
    await expect(mute).to_be_hidden()
    await expect(call).to_be_focused()

    await page.keyboard.press("Enter")  # with a new token
    await says(page, "Connected")
    await expect(mute).to_have_attribute("aria-pressed", "false")
    await page.keyboard.press("Enter")
    await emptied(server)
    assert await page.evaluate("tracks.map((track) => track.readyState)") == ["ended", "ended"]


async def test_a_call_from_another_site_reconnects(shop):
    page, server = await shop()
    await press(page, "Call")
    await says(page, "Connected")
    await page.evaluate("""() => {
      const { call, shadowRoot } = document.querySelector("offhook-button");
      window.shown = [];
      call.addEventListener("status", () => shown.push(shadowRoot.lastChild.innerText));
    }""")
    cut(server_peer(server))
    await until(page, "shown", ["Reconnecting…", "Connected"])


async def test_a_tag_in_the_head_floats_and_a_double_click_is_one_press(shop):
    page, _ = await shop(f"<head>{TAG.replace('data-', 'data-label=Talk data-')}</head><p>Hello.")
    await page.set_viewport_size({"width": 320, "height": 568})
    box = await page.get_by_role("button", name="Talk").bounding_box()
    assert box["x"] > 160 and box["y"] > 400 and box["height"] >= 44
    await page.evaluate("() => { performance.now = () => 0; }")
    await page.get_by_role("button", name="Talk").dblclick()
    await says(page, "Connected")


async def test_a_page_places_its_own_button_and_follows_its_calls(shop):
    page, server = await shop(f'{TAG}<offhook-button token-url="/token" label="Ring us">')
    await page.evaluate("""addEventListener("offhook-call", ({ detail: call }) => {
      call.addEventListener("reply", ({ detail }) => (window.reply = detail.text));
      call.sendText("hi");
    })""")
    await press(page, "Ring us")
    await until(page, "window.reply", "You said hi")
    await expect(page.locator("offhook-button")).to_have_count(1)
    await page.evaluate("document.querySelector('offhook-button').remove()")
    await emptied(server)


async def test_a_visitor_is_told_why_there_is_no_call(shop):
    page, server = await shop(allow=False)
    await page.evaluate(HURRY)
    await press(page, "Call")
    await says(page, "The microphone is blocked")
    await page.route("**/token", lambda route: route.fulfill(status=500))
    async with page.expect_console_message(lambda log: "POST /token answered 500" in log.text):
        await press(page, "Call")
    await says(page, "could not be placed")
    assert not server.calls
