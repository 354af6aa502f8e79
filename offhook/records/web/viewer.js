// The record that is open. The address's fragment names it, by its folder or its call.

import { List, outcome, title } from "./list.js";
import { Log } from "./log.js";
import { makeTest } from "./maker.js";
import { POLL_MS, get, json } from "./requests.js";
import { PEAKS_A_SECOND, Waves } from "./waves.js";
import { $, clock, legend } from "./widgets.js";

const UNSETTLED = 60 * PEAKS_A_SECOND; // a burst after a stall may still fill this much in

const narrow = matchMedia("(max-width: 48rem)"); // where the list and the record take turns
const audio = $("audio");
const waves = new Waves($("detail"), $("overview"), seek);
const list = new List((records) => {
  const first = records.find((each) => !each.error) ?? records[0];
  if (first && !location.hash && !narrow.matches) location.replace(`#${encodeURIComponent(first.name)}`);
});
let record = {}; // replaced when another is opened, which ends the polling of this one

const complain = (error) => ($("problem").textContent = error.message);

function describe(summary) {
  const { header, ending, error } = summary;
  const { engines = {}, seconds, ...usage } = summary.usage ?? {};
  const counts = (used) =>
    Object.entries(used ?? {})
      .filter(([, count]) => count)
      .map(([name, count]) => `${name.replaceAll("_", " ")} ${Math.round(count)}`);
  const facts = [
    header?.call,
    header && outcome(summary),
    ...Object.entries(header?.metadata ?? {}).map((pair) => pair.join("=")),
    ...counts(usage),
    ...Object.entries(engines ?? {}).map(([name, used]) => `${name}: ${counts(used).join(", ")}`),
  ];
  $("title").textContent = title(summary);
  $("make").hidden = !header;
  list.current = summary.name;
  $("facts").textContent = facts.join(" · ").replace(/^[ ·]+$/, "");
  const unfinished = "This record stops before the end of its call: the server died or could not write.";
  $("problem").textContent = error ?? (ending === "cut short" ? unfinished : "");
}

async function open() {
  const path = `records/${location.hash.slice(1)}`;
  const log = new Log($("log"), seek, (index) => json(`${path}/event?at=${index}`));
  const mine = (record = { path, log });
  const name = new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
  document.body.classList.toggle("reading", Boolean(name));
  if (name) list.current = name;
  audio.pause();
  audio.removeAttribute("src");
  audio.load();
  Object.assign(waves, { peaks: new Uint8Array(), marks: log.marks });
  $("player").hidden = $("make").hidden = true;
  $("title").textContent = name;
  $("facts").textContent = $("problem").textContent = "";
  // A stall may pass, and a transfer's second call has no record until it is answered.
  while (name && record === mine && !mine.whole) {
    await update(mine).catch((error) => record === mine && complain(error));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** Shows what has been added to the open record. */
async function update(mine) {
  const summary = await json(`${mine.path}/events?at=${mine.log.count}`);
  if (record !== mine) return;
  const first = !mine.log.count;
  const following = audio.paused && (first ? summary.ending === "in progress" : mine.log.atEnd);
  describe(summary);
  if (summary.header) $("player").hidden = false;
  for (const event of summary.events) mine.log.add(event);
  if (following) mine.log.scrollToEnd();
  if (following && first) $("log").scrollIntoView({ block: "end" }); // a phone has it below the fold
  if (!summary.header) return;
  const kept = Math.max(0, waves.peaks.length / 2 - UNSETTLED);
  const fresh = await (await get(`${mine.path}/peaks?at=${kept}`)).arrayBuffer();
  if (record !== mine) return;
  const peaks = new Uint8Array(2 * kept + fresh.byteLength);
  peaks.set(waves.peaks.subarray(0, 2 * kept));
  peaks.set(new Uint8Array(fresh), 2 * kept);
  waves.peaks = peaks;
  if (!audio.src) load(0);
  show();
  mine.whole = summary.ended;
}

/** A player knows only the length that the file had when it was loaded. */
function load(t, playing = false) {
  audio.src = `${record.path}/audio?at=${waves.peaks.length}`;
  audio.currentTime = t;
  if (playing) play();
}

const grown = () => waves.seconds > audio.duration + 0.1;
const play = () => audio.play().catch((error) => error.name === "AbortError" || complain(error));

function seek(t) {
  t = Math.max(0, Math.min(t, waves.seconds));
  if (grown()) load(t, !audio.paused);
  else audio.currentTime = t;
  show(true);
}

function show(scroll = false) {
  waves.draw(audio.currentTime);
  record.log?.follow(audio.currentTime, scroll);
  $("clock").textContent = `${clock(audio.currentTime, 1)} / ${clock(waves.seconds, 1)}`;
  $("play").textContent = audio.paused ? "Play" : "Pause";
}

function animate() {
  show(!audio.paused);
  if (!audio.paused) requestAnimationFrame(animate);
}

audio.onplay = animate;
audio.onended = () => grown() && load(audio.duration, true);
$("play").onclick = () => {
  if (!audio.paused) audio.pause();
  else if (grown()) load(audio.currentTime, true);
  else play();
};
$("in").onclick = () => waves.zoom(1 / 2);
$("out").onclick = () => waves.zoom(2);
$("detail").onkeydown = (press) => {
  const step = { ArrowLeft: -5, ArrowRight: 5 }[press.key];
  if (step) seek(audio.currentTime + step);
  else if (press.key === " ") $("play").click();
  else return;
  press.preventDefault();
};
$("legend").append(...legend());
$("make").onclick = () => makeTest(record.path);
onkeydown = (press) => {
  if (press.key !== "/" || press.target === $("search") || $("maker").open) return;
  press.preventDefault();
  if (narrow.matches) {
    location.hash = "";
    document.body.classList.remove("reading");
  }
  $("search").focus();
};
onhashchange = () => {
  const lost = !$("filters").contains(document.activeElement) && (narrow.matches || $("log").contains(document.activeElement));
  open();
  if (lost) (location.hash ? $("title") : list).focus();
};
open();
