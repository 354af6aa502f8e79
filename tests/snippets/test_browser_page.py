"""The page about browsers: each of its examples holds a call in Chromium."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from playwright.async_api import expect

from tests.snippets.blocks import ROOT, blocks
from tests.support.access import KEY, issued
from tests.support.browser import emptied, needs_chromium, press, visit  # noqa: F401

# ruff: noqa: F811

pytestmark = needs_chromium

GREETING = "Good morning."
RENDER = """
import { createRoot } from "react-dom/client";
createRoot(document.querySelector("main")).render(<Phone token={%s} />);
"""


def example(language, server=None):
    (block,) = blocks(ROOT / "docs/browser.md", language)
    return block.text.replace("https://HOST", server.url) if server else block.text


@pytest.fixture
async def site(light, http, tmp_path):
    """The address of a site that serves `tmp_path`, and an offhook server that allows it."""

    async def token(request):
        return web.json_response({"token": await issued(http, server)})

    app = web.Application()
    app.add_routes([web.post("/voice-token", token), web.static("/", tmp_path)])
    async with Site(app) as site:
        origin = str(site.make_url("")).rstrip("/")
        server = await light(api_key=KEY, allow_origins=origin, greeting=GREETING)
        yield f"{origin}/index.html", server


async def test_the_button(site, visit, tmp_path):
    url, server = site
    (tmp_path / "index.html").write_text("<!doctype html><body>" + example("html", server))
    page = await visit(url)
    await press(page, "Call")
    await expect(page.get_by_role("status")).to_contain_text("Connected")
    assert len(server.calls) == 1


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_the_hook(site, visit, http, tmp_path):
    url, server = site
    (tmp_path / "package.json").write_text('{"private": true}')
    token = json.dumps(await issued(http, server))
    (tmp_path / "app.jsx").write_text(example("jsx", server) + RENDER % token)
    (tmp_path / "index.html").write_text('<main></main><script src="app.js"></script>')
    script = f"""
        PATH="{Path(sys.executable).parent}:$PATH"
        export npm_config_audit=false npm_config_fund=false npm_config_prefer_offline=true
        npm install --ignore-scripts esbuild@0.25 react@19 react-dom@19
        {example("sh")}
        node_modules/.bin/esbuild app.jsx --bundle --jsx=automatic --outfile=app.js
    """
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    page = await visit(url)
    await press(page, "Call")
    await expect(page.locator("p")).to_have_text(f"agent: {GREETING}")
    await press(page, "Hang up")
    await emptied(server)


async def test_the_client_module(light, visit):
    async def html(route):
        body = '<button id="button">Call</button><p id="caption"></p><script type="module">'
        await route.fulfill(content_type="text/html", body=f"{body}{example('js')}</script>")

    server = await light(greeting=GREETING)
    page = await visit("about:blank")
    await page.route("**/own.html", html)
    await page.goto(f"{server.url}/own.html")
    await press(page, "Call")
    await expect(page.locator("#caption")).to_have_text(GREETING)
