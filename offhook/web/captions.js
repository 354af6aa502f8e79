// The captions, timelines and latency bars of one call. Whatever comes from the call goes in as text.

import { Timeline, ignoredLine } from "./timeline.js";
import { element, latencyBar, ms } from "./widgets.js";

const MAX_ROWS = 200;
const MAX_CAPTION = 20_000; // characters; a longer caption keeps its end
const MAX_UNHEARD = 300;
const NEAR_END = 40; // pixels

export class Captions {
  #list; #announce;
  #unsent = element("div", "unsent"); // always the last row
  #timeline = new Timeline((turn) => this.#turn(turn).querySelector(".timeline"));
  #following = true;

  /** `announce` gets each finished caption, since word by word would swamp a screen reader. */
  constructor(list, announce) {
    this.#list = list;
    this.#announce = announce;
    let [top, height] = [0, 0];
    list.addEventListener("scroll", () => {
      const back = list.scrollTop < top && list.clientHeight === height; // and not by a resize
      if (list.scrollHeight - list.scrollTop - list.clientHeight < NEAR_END) this.#following = true;
      else if (back) this.#following = false;
      top = list.scrollTop;
    });
    list.addEventListener("toggle", ({ target }) => this.#toggled(target), { capture: true });
    list.addEventListener("focusin", ({ target }) => this.#entered(target));
    list.addEventListener("focusout", ({ relatedTarget }) => this.#left(relatedTarget));
    list.addEventListener("keydown", (press) => this.#move(press));
    new ResizeObserver(() => {
      height = list.clientHeight;
      this.follow();
    }).observe(list);
  }

  clear() {
    this.#timeline.clear();
    this.#list.replaceChildren();
    this.#following = true;
  }

  /** Shows one event from the server. */
  show(event) {
    if (event.type === "transcript") this.#caller(event);
    else if (event.type === "word") this.#word(event);
    else if (event.type === "reply") this.#reply(event);
    else if (event.type === "interruption") this.#cut(event);
    else if (event.type === "latency") this.#latency(event);
    else if (event.type === "error") this.#error(event);
    else if (event.type === "ignored") this.#ignored(event);
    if (["step", "turn_end", "latency"].includes(event.type)) this.#timeline.show(event);
    this.follow();
  }

  /** Shows the typed texts that the server has not confirmed, each with a note. */
  showUnsent(texts, note) {
    const bubbles = texts.map((text) => element("p", "bubble", text, element("small", "", note)));
    for (const bubble of bubbles) bubble.dir = "auto";
    this.#unsent.replaceChildren(...bubbles);
    if (bubbles.length) this.#list.append(this.#unsent);
    else this.#unsent.remove();
    this.follow();
  }

  /** The call is over, so no caption is still growing. */
  settle() {
    for (const bubble of this.#list.querySelectorAll(".live")) bubble.classList.remove("live");
    this.#timeline.settle();
  }

  /** Keeps the newest caption in view, unless the reader has scrolled back. */
  follow() {
    if (this.#following) this.#list.scrollTop = this.#list.scrollHeight;
  }

  /** Goes back to the newest caption, and follows from there. */
  showNewest() {
    this.#following = true;
    this.follow();
  }

  /** Those rows in sight that can be opened. */
  get #openable() {
    return [...this.#list.querySelectorAll("summary")].filter((row) => row.offsetParent);
  }

  /** Tab stops at one row alone, and the arrow keys move between them. */
  #entered(target) {
    const stop = target === this.#list ? this.#openable.at(-1) : target;
    for (const row of this.#list.querySelectorAll("summary")) row.tabIndex = row === stop ? 0 : -1;
  }

  /** There is no `next` when the focus goes to another window. */
  #left(next) {
    if (this.#list.contains(next)) return;
    for (const row of this.#list.querySelectorAll("summary")) row.tabIndex = 0;
    if (next) this.showNewest();
  }

  #move(press) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[press.key];
    if (!step || !press.target.matches("summary")) return;
    press.preventDefault();
    const rows = this.#openable;
    rows[rows.indexOf(press.target) + step]?.focus();
  }

  /** A tool call that has been opened stays in view, whatever is said meanwhile. */
  #toggled(details) {
    if (!details.matches(".tool")) return this.follow();
    if (details.open) details.scrollIntoView({ block: "nearest" });
    const { scrollHeight, scrollTop, clientHeight } = this.#list;
    this.#following = !details.open || scrollHeight - scrollTop - clientHeight < NEAR_END;
  }

  #caller({ turn, text, final }) {
    this.#caption(turn, "caller", text, !final);
    if (final && text) this.#announce(`You: ${text}`);
  }

  #word({ turn, text }) {
    const before = this.#turn(turn).querySelector(".agent .heard")?.textContent ?? "";
    this.#caption(turn, "agent", before + text, true);
  }

  #reply({ turn, text }) {
    this.#caption(turn, "agent", text, false);
    if (text) this.#announce(`Agent: ${text}`);
  }

  #cut({ turn, heard, unheard }) {
    const marks = [element("span", "cut", "cut off")];
    const more = unheard.length > MAX_UNHEARD ? "…" : "";
    if (unheard) marks.push(element("del", "unheard", unheard.slice(0, MAX_UNHEARD)), more);
    this.#caption(turn, "agent", heard, false, heard || unheard ? marks : []);
    if (heard) this.#announce(`Agent, cut off: ${heard}`);
  }

  #latency(event) {
    const [track, figures] = latencyBar(event);
    const summary = element("summary", "", track, element("span", "total", ms(event.total_ms)));
    summary.setAttribute("aria-label", `Answered in ${ms(event.total_ms)}`);
    const slot = this.#turn(event.turn).querySelector(".latency");
    slot.replaceChildren(element("details", "", summary, figures));
  }

  #ignored(event) {
    const words = this.#find(event.turn)?.querySelector(".caller .heard")?.textContent;
    const line = ignoredLine(event, words);
    // A noisy room would otherwise fill the page.
    const last = [...this.#list.children].findLast((row) => row.textContent);
    if (last?.textContent !== line.textContent) this.#add(line);
  }

  #error({ message }) {
    this.#add(element("p", "fault", message));
    this.#announce(`Error: ${message}`);
  }

  #caption(turn, side, text, live, marks = []) {
    const bubble = this.#turn(turn).querySelector(`.${side}`);
    bubble.classList.toggle("live", live);
    if (!text && !marks.length) return bubble.replaceChildren();
    const who = element("span", "offscreen", side === "caller" ? "You: " : "Agent: ");
    const shown = text.length > MAX_CAPTION ? `…${text.slice(-MAX_CAPTION)}` : text;
    const heard = element("span", "heard", shown);
    heard.dir = "auto";
    bubble.replaceChildren(who, heard, ...marks);
  }

  #find(turn) {
    return [...this.#list.children].findLast((row) => row.dataset.turn === String(turn));
  }

  /** The row of a turn, which is made when first asked for. */
  #turn(id) {
    const found = this.#find(id);
    if (found) return found;
    const [caller, agent] = [element("p", "bubble caller"), element("p", "bubble agent")];
    const parts = [caller, element("div", "timeline"), agent, element("div", "latency")];
    const row = this.#add(element("div", "turn", ...parts));
    row.dataset.turn = id;
    return row;
  }

  #add(row) {
    if (this.#list.childElementCount >= MAX_ROWS) this.#list.firstElementChild.remove();
    return this.#list.insertBefore(row, this.#unsent.isConnected ? this.#unsent : null);
  }
}
