// The dialog that shows the open record as a pytest file.

import { json } from "./requests.js";
import { $ } from "./widgets.js";

let path; // of the record
let asked = 0;

export function makeTest(record) {
  path = record;
  show({});
  $("maker").showModal();
  refresh();
}

async function refresh() {
  const mine = ++asked;
  const query = new URLSearchParams({ agent: $("agent").value });
  const file = await json(`${path}/test?${query}`).catch(({ message }) => ({ problem: message }));
  if (mine === asked) show(file);
}

function show({ name, text = "", stopped, problem = "" }) {
  const rest = stopped ? ` It leaves out the rest of the call, because ${stopped}.` : "";
  $("advice").textContent = text ? `Save it beside your agent, and run pytest on it. Your tools really run.${rest}` : problem;
  $("advice").classList.toggle("warn", Boolean(problem));
  $("source").textContent = text;
  $("source").hidden = $("download").hidden = $("copy").hidden = !text;
  $("copy").textContent = "Copy";
  URL.revokeObjectURL($("download").href);
  $("download").href = URL.createObjectURL(new Blob([text], { type: "text/x-python" }));
  $("download").download = name ?? "";
}

$("agent").oninput = refresh;
$("close").onclick = () => $("maker").close();
$("copy").onclick = () =>
  navigator.clipboard.writeText($("source").textContent).then(
    () => ($("copy").textContent = "Copied"),
    () => getSelection().selectAllChildren($("source")),
  );
