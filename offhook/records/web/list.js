// The list of records, with its search and filters. It keeps itself up to date.

import { POLL_MS, json } from "./requests.js";
import { $, clock, element } from "./widgets.js";

const TYPING_MS = 120;
const UNENDED = ["in progress", "cut short", "unreadable"];

const dates = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const endingName = (ending) => (UNENDED.includes(ending) ? ending : `ended: ${ending}`);
const setText = (node, text) => node.textContent === text || (node.textContent = text);

export function title({ header, name }) {
  const started = new Date(header?.started);
  return Number.isNaN(started.getTime()) ? name : dates.format(started);
}

export function outcome({ ending, failures }) {
  return endingName(ending) + (failures ? ` · ${counted(failures, "failure")}` : "");
}

export class List {
  #rows = new Map(); // by name
  #pages = 1; // as many as are shown
  #wanted = 1;
  #asked = 0;
  #timer; #current; #listed;

  /** `listed(records)` is called each time that they have been shown. */
  constructor(listed) {
    this.#listed = listed;
    $("filters").onsubmit = (submit) => submit.preventDefault();
    $("filters").oninput = () => {
      this.#pages = this.#wanted = 1;
      this.#later(TYPING_MS);
    };
    $("older").onclick = () => {
      this.#wanted = this.#pages + 1;
      this.#later(0);
    };
    $("records").onkeydown = (press) => this.#move(press);
    $("search").onkeydown = (press) => {
      if (press.key === "ArrowDown") this.#move(press);
    };
    this.#later(0);
  }

  /** Marks the record that is open. */
  set current(name) {
    this.#current = name;
    for (const [each, { link }] of this.#rows) link.ariaCurrent = each === name;
    this.#setTabStop();
  }

  focus() {
    ($("records").querySelector("[tabindex='0']") ?? $("search")).focus();
  }

  /** An answer that is still on its way is out of date, and will be ignored. */
  #later(delay) {
    const asked = ++this.#asked;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#refresh(asked), delay);
  }

  async #refresh(asked) {
    const query = new URLSearchParams(new FormData($("filters")));
    query.set("pages", this.#wanted);
    const listing = await json(`records?${query}`).catch((error) => error);
    if (asked !== this.#asked) return;
    this.#later(listing.unread ? 0 : POLL_MS);
    if (listing instanceof Error) return setText($("count"), listing.message);

    const { records, found, total, unread, endings } = listing;
    const firstOlder = this.#wanted > this.#pages && records[this.#rows.size];
    const wasOnOlder = document.activeElement === $("older");
    this.#pages = this.#wanted;
    this.#show(records);
    this.#offer(endings);
    $("older").hidden = records.length >= found;
    if (firstOlder && wasOnOlder) this.#rows.get(firstOlder.name).link.focus();
    const share = found === total ? "" : `${found.toLocaleString("en")} of `;
    const count = total ? share + counted(total, "call") : "There are no records in this folder yet";
    setText($("count"), count + (unread ? `, with ${unread.toLocaleString("en")} still to read` : ""));
    this.#listed(records);
  }

  /** Rows that stay are not moved or replaced, so they keep the focus. */
  #show(records) {
    const names = new Set(records.map(({ name }) => name));
    for (const [name, { link }] of this.#rows) {
      if (names.has(name)) continue;
      link.parentNode.remove();
      this.#rows.delete(name);
    }
    let next = $("records").firstChild;
    for (const summary of records) {
      let row = this.#rows.get(summary.name);
      if (row) next = row.link.parentNode.nextSibling;
      else {
        this.#rows.set(summary.name, (row = { link: element("a", "") }));
        row.link.href = `#${encodeURIComponent(summary.name)}`;
        $("records").insertBefore(element("li", "", row.link), next);
      }
      const shown = JSON.stringify(summary);
      if (row.shown !== shown) row.link.replaceChildren(...lines(summary));
      row.shown = shown;
    }
    this.current = this.#current;
  }

  /** The filter offers each ending that the folder has had. */
  #offer(endings) {
    const options = $("ending").options;
    for (const ending of Object.keys(endings)) {
      if ([...options].some(({ value }) => value === ending)) continue;
      const after = [...options].find(({ value, text }) => value && text > endingName(ending));
      options.add(new Option(endingName(ending), ending), after);
    }
  }

  /** The list is one stop for Tab, and the arrow keys move within it. */
  #setTabStop() {
    const links = [...$("records").querySelectorAll("a")];
    const focused = links.find((link) => link === document.activeElement);
    const stop = focused ?? this.#rows.get(this.#current)?.link ?? links[0];
    for (const link of links) link.tabIndex = link === stop ? 0 : -1;
  }

  #move(press) {
    const links = [...$("records").querySelectorAll("a")];
    const at = links.indexOf(press.target);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[press.key];
    if (to === undefined) return;
    press.preventDefault();
    (to < 0 ? $("search") : links[to])?.focus();
    this.#setTabStop();
  }
}

function lines(summary) {
  const { header, seconds, error, failures, excerpt } = summary;
  if (error) return [summary.name, element("small", "bad", error)];
  const { from, to, ...rest } = header.metadata ?? {};
  const numbers = [from && `from ${from}`, to && `to ${to}`].filter(Boolean).join(" ");
  const metadata = Object.entries(rest).map((pair) => pair.join("=")).join(" · ");
  const line = (className, text) => (text ? Object.assign(element("small", className, text), { title: text }) : "");
  return [
    title(summary),
    line(failures ? "bad" : "outcome", `${clock(seconds)} · ${outcome(summary)}`),
    line("numbers", numbers),
    line("id", header.call),
    line("metadata", metadata),
    line("excerpt", excerpt),
  ];
}
