import { ask, byId } from "./dom.js";
import { closeLetter, refreshLetters, stepLetter } from "./letters.js";
import { showOverview, showStatus } from "./overview.js";

const REFRESH_MS = 2000;
const START = { contract: "", window: "", rule: "", field: "", search: "" };
const search = byId("search");
let latestRequest = 0;
let place;

// The address holds what is on show, so a reload or a pasted link gives the same view.
function readAddress() {
  place = { ...START, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  search.value = place.search;
}

function go(change) {
  Object.assign(place, change);
  const unusual = Object.entries(place).filter(([name, value]) => value !== START[name]);
  history.replaceState(null, "", `#${new URLSearchParams(unusual)}`);
  refresh();
}

async function refresh(force = false) {
  const request = ++latestRequest;
  try {
    const overview = await ask("overview", { contract: place.contract, window: place.window });
    if (request !== latestRequest) return;
    showOverview(overview, place, go);
    if (overview.contract) await refreshLetters({ ...place, contract: overview.contract.id }, force);
  } catch (error) {
    showStatus("The console does not answer", "breached");
    console.warn(error);
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function clear() {
  search.value = "";
  search.blur();
  go({ rule: "", field: "", search: "" });
}

function actionFor(key) {
  const [next, previous] = [() => stepLetter(1), () => stepLetter(-1)];
  if (document.activeElement === search) return { Escape: clear, Enter: next, ArrowDown: next }[key];
  const arrows = byId("list").contains(document.activeElement) ? { ArrowDown: next, ArrowUp: previous } : {};
  return { ...arrows, "/": () => search.focus(), j: next, k: previous, Escape: () => closeLetter() || clear() }[key];
}

document.addEventListener("keydown", (event) => {
  const action = event.ctrlKey || event.metaKey || event.altKey || event.isComposing ? null : actionFor(event.key);
  if (!action) return;
  event.preventDefault();
  action();
});

let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => go({ search: search.value }), 120);
});
byId("filter").addEventListener("click", () => go({ rule: "", field: "" }));
byId("newer").addEventListener("click", () => refresh(true));
for (const button of byId("windows").children) {
  button.addEventListener("click", () => go({ window: button.dataset.window }));
}
addEventListener("hashchange", () => {
  readAddress();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());

readAddress();
keepFresh();
