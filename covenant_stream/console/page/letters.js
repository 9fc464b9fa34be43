import { ask, byId, clock, count, draw, empty, html } from "./dom.js";

const list = byId("list");
const pane = byId("letter");
let listed = { query: null, letters: [] };
let opened = null;
let latestRequest = 0;

// The list holds still while it is being read, unless its filter changes or newer letters are asked for.
export async function refreshLetters({ contract, rule, field, search }, force = false) {
  const request = ++latestRequest;
  const filter = { contract, rule, field, search };
  const found = await ask("letters", filter);
  if (request !== latestRequest) return;
  const query = JSON.stringify(filter);
  if (query !== listed.query) closeLetter();
  const reading = opened !== null || list.scrollTop > 0 || list.matches(":hover, :focus-within");
  const still = reading && query === listed.query && listed.letters.length > 0 && !force;
  byId("newer").hidden = !still || found.letters[0]?.id === listed.letters[0].id;
  byId("held").textContent = tally(found);
  byId("filter").hidden = !rule;
  byId("filter").textContent = `${field ? `${field}: ` : ""}${rule} ✕`;
  if (!still) {
    listed = { query, letters: found.letters };
    draw(list, [found.letters, whyEmpty(found)], () => (found.letters.length ? found.letters.map(row) : empty(whyEmpty(found))));
    list.scrollTop = 0;
    mark();
  }
  // The contract may have changed what is to be hidden.
  await showOpened();
}

export function closeLetter() {
  const wasOpen = opened !== null;
  opened = null;
  mark();
  showOpened();
  return wasOpen;
}

export function stepLetter(step) {
  const at = listed.letters.findIndex((letter) => letter.id === opened);
  const next = listed.letters[at < 0 ? 0 : at + step];
  if (next) open(next.id);
}

function tally({ held, matching, letters, unreadable }) {
  const parts = [matching === held ? `the newest ${count(held)}` : `${count(matching)} of the newest ${count(held)}`];
  if (letters.length < matching) parts.push(`${letters.length} listed`);
  if (unreadable) parts.push(`${count(unreadable)} unreadable`);
  return held || unreadable ? parts.join(" · ") : "";
}

function whyEmpty({ has_source, held }) {
  if (!has_source) return "Give --dlq or --dlq-topic to see dead letters.";
  return held ? "No dead letter matches." : "No dead letters.";
}

function row({ id, time, action, rule, message, more }) {
  const keydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), open(id));
  return html("div", { role: "option", "data-key": id, click: () => open(id), keydown },
    html("time", {}, clock(time)),
    html("span", { class: `tag ${action}`, title: action }, rule),
    html("span", { class: "grow" }, message),
    more > 0 && html("span", { class: "quiet" }, `+${more}`));
}

function mark() {
  const rows = [...list.querySelectorAll("[role=option]")];
  const current = rows.find((node) => node.dataset.key === String(opened));
  for (const node of rows) {
    node.setAttribute("aria-selected", node === current);
    node.tabIndex = node === (current ?? rows[0]) ? 0 : -1;
  }
  return current;
}

function open(id) {
  opened = id;
  mark()?.focus();
  showOpened().catch(() => draw(pane, "down", () => empty("The console does not answer.")));
}

async function showOpened() {
  const id = opened;
  if (id === null) return draw(pane, null, () => empty("Open a dead letter to see its record."));
  const letter = await ask("letter", { id });
  // One that has made room for newer ones stays on show.
  if (id !== opened || (!letter && pane.dataset.id === String(id))) return;
  const another = pane.dataset.id !== String(id);
  pane.dataset.id = id;
  draw(pane, [id, letter], () => (letter ? details(letter) : empty("The console no longer holds this dead letter.")));
  if (another) pane.scrollTop = 0;
}

function details(letter) {
  const fact = (name, value) => value !== null && html("span", {}, `${name} `, html("code", {}, String(value)));
  return [
    html("h3", {},
      html("span", { class: `tag ${letter.action}` }, letter.action),
      `${letter.ts.replace("T", " ").replace("Z", " UTC")} by v${letter.contract_version}, model ${letter.model}`),
    html("p", { class: "people" },
      fact(letter.origin ? "From" : "Row", letter.origin ?? letter.row),
      fact(letter.at.includes(":") ? "Dead letter" : "Line", letter.at),
      fact("Key", letter.key),
      letter.headers.map(([name, value]) => fact("Header", `${name}: ${value}`)),
      fact("Dropped", letter.dropped.join(", ") || null)),
    html("ul", {}, letter.violations.map(({ rule, message }) => html("li", {}, html("b", {}, rule), " ", message))),
    letter.lines.length > 0 && html("pre", {}, letter.lines.map(line)),
    letter.text !== null && html("pre", {}, html("span", {}, letter.text || "(empty)")),
    letter.note && html("p", { class: "quiet" }, `Payload: ${letter.note}.`),
  ];
}

function line({ depth, key, value, rules }) {
  const standIn = /^("\(hidden\)",?|\(missing\))$/.test(value);
  return html(rules.length ? "mark" : "span", {},
    "  ".repeat(depth),
    html("span", { class: "key" }, key),
    standIn ? html("i", {}, value) : value,
    rules.length > 0 && html("b", {}, rules.join(", ")));
}
