// A call button for any site: <offhook-button>, or this file's own <script type="module"> tag.

import { Call } from "./offhook.js";
import { STATUSES } from "./statuses.js";

const SETTLE_MS = 500; // in which a second press is ignored, so a double click undoes nothing
const NO_MICROPHONE = "No microphone can be used.";
const PROBLEMS = {
  "microphone-denied": "The microphone is blocked. Allow it for this site, and call again.",
  "microphone-missing": NO_MICROPHONE,
  "microphone-busy": NO_MICROPHONE,
  "insecure-context": "Calls need a secure page (HTTPS).",
  "autoplay-blocked": "The browser blocked the sound.",
  unavailable: "All lines are busy. Try again shortly.",
  dropped: "The line dropped.",
};
const STYLE = `
  :host { display: inline-flex; flex-wrap: wrap; align-items: center; gap: 0.5em; }
  :host([hidden]) { display: none; }
  :host([floating]) {
    position: fixed; inset: auto 1em 1em auto; z-index: 1000;
    flex-direction: row-reverse; max-width: calc(100vw - 2em);
  }
  :host([floating]) span:not(:empty) {
    padding: 0.4em 0.8em; border-radius: 0.5em; background: #fff; color: #111;
  }
  button {
    min-height: 44px; padding: 0 1.25em; border: 2px solid transparent; border-radius: 22px;
    background: #374151; color: #fff; font: inherit; cursor: pointer;
  }
  button:focus-visible { outline: 2px solid #111; outline-offset: 2px; box-shadow: 0 0 0 2px #fff; }
  [part="call"] { background: #166534; }
  [part="call"].live { background: #b91c1c; }
  [aria-pressed="true"] { border-color: #374151; background: #fff; color: #111; }
`;

/** Its attributes are `url`, `token-url`, `label` and `floating`. */
export class CallButton extends (globalThis.HTMLElement ?? Object) {
  static observedAttributes = ["label"];
  #call = null;
  #pressedAt = -Infinity;
  #button = part("button", "call");
  #mute = part("button", "mute", "Mute");
  #sound = part("button", "sound", "Turn on sound");
  #status = part("span", "status");

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    const sheet = new CSSStyleSheet(); // which, unlike a <style>, a site's CSP lets through
    sheet.replaceSync(STYLE);
    root.adoptedStyleSheets = [sheet];
    root.append(this.#button, this.#mute, this.#sound, this.#status);
    this.#status.setAttribute("role", "status");
    this.#sound.hidden = true;
    this.#button.onclick = () => this.#press();
    this.#mute.onclick = () => {
      this.#call.muted = !this.#call.muted;
      this.#draw();
    };
    this.#sound.onclick = () => {
      this.#call.play();
      this.#hide(this.#sound);
      this.#status.textContent = STATUSES[this.#call.status];
    };
    this.#draw();
  }

  /** The call in progress, or null. */
  get call() {
    return this.#call;
  }

  attributeChangedCallback() {
    this.#draw();
  }

  disconnectedCallback() {
    this.#call?.hangUp();
  }

  #press() {
    if (performance.now() - this.#pressedAt < SETTLE_MS) return;
    this.#pressedAt = performance.now();
    if (this.#call) return this.#call.hangUp();
    const call = (this.#call = new Call());
    call.addEventListener("status", () => (this.#status.textContent = STATUSES[call.status]));
    call.addEventListener("problem", ({ detail }) => this.#report(detail));
    call.addEventListener("ended", ({ detail }) => {
      this.#call = null;
      this.#draw();
      if (detail.error) this.#report(detail.error);
    });
    this.#draw();
    const announcement = { detail: call, bubbles: true, composed: true };
    this.dispatchEvent(new CustomEvent("offhook-call", announcement));
    const [url, tokenUrl] = ["url", "token-url"].map((name) => this.getAttribute(name));
    const token = tokenUrl && (() => fetchToken(tokenUrl));
    call.connect({ url, token }).catch(() => {}); // `ended` has the error
  }

  /** Visitors get plain words, and the site's developer gets the cause in the console. */
  #report(error) {
    console.warn(`offhook: ${error.message}`);
    this.#status.textContent = PROBLEMS[error.cause] ?? "The call could not be placed.";
    if (error.cause === "autoplay-blocked") this.#sound.hidden = false;
  }

  #draw() {
    this.#button.textContent = this.#call ? "Hang up" : this.getAttribute("label") || "Call";
    this.#button.classList.toggle("live", Boolean(this.#call));
    this.#mute.setAttribute("aria-pressed", this.#call?.muted ?? false);
    if (this.#call) this.#mute.hidden = false;
    else for (const button of [this.#mute, this.#sound]) this.#hide(button);
  }

  #hide(button) {
    if (this.shadowRoot.activeElement === button) this.#button.focus();
    button.hidden = true;
  }
}

function part(tag, name, text = "") {
  const element = document.createElement(tag);
  element.part = name;
  element.textContent = text;
  return element;
}

async function fetchToken(url) {
  const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(15_000) });
  const { token } = (response.ok && (await response.json().catch(() => null))) || {};
  if (typeof token === "string" && token) return token;
  throw new Error(`POST ${url} answered ${response.status}, and not with {"token": "..."}.`);
}

/** Adds a button for each script tag that loads this file, unless the page has its own. */
function addButtons() {
  if (document.querySelector("offhook-button")) return;
  for (const script of [...document.scripts].filter(({ src }) => src === import.meta.url)) {
    const button = document.createElement("offhook-button");
    for (const name of ["url", "token-url", "label"]) {
      const value = script.getAttribute(`data-${name}`);
      if (value) button.setAttribute(name, value);
    }
    button.toggleAttribute("floating", !document.body.contains(script));
    if (button.hasAttribute("floating")) document.body.append(button);
    else script.after(button);
  }
}

// A server that renders pages may import this too.
if (globalThis.customElements && !customElements.get("offhook-button")) {
  customElements.define("offhook-button", CallButton);
  if (document.readyState === "loading") addEventListener("DOMContentLoaded", addButtons);
  else addButtons();
}
