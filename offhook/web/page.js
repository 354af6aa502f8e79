// The phone page: joins the buttons to a Call, and the Call's events to the screen.

import { forHangup, forProblem } from "./advice.js";
import { Captions } from "./captions.js";
import { fromAddress, fromTab } from "./credential.js";
import { Call, microphones } from "./offhook.js";
import { STATUSES } from "./statuses.js";
import { $, clock, element, legend } from "./widgets.js";

const STATES = {
  listening: "Listening",
  hearing: "You’re speaking",
  thinking: "Thinking…",
  speaking: "Agent is speaking",
};
const NO_MICROPHONE = "none";
const DOUBLE_CLICK_MS = 500;
const REACTION_MS = 1000; // for a person to see that the call has ended
const SHORT = { width: 640, height: 420 }; // a phone with its keyboard up, or on its side

const captions = new Captions($("transcript"), announce);

let call = new Call();
let state = "listening";
let credential = fromTab(); // a `key` or a `token`
let picked = ""; // the person's own choice in the list, which outlasts a typed call
let lastMicrophone = true; // what "Try again" asks for
let wantsTimeline; // undefined until the person chooses

const inCall = () => !["new", "ended"].includes(call.status);
const unsentTexts = () => call.unsent.filter(({ type }) => type === "text").map(({ text }) => text);
const resting = (button) => button.hasAttribute("aria-disabled");

/** A button whose job has just changed ignores a press that was meant for the old one. */
function rest(button, ms) {
  button.setAttribute("aria-disabled", true); // unlike `disabled`, this keeps the focus
  clearTimeout(button.waking);
  button.waking = setTimeout(() => button.removeAttribute("aria-disabled"), ms);
}

function dial(microphone = chosenMicrophone()) {
  if (inCall()) return;
  lastMicrophone = microphone;
  state = "listening";
  call = new Call();
  const on = (type, handle) => call.addEventListener(type, ({ detail }) => handle(detail));
  on("message", (event) => captions.show(event));
  on("message", ({ type, tools }) => type === "timeline" && showTimeline(wantsTimeline ?? tools));
  on("problem", (error) => showNotice(forProblem(error)));
  on("microphone", listMicrophones);
  on("unsent", showSending);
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
  showSending();
  rest($("call"), DOUBLE_CLICK_MS);
  $("timer").textContent = $("digits").textContent = "";
  call.sendApp({ offhook: "timeline", tools: !credential.token });
  call.connect({ ...credential, microphone }).then(answered, () => {}); // `ended` reports a failure
}

function showSending() {
  captions.showUnsent(unsentTexts(), "Sending…");
}

function giveBackUnsent() {
  const texts = unsentTexts();
  captions.showUnsent(texts, "Not delivered");
  if (!texts.length) return;
  $("text").value = [...texts, $("text").value].filter(Boolean).join(" ");
  announce("Your message was not delivered. It is back in the message box.");
}

function answered() {
  captions.clear();
  showSending();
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
    const time = clock((performance.now() - start) / 1000);
    if ($("timer").textContent !== time) $("timer").textContent = time;
  }, 50);
}

function ended({ by, reason, error }) {
  captions.settle();
  showKeypad(false);
  listMicrophones();
  giveBackUnsent();
  rest($("call"), REACTION_MS);
  if (by === "caller") return hideNotice();
  rest($("send"), REACTION_MS); // it would now start a call
  const refused = error?.cause === "unauthorized";
  if (refused && credential.token) return showNotice(forProblem({ cause: "bad-link" }));
  const advice = error ? forProblem(error) : forHangup(reason);
  if (refused && credential.key) advice.title = "That key was refused";
  showNotice(advice);
}

function render() {
  const { status, muted } = call;
  const open = status === "connected";
  const typing = call.microphone === null;
  let label = (open && STATES[state]) || STATUSES[status];
  if (open && state === "listening" && (typing || muted)) label = typing ? "Type to talk" : "Muted";
  if (status === "ended" && !$("timer").textContent) label = "Not connected";
  $("status").textContent = label;
  Object.assign(document.body.dataset, { status, state: open ? state : "" });
  $("call").classList.toggle("end", inCall());
  $("call-label").textContent = inCall() ? "Hang up" : "Call";
  $("mute").disabled = !inCall() || typing;
  $("mute").setAttribute("aria-pressed", muted && inCall());
  $("keys").disabled = !inCall();
  $("text").placeholder = inCall() ? "Type a message" : "Or type to start a call";
}

function announce(text) {
  $("announcer").append(element("p", "", text));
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

function showTimeline(show) {
  $("show-timeline").hidden = false;
  $("show-timeline").setAttribute("aria-pressed", show);
  captions.follow();
}

/** Safari lays its keyboard over the page, so only the visual viewport tells what is left. */
function fitScreen() {
  const { height, offsetTop, scale } = visualViewport;
  if (scale > 1.01) return; // zoomed in, to pan over the page as it is
  document.body.toggleAttribute("data-short", innerWidth < SHORT.width && height < SHORT.height);
  $("phone").style.setProperty("--visible-height", `${height}px`);
  $("phone").style.setProperty("--visible-top", `${offsetTop}px`);
}

function press(digit) {
  call.sendDtmf(digit);
  captions.showNewest();
  $("digits").textContent = ($("digits").textContent + digit).slice(-18);
}

/** Some keyboards type `#` with AltGr or Option, which also show as Control and Alt. */
function isShortcut(event) {
  if (event.getModifierState("AltGraph")) return false;
  return event.ctrlKey || event.metaKey || (event.altKey && event.key !== "#");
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

function readCredential() {
  const given = fromAddress();
  if (!given) return;
  credential = given;
  if (!inCall()) hideNotice(); // it was about the last link
}

$("call").onclick = (click) => {
  if (resting($("call")) || click.detail > 1) return;
  if (inCall()) call.hangUp();
  else dial();
};
$("mute").onclick = () => {
  call.muted = !call.muted;
  render();
};
$("keys").onclick = () => showKeypad($("keypad").hidden);
$("show-timeline").onclick = () => {
  wantsTimeline = $("show-timeline").getAttribute("aria-pressed") === "false";
  showTimeline(wantsTimeline);
};
for (const button of $("keypad").querySelectorAll("button")) {
  button.onclick = () => press(button.value);
}
document.onkeydown = (event) => {
  const { key, target, repeat } = event;
  if (repeat && key === "Enter") event.preventDefault(); // or a held key clicks again and again
  if ($("keypad").hidden || repeat || event.isComposing) return;
  if (key === "Escape") return showKeypad(false);
  if (!/^[0-9*#]$/.test(key) || target.matches("input, select") || isShortcut(event)) return;
  event.preventDefault();
  press(key);
};
$("microphone").onchange = () => {
  picked = $("microphone").value;
  lastMicrophone = chosenMicrophone();
  if (inCall()) switchMicrophone(lastMicrophone);
};
$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("text").value.trim();
  if (!text || (resting($("send")) && !inCall())) return;
  dial(false);
  try {
    call.sendText(text);
    captions.showNewest();
    $("text").value = "";
  } catch (error) {
    showNotice({ title: "The message was not sent", text: error.message, actions: [] });
  }
};
$("text").oninput = () => call.sendTyping();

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
visualViewport.onresize = visualViewport.onscroll = fitScreen;
$("legend").append(...legend());
fitScreen();
readCredential();
listMicrophones();
if (!isSecureContext) showNotice(forProblem({ cause: "insecure-context" }));
