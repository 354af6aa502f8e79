// A record's events as rows, and as marks for the waveforms. Whatever it holds goes in as text.

import { note } from "./notes.js";
import { clock, element, latencyBar, ms } from "./widgets.js";

const SENTENCE_END = /\p{Sentence_Terminal}\P{L}*$/u;

export class Log {
  count = 0;
  /** What `Waves` draws: each has a `kind`, a time `t`, and maybe `words`, an `end` or a `stage`. */
  marks = [];
  #list; #seek; #whole;
  #rows = [];
  #open = new Map(); // rows that a later event completes
  #speechStarts = new Map();
  #pause; #current;
  #sentence; // the agent's, while more of its words may come
  #hushed; // when the caller's voice stopped the reply, if it has not gone on since

  /** `whole(index)` fetches an event with all of its messages. */
  constructor(list, seek, whole) {
    this.#list = list;
    this.#seek = seek;
    this.#whole = whole;
    list.replaceChildren();
  }

  add(event) {
    const { t, type, turn } = event;
    const index = this.count++;
    if (type === "state") {
      if (event.state === "hearing" && !this.#speechStarts.has(turn)) this.#speechStarts.set(turn, t);
      this.#hushed = event.state === "hearing" ? t : undefined;
    } else if (type === "transcript") {
      if (event.final && event.text) this.#caller(this.#speechStarts.get(turn) ?? t, event.text);
    } else if (type === "word") this.#word(event);
    else if (type === "reply") {
      if (event.text) this.#caption(event).replaceChildren(event.text);
    } else if (type === "interruption") this.#cut(event);
    else if (type === "latency") this.#latency(event);
    else if (type === "request" || type === "tool_call") this.#began(event, index);
    else if (type === "tool_result" && event.outcome === "late") this.#late(event, index);
    else if (type === "response" || type === "tool_result") this.#ended(event, index);
    else if (type === "paused") {
      this.marks.push((this.#pause = { kind: "paused", t, end: Infinity }));
      this.#row(t, element("p", "note warn", "Recording paused"));
    } else if (type === "resumed") {
      if (this.#pause) this.#pause.end = t;
      this.#row(t, element("p", "note warn", "Recording resumed"));
    } else if (!["begun", "end"].includes(type)) this.#row(t, note(event));
  }

  /** Whether the last row is in sight, as it is until the reader scrolls up. */
  get atEnd() {
    return this.#list.scrollHeight - this.#list.scrollTop - this.#list.clientHeight < 40;
  }

  scrollToEnd() {
    this.#list.scrollTop = this.#list.scrollHeight;
  }

  /** Point out the row at this time. */
  follow(t, scroll) {
    const row = this.#rows.findLast((each) => each.t <= t + 0.001)?.node;
    if (row === this.#current) return;
    this.#current?.classList.remove("now");
    row?.classList.add("now");
    this.#current = row;
    if (scroll && row) this.#list.scrollTop = row.offsetTop - this.#list.clientHeight / 2;
  }

  #row(t, content) {
    const time = element("button", "", clock(t, 1));
    time.tabIndex = content.matches(".bubble") ? 0 : -1; // or Tab would stop at every row
    time.onclick = () => this.#seek(t);
    const node = element("div", "row", time, content);
    const at = this.#rows.findLastIndex((each) => each.t <= t) + 1;
    this.#list.insertBefore(node, this.#rows[at]?.node ?? null);
    this.#rows.splice(at, 0, { t, node });
    return content;
  }

  #caller(t, text) {
    this.#row(t, element("p", "bubble caller", text)).dir = "auto";
    this.marks.push({ kind: "caller", t, words: [{ t, text: String(text) }] });
  }

  #word(event) {
    const { t, turn, text } = event;
    this.#caption(event).append(text);
    this.#hushed = undefined;
    if (!this.#sentence || this.#sentence.turn !== turn) {
      this.marks.push((this.#sentence = { kind: "agent", t, turn, words: [] }));
    }
    this.#sentence.words.push({ t, text: String(text) });
    this.#sentence.end = t;
    if (SENTENCE_END.test(text)) this.#sentence = undefined;
  }

  #caption({ t, turn }) {
    const key = `reply ${turn}`;
    if (!this.#open.has(key)) this.#open.set(key, this.#row(t, element("p", "bubble agent")));
    return this.#open.get(key);
  }

  #cut(event) {
    const { t, heard, unheard } = event;
    if (!heard && !unheard) return;
    const marks = [element("span", "cut", "cut off"), element("del", "unheard", unheard)];
    this.#caption(event).replaceChildren(heard, ...marks);
    // A reply stops at the caller's first sound, and is cancelled later, once the words are known.
    this.marks.push({ kind: "cut", t: event.stopped ?? this.#hushed ?? t });
  }

  #latency(event) {
    let from = event.t - event.total_ms / 1000;
    for (const [stage, value] of Object.entries(event.stages ?? {})) {
      this.marks.push({ kind: "stage", stage, t: from, end: (from += value / 1000) });
    }
    const [track, figures] = latencyBar(event);
    this.#row(event.t, element("div", "latency", track, element("b", "", ms(event.total_ms)), figures));
  }

  #began(event, index) {
    const tool = event.type.startsWith("tool");
    const about = event.arguments ?? event.text ?? (event.messages && `${event.messages} messages`);
    const title = tool ? `tool ${event.name}` : `${event.engine} request`;
    const call = this.#expandable(event.t, index, title, about ? ` · ${unescaped(about)}` : "");
    this.#open.set(`${tool} ${event.id}`, call);
    const words = [{ t: event.t, text: `${event.name}()` }];
    if (tool) this.marks.push({ kind: "tool", t: event.t, words });
  }

  #ended(event, index) {
    const call = this.#open.get(`${event.type.startsWith("tool")} ${event.id}`);
    if (!call) return; // it began during a pause
    const outcome = event.outcome === "done" ? "" : `, ${event.outcome}`;
    call.summary.firstChild.after(` ${event.ms} ms${outcome}`);
    call.summary.append(answer(event));
    call.summary.classList.toggle("warn", !["done", "cancelled", "abandoned"].includes(event.outcome));
    call.parts.push(index);
    call.fill();
  }

  /** The result of a tool that had timed out. */
  #late(event, index) {
    this.#expandable(event.t, index, `tool ${event.name}`, ` ${event.ms} ms, late${answer(event)}`);
  }

  /** A row that opens to show the whole of the events in its `parts`. */
  #expandable(t, index, title, about) {
    const summary = element("summary", "", element("b", "", title), about);
    const details = this.#row(t, element("details", "note", summary));
    const parts = [index];
    const fill = async () => {
      if (!details.open) return;
      const texts = await Promise.all(parts.map((part) => this.#whole(part).then(outline, String)));
      if (texts.length < parts.length) return; // another part came, and with it another `fill`
      details.replaceChildren(summary, ...texts.map((text) => element("pre", "", text)));
    };
    details.ontoggle = fill;
    return { summary, parts, fill };
  }
}

function answer({ result, text }) {
  return (result ?? text) ? ` → ${unescaped(result ?? text).slice(0, 300)}` : "";
}

/** A tool's JSON may spell "é" as an escape. */
function unescaped(text) {
  if (!/^[[{]/.test(text)) return String(text);
  return String(text).replace(/\\(?:u([0-9a-f]{4})|.)/gi, (all, code) => (code ? String.fromCharCode(parseInt(code, 16)) : all));
}

/** Indented text in which strings stand as they are. JSON would escape those that hold JSON. */
function outline(value) {
  if (typeof value === "string") return unescaped(value);
  if (!value || !Object.keys(value).length) return JSON.stringify(value);
  const lines = Object.entries(value).map(([key, item]) => {
    const text = outline(item);
    if (Array.isArray(value)) return `- ${text}`;
    const nested = item && typeof item === "object" && Object.keys(item).length;
    return `${key}:${nested ? "\n" : " "}${text}`;
  });
  return lines.map((line) => line.replaceAll("\n", "\n  ")).join("\n");
}
