// The list of records, and the one that is open.

import { Log } from "./log.js";
import { PEAKS_A_SECOND, Waves } from "./waves.js";
import { $, clock, element, legend } from "./widgets.js";

const POLL_MS = 2000;
const UNSETTLED = 60 * PEAKS_A_SECOND; // a burst after a stall may still fill this much in

const audio = $("audio");
const waves = new Waves($("detail"), $("overview"), seek);
let record = {}; // replaced when another is opened, which ends the polling of this one
let oldest;

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response;
}

const json = async (path) => (await get(path)).json();
const complain = (error) => ($("problem").textContent = error.message);
const when = (header) => new Date(header.started).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function ending({ end, live, failures }) {
  const how = end ? `ended: ${end.reason}` : live ? "in progress" : "cut short";
  return failures ? `${how} · ${failures} ${failures > 1 ? "failures" : "failure"}` : how;
}

function entry(summary) {
  const { name, header, seconds, error } = summary;
  const about = element("small", error || summary.failures ? "bad" : "", error ?? `${clock(seconds)} · ${ending(summary)}`);
  const link = element("a", "", error ? name : when(header), about);
  link.href = `#${encodeURIComponent(name)}`;
  return element("li", "", link);
}

async function list() {
  const { records, more } = await json(`records${oldest ? `?before=${encodeURIComponent(oldest)}` : ""}`);
  $("records").append(...records.map(entry));
  $("older").hidden = !more;
  oldest = records.at(-1)?.name;
  return records;
}

function describe(summary) {
  const { header, end, live, error } = summary;
  const { engines = {}, seconds, ...usage } = end?.usage ?? {};
  const counts = (used) =>
    Object.entries(used ?? {})
      .filter(([, count]) => count)
      .map(([name, count]) => `${name.replaceAll("_", " ")} ${Math.round(count)}`);
  const facts = [
    header?.call,
    header && ending(summary),
    ...counts(usage),
    ...Object.entries(engines ?? {}).map(([name, used]) => `${name}: ${counts(used).join(", ")}`),
    ...Object.entries(header?.metadata ?? {}).map((pair) => pair.join("=")),
  ];
  $("title").textContent = header ? when(header) : summary.name;
  $("facts").textContent = facts.join(" · ").replace(/^[ ·]+$/, "");
  const unfinished = "This record stops before the end of its call: the server died or could not write.";
  $("problem").textContent = error ?? (end || live ? "" : unfinished);
}

async function open() {
  const path = `records/${location.hash.slice(1)}`;
  const log = new Log($("log"), seek, (index) => json(`${path}/event?at=${index}`));
  const mine = (record = { path, log });
  for (const link of $("records").querySelectorAll("a")) link.ariaCurrent = link.hash === location.hash;
  audio.pause();
  audio.removeAttribute("src");
  audio.load();
  Object.assign(waves, { peaks: new Uint8Array(), marks: log.marks });
  $("player").hidden = true;
  $("title").textContent = new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
  $("facts").textContent = $("problem").textContent = "";
  // A record with no end is followed even while nothing is written, since a stall may pass.
  while (record === mine && !mine.whole) {
    await update(mine).catch((error) => {
      if (record === mine) complain(error);
      mine.whole = error.cause === 404;
    });
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** Shows what has been added to the open record. */
async function update(mine) {
  const summary = await json(`${mine.path}/events?at=${mine.log.count}`);
  if (record !== mine) return;
  describe(summary);
  for (const event of summary.events) mine.log.add(event);
  if (!summary.header) return;
  const kept = Math.max(0, waves.peaks.length / 2 - UNSETTLED);
  const fresh = await (await get(`${mine.path}/peaks?at=${kept}`)).arrayBuffer();
  if (record !== mine) return;
  const peaks = new Uint8Array(2 * kept + fresh.byteLength);
  peaks.set(waves.peaks.subarray(0, 2 * kept));
  peaks.set(new Uint8Array(fresh), 2 * kept);
  waves.peaks = peaks;
  if ($("player").hidden) load(0);
  $("player").hidden = false;
  show();
  $("records").querySelector("[aria-current=true] small")?.replaceWith(entry(summary).querySelector("small"));
  mine.whole = Boolean(summary.end);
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
$("older").onclick = async () => {
  $("older").disabled = true;
  await list().catch(complain);
  $("older").disabled = false;
};
$("detail").onkeydown = (press) => {
  const step = { ArrowLeft: -5, ArrowRight: 5 }[press.key];
  if (step) seek(audio.currentTime + step);
  else if (press.key === " ") $("play").click();
  else return;
  press.preventDefault();
};
$("legend").append(...legend());
onhashchange = () => location.hash && open();

try {
  const records = await list();
  const first = records.find((each) => !each.error) ?? records[0];
  if (location.hash) open();
  else if (first) location.replace(`#${encodeURIComponent(first.name)}`);
  else $("title").textContent = "There are no records in this folder yet";
} catch (error) {
  complain(error);
}
