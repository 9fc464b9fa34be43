import { address, ask, byId } from "./dom.js";
import { showFleet, stepRoute } from "./fleet.js";
import { refreshLetters, stepLetter } from "./letters.js";
import { showContract, showHealth, showStatus } from "./overview.js";

const REFRESH_MS = 2000;
const NO_FILTER = { rule: "", field: "", model: "", letter: "" };
const START = { contract: "", window: "", search: "", ...NO_FILTER };
const boxes = [byId("find"), byId("search")];
let latestRequest = 0;
let typing;
let place;

// The address holds what is on show, so Back, a reload and a pasted link all give the view that they name.
function readAddress() {
  const before = place?.contract;
  clearTimeout(typing);
  place = { ...START, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  for (const box of boxes) box.value = place.search;
  if (place.contract !== before) scrollTo(0, 0);
}

// Typing, and stepping from letter to letter, would otherwise leave a long way Back.
function go(change, replace = false) {
  place = { ...place, ...change };
  for (const box of boxes) if ("search" in change && box.value !== place.search) box.value = place.search;
  history[replace ? "replaceState" : "pushState"](null, "", address(place));
  return refresh();
}

async function refresh(force = false) {
  const request = ++latestRequest;
  try {
    const { sources, fleet, contract } = await ask("overview", { contract: place.contract, window: place.window });
    if (request !== latestRequest) return;
    showHealth(sources, fleet, contract ? null : place.contract);
    byId("fleet").hidden = Boolean(contract);
    byId("contract").hidden = byId("home").hidden = !contract;
    document.title = contract ? `${contract.id} · Covenant console` : "Covenant console";
    if (!contract) return await showFleet(fleet, place.search);
    showContract(contract, fleet, place, go);
    await refreshLetters(place, go, contract.models.length > 0, force);
  } catch (error) {
    showStatus("The console does not answer", "breached");
    console.warn(error);
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function leave() {
  const box = boxes.find((each) => each === document.activeElement);
  clearTimeout(typing);
  box?.blur();
  if (place.letter && !box) go({ letter: "" });
  else if (box || place.search || place.rule || place.model) go({ ...NO_FILTER, search: "" }, true);
  else if (place.contract) go(START);
}

function actionFor(key) {
  const inFleet = !byId("fleet").hidden;
  const [box, rows, step] = inFleet ? [boxes[0], byId("routes"), stepRoute] : [boxes[1], byId("list"), stepLetter];
  const [next, previous] = [() => step(1), () => step(-1)];
  if (document.activeElement === box) {
    const first = async () => {
      clearTimeout(typing);
      await go({ search: box.value, letter: "" }, true);
      next();
    };
    return { Escape: leave, Enter: first, ArrowDown: first }[key];
  }
  const arrows = rows.contains(document.activeElement) ? { ArrowDown: next, ArrowUp: previous } : {};
  return { ...arrows, "/": () => box.focus(), j: next, k: previous, Escape: leave }[key];
}

document.addEventListener("keydown", (event) => {
  const action = event.ctrlKey || event.metaKey || event.altKey || event.isComposing ? null : actionFor(event.key);
  if (!action) return;
  event.preventDefault();
  action();
});

for (const box of boxes) {
  box.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => go({ search: box.value, letter: "" }, true), 120);
  });
}
byId("filter").addEventListener("click", () => go(NO_FILTER));
byId("newer").addEventListener("click", () => refresh(true));
for (const button of byId("windows").children) {
  button.addEventListener("click", () => go({ window: button.dataset.window }, true));
}
addEventListener("hashchange", () => {
  readAddress();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());

readAddress();
keepFresh();
