// The phone page: joins the buttons to a Call, and the Call's events to the screen.

import { forHangup, forProblem } from "./advice.js";
import { Call, microphones } from "./offhook.js";
import { legend, Transcript } from "./transcript.js";

const STATUSES = {
  new: "Ready to call",
  connecting: "Calling…",
  connected: "Connected",
  reconnecting: "Reconnecting…",
  ended: "Call ended",
};
const STATES = {
  listening: "Listening",
  hearing: "You’re speaking",
  thinking: "Thinking…",
  speaking: "Agent is speaking",
};
const NO_MICROPHONE = "none";

const $ = (id) => document.getElementById(id);
const transcript = new Transcript($("transcript"), announce);

let call = new Call();
let state = "listening";
let credential = {}; // a `key` or a `token`
let picked = ""; // the person's own choice in the list, which outlasts a typed call
let lastMicrophone = true; // what "Try again" asks for
let unsent = []; // typed while connecting, and given back if the call fails

const inCall = () => !["new", "ended"].includes(call.status);

function dial(microphone = chosenMicrophone()) {
  if (inCall()) return;
  lastMicrophone = microphone;
  state = "listening";
  call = new Call();
  const on = (type, handle) => call.addEventListener(type, ({ detail }) => handle(detail));
  on("message", (event) => transcript.show(event));
  on("problem", (error) => showNotice(forProblem(error)));
  on("microphone", listMicrophones);
  on("ended", ended);
  on("status", ({ status }) => {
    announce(STATUSES[status]);
    render();
  });
  on("state", (event) => {
    state = event.state;
    render();
  });
  hideNotice();
  $("timer").textContent = $("digits").textContent = "";
  call.connect({ ...credential, microphone }).then(answered, () => {}); // `ended` reports a failure
}

function answered() {
  unsent = [];
  transcript.clear();
  $("timer").textContent = clock(0);
  const mine = call;
  const start = performance.now();
  const shown = { caller: 0, agent: 0 };
  // A phone that locks its screen takes the microphone away.
  const awake = navigator.wakeLock?.request().catch(() => null);
  // Twenty steps a second, smoothed by CSS, leave the processor to the call.
  const ticker = setInterval(() => {
    const over = mine.status === "ended";
    for (const [side, level] of Object.entries(mine.levels)) {
      shown[side] = over ? 0 : Math.max(level, shown[side] - 0.08);
      $("phone").style.setProperty(`--${side}-level`, shown[side].toFixed(2));
    }
    if (over) {
      clearInterval(ticker);
      return awake?.then((lock) => lock?.release());
    }
    const time = clock(Math.floor((performance.now() - start) / 1000));
    if ($("timer").textContent !== time) $("timer").textContent = time;
  }, 50);
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function ended({ by, reason, error }) {
  transcript.settle();
  showKeypad(false);
  listMicrophones();
  if (unsent.length) $("text").value = [...unsent.splice(0), $("text").value].join(" ").trim();
  if (by === "caller") return hideNotice();
  const refused = error?.cause === "unauthorized";
  if (refused && credential.token) return showNotice(forProblem({ cause: "bad-link" }));
  const advice = error ? forProblem(error) : forHangup(reason);
  if (refused && credential.key) advice.title = "That key was refused";
  showNotice(advice);
}

function render() {
  const { status, muted } = call;
  const open = status === "connected";
  const deaf = call.microphone === null;
  let label = (open && STATES[state]) || STATUSES[status];
  if (open && state === "listening" && (deaf || muted)) label = deaf ? "Type to talk" : "Muted";
  if (status === "ended" && !$("timer").textContent) label = "Not connected";
  $("status").textContent = label;
  Object.assign(document.body.dataset, { status, state: open ? state : "" });
  $("call").classList.toggle("end", inCall());
  $("call-label").textContent = inCall() ? "Hang up" : "Call";
  $("mute").disabled = !inCall() || deaf;
  $("mute").setAttribute("aria-pressed", muted && inCall());
  $("keys").disabled = !inCall();
  $("text").placeholder = inCall() ? "Type a message" : "Or type to start a call";
}

function announce(text) {
  $("announcer").append(Object.assign(document.createElement("p"), { textContent: text }));
  if ($("announcer").childElementCount > 5) $("announcer").firstElementChild.remove();
}

function showNotice({ title, text, detail = "", actions, calm = false }) {
  $("notice").hidden = false;
  $("notice").classList.toggle("calm", calm);
  $("notice-title").textContent = title;
  $("notice-text").textContent = text;
  $("notice-detail").textContent = detail;
  for (const action of $("actions").children) action.hidden = !actions.includes(action.id);
  if (actions.includes("key")) $("key-field").select();
}

function hideNotice() {
  if ($("notice").contains(document.activeElement)) $("call").focus();
  $("notice").hidden = true;
}

function showKeypad(show) {
  if (!show && $("keypad").contains(document.activeElement)) $("keys").focus();
  $("keypad").hidden = !show;
  $("keys").setAttribute("aria-expanded", show);
}

function press(digit) {
  call.sendDtmf(digit);
  $("digits").textContent = ($("digits").textContent + digit).slice(-18);
}

function chosenMicrophone() {
  const { value } = $("microphone");
  return value === NO_MICROPHONE ? false : value || true;
}

async function listMicrophones() {
  const found = await microphones();
  const select = $("microphone");
  const chosen = inCall() ? (call.microphone ?? NO_MICROPHONE) : picked;
  const options = found.map(({ id, label }, n) => new Option(label || `Microphone ${n + 1}`, id));
  if (!found.length) options.push(new Option("Default microphone", ""));
  select.replaceChildren(...options, new Option("No microphone (type only)", NO_MICROPHONE));
  select.selectedIndex = Math.max(0, [...select].findIndex(({ value }) => value === chosen));
  render();
}

async function switchMicrophone(microphone) {
  hideNotice();
  lastMicrophone = microphone;
  try {
    await call.setMicrophone(microphone);
  } catch (error) {
    if (inCall()) showNotice(forProblem(error));
    listMicrophones();
  }
}

/** A fragment never reaches a server or its logs. It leaves the address bar once read. */
function readCredential() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const kind = ["token", "key"].find((name) => given.has(name));
  if (!kind) return;
  credential = { [kind]: given.get(kind) };
  history.replaceState(null, "", location.pathname + location.search);
}

$("call").onclick = () => (inCall() ? call.hangUp() : dial());
$("mute").onclick = () => {
  call.muted = !call.muted;
  render();
};
$("keys").onclick = () => showKeypad($("keypad").hidden);
for (const button of $("keypad").querySelectorAll("button")) {
  button.onclick = () => press(button.value);
}
$("phone").onkeydown = (event) => {
  if ($("keypad").hidden || event.ctrlKey || event.metaKey || event.repeat) return;
  if (event.key === "Escape") showKeypad(false);
  else if (/^[0-9*#]$/.test(event.key) && event.target !== $("microphone")) press(event.key);
};
$("microphone").onchange = () => {
  picked = $("microphone").value;
  lastMicrophone = chosenMicrophone();
  if (inCall()) switchMicrophone(lastMicrophone);
};
$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("text").value.trim();
  if (!text) return;
  dial(false);
  call.sendText(text);
  if (call.status === "connecting") unsent.push(text);
  $("text").value = "";
};

$("dismiss").onclick = hideNotice;
$("again").onclick = () => dial();
$("retry").onclick = () => (inCall() ? switchMicrophone : dial)(lastMicrophone);
$("type").onclick = () => {
  (inCall() ? switchMicrophone : dial)(false);
  $("text").focus();
};
$("sound").onclick = () => {
  hideNotice();
  call.play();
};
$("key").onsubmit = (event) => {
  event.preventDefault();
  credential = { key: $("key-field").value.trim() };
  dial(lastMicrophone);
};

addEventListener("hashchange", readCredential);
navigator.mediaDevices?.addEventListener("devicechange", listMicrophones);
$("legend").append(...legend());
readCredential();
listMicrophones();
if (!isSecureContext) showNotice(forProblem({ cause: "insecure-context" }));
