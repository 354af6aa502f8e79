"""The npm package, packed and installed in a project with the real TypeScript and React."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from playwright.async_api import expect

from tests.support.access import KEY, issued
from tests.support.browser import emptied, needs_chromium, press, until, visit  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")

ROOT = Path(__file__).parents[2]
TOOLS = "typescript@5 esbuild@0.25 react@19 react-dom@19 @types/react@19 @types/react-dom@19"
APP = """
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { useCall } from "offhook/react";

function Phone() {
  const [replies, setReplies] = useState(0);
  const { status, state, captions, error, muted, start, hangUp, setMuted, sendText } = useCall({
    url: location.hash.slice(1),
    token: async () => (await fetch("/token", { method: "POST" })).text(),
    onMessage: (message) => message.type === "reply" && setReplies(replies + 1),
  });
  return (
    <>
      <button onClick={start}>Call</button>
      <button onClick={hangUp}>Hang up</button>
      <button onClick={() => setMuted(!muted)}>{muted ? "Unmute" : "Mute"}</button>
      <button onClick={() => sendText("hi")}>Greet</button>
      <output>{[status, state, error?.cause, replies].filter(Boolean).join(" ")}</output>
      {captions.map(({ id, who, text, final }) => <p key={id}>{who}: {text}{final || "…"}</p>)}
    </>
  );
}

function App() {
  const [shown, show] = useState(true);
  return <><button onClick={() => show(false)}>Leave</button>{shown && <Phone />}</>;
}

createRoot(document.querySelector("main")!).render(<StrictMode><App /></StrictMode>);
"""
USES = """
import { Call, CallError, microphones, type Cause } from "offhook";
import "offhook/button";

const call = new Call();
call.addEventListener("word", ({ detail }) => detail.text.trim());
call.addEventListener("ended", ({ detail }) => detail.by === "error" && detail.error.cause.length);
call.connect({ microphone: (await microphones())[0].id }).catch((error) => {
  if (error instanceof CallError) error.cause satisfies Cause;
});
document.querySelector("offhook-button")?.call?.hangUp();
addEventListener("offhook-call", ({ detail }) => detail.sendDtmf("#"));

// @ts-expect-error
call.addEventListener("word", ({ detail }) => detail.final);
// @ts-expect-error
call.connect({ tokne: "" });
// @ts-expect-error
call.status = "ended";
"""
BUTTON = """
import { useRef } from "react";
import type { CallButton } from "offhook/button";
import "offhook/button";

export function Shop() {
  const ref = useRef<CallButton>(null);
  return <offhook-button token-url="/token" label="Hi" floating className="a" ref={ref} key="a" />;
}
// @ts-expect-error
<offhook-button label={1} />;
"""
MEMBERS = """
import { Call } from "offhook";
import "offhook/button";
import { useCall } from "offhook/react";
import { createElement } from "react";
import { renderToString } from "react-dom/server";

const own = Object.getOwnPropertyNames(Call.prototype).filter((name) => name !== "constructor");
let hook;
renderToString(createElement(() => void (hook = Object.keys(useCall()))));
console.log(JSON.stringify([own, hook]));
"""


def run(folder, *words):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_types(project, file, resolution="bundler"):
    module = "esnext" if resolution == "bundler" else resolution
    flags = f"--strict --noEmit --target es2022 --jsx react-jsx --module {module}"
    run(project, "node_modules/.bin/tsc", *flags.split(), "--moduleResolution", resolution, file)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "package.json").write_text('{"private": true, "type": "module"}')
    (project / "app.tsx").write_text(APP)
    (project / "uses.ts").write_text(USES)
    (project / "shop.tsx").write_text(BUTTON)
    flags = "--install-links --ignore-scripts --no-audit --no-fund --prefer-offline"
    run(project, "npm", "install", *flags.split(), ROOT / "offhook" / "web", *TOOLS.split())
    return project


def test_the_archive_holds_the_client_alone_and_has_the_projects_version(tmp_path):
    (packed,) = json.loads(run(tmp_path, "npm", "pack", "--json", ROOT / "offhook" / "web"))
    modules = {name + kind for name in ("offhook", "react", "button") for kind in (".js", ".d.ts")}
    assert {file["path"] for file in packed["files"]} == {"package.json", "statuses.js", *modules}
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (tmp_path / f"offhook-{version}.tgz").exists()


@pytest.mark.parametrize("resolution", ["bundler", "nodenext"])
def test_the_types_take_right_uses_and_refuse_wrong_ones(project, resolution):
    (project / "both.ts").write_text('import "./app.js";\nimport "./uses.js";\nimport "./shop.js";')
    check_types(project, "both.ts", resolution)


@pytest.mark.parametrize("packages", [["offhook"], ["offhook", "react"]])
def test_the_buttons_types_need_none_of_reacts(project, tmp_path, packages):
    for name in packages:
        shutil.copytree(project / "node_modules" / name, tmp_path / "node_modules" / name)
    (tmp_path / "node_modules/.bin").symlink_to(project / "node_modules/.bin")
    (tmp_path / "uses.ts").write_text(USES)
    check_types(tmp_path, "uses.ts")


def test_it_renders_on_a_server_and_the_types_name_every_member(project):
    own, hook = json.loads(run(project, "node", "--input-type=module", "-e", MEMBERS))
    assert "connect" in own and "start" in hook
    (project / "members.ts").write_text(f"""
        import type {{ Call }} from "offhook";
        import type {{ UseCall }} from "offhook/react";
        type Own = Exclude<keyof Call, keyof EventTarget>;
        const own: Record<Own, 0> = {json.dumps(dict.fromkeys(own, 0))};
        const hook: Record<keyof UseCall, 0> = {json.dumps(dict.fromkeys(hook, 0))};
    """)
    check_types(project, "members.ts")


@needs_chromium
async def test_the_hook_holds_calls_in_a_bundled_app(project, light, http, visit):
    async def token(request):
        return web.Response(text=tokens.pop(0))

    bundle = "app.tsx --bundle --format=esm --jsx=automatic --outfile=site/app.js"
    run(project, "node_modules/.bin/esbuild", *bundle.split())
    (project / "site/index.html").write_text(
        '<main></main><script type="module" src="app.js"></script>'
    )
    app = web.Application()
    app.add_routes([web.post("/token", token), web.static("/", project / "site")])
    async with Site(app) as site:
        origin = str(site.make_url("")).rstrip("/")
        server = await light(api_key=KEY, allow_origins=origin)
        tokens = ["forged", await issued(http, server), await issued(http, server)]
        page = await visit(f"{origin}/index.html#{server.url}")
        shown = page.locator("output")
        await expect(shown).to_have_text("new")
        await press(page, "Call")
        await expect(shown).to_have_text("ended unauthorized")

        await press(page, "Call")
        await press(page, "Mute")
        await press(page, "Call")  # does nothing during a call
        for replies in (1, 2):
            await press(page, "Greet")
            await expect(shown).to_have_text(f"connected listening {replies}")
        await expect(page.locator("p")).to_have_text(["caller: hi", "agent: You said hi"] * 2)
        assert not await page.evaluate("tracks.at(-1).enabled")
        await press(page, "Unmute")
        await press(page, "Hang up")
        await expect(shown).to_have_text("ended 2")
        await emptied(server)

        await press(page, "Call")
        await expect(shown).to_contain_text("connected")
        await expect(page.locator("p")).to_have_count(0)
        await press(page, "Leave")
        await emptied(server)
        await until(page, "tracks.every((track) => track.readyState === 'ended')")
