import { Chart } from "./chart.js";
import { byId, count, draw, empty, html, percent, short } from "./dom.js";
import { routeRow } from "./fleet.js";

const STATES = { held: "Held", breached: "Breached", unknown: "No data" };

const throughput = new Chart(byId("throughput"), byId("throughput-value"), {
  name: "Throughput", axis: short, spoken: (rate) => `${short(rate)} records/s`, least: 1,
});
const share = new Chart(byId("share"), byId("share-value"), {
  name: "Blocked share", axis: percent, spoken: percent, least: 0.01,
});

export function showStatus(text, state) {
  byId("status").textContent = text;
  byId("status").className = `state ${state}`;
}

// `unknown` is a contract that the address names and the console does not know.
export function showHealth(sources, fleet, unknown) {
  const problems = sources.map((source) => source.problem).filter(Boolean);
  const troubled = fleet.filter((row) => row.troubled).length;
  if (troubled) showStatus(`${count(troubled)} ${troubled === 1 ? "needs" : "need"} attention`, "breached");
  else if (problems.length) showStatus("A source is failing", "breached");
  else showStatus("Live", "held");
  if (unknown) problems.push(`There is no contract "${unknown}" here.`);
  draw(byId("problems"), problems, () => problems.map((problem) => html("p", { class: "problem" }, problem)));
  const names = sources.map((source) => source.name);
  byId("sources").textContent = `Reading ${names.length > 6 ? `${names.length} sources` : names.join(", ")}`;
}

export function showContract(contract, fleet, place, go) {
  const { totals, series, violations, promises, consumers, models, by_version, running, ...about } = contract;
  const routes = fleet.filter((row) => row.contract === contract.id);
  const named = (model) => models.length > 0 && model && html("span", { class: "tag" }, model);
  const filter = [place.rule, place.field, place.model];
  draw(byId("about"), about, () => heading(about));
  draw(byId("totals"), totals, () => totals && figures(totals));
  draw(byId("own-routes"), routes, () => routes.map((row) => routeRow(row, false)));
  draw(byId("violations"), [violations, filter, models.length], () => ranking(violations, named, place, go));
  draw(byId("promises"), [promises, about, models.length], () => promiseRows(promises, named, contract));
  draw(byId("models"), [models, filter], () => modelRows(models, place, go));
  draw(byId("versions"), by_version, () => versionRows(by_version));
  draw(byId("consumers"), consumers, () => consumerRows(consumers));
  byId("models").parentNode.hidden = !models.length;
  byId("versions").parentNode.hidden = !by_version.length;
  const absent = totals ? "No records in this time." : "Give --stats or --metrics to see traffic.";
  throughput.show(series.map(({ time, rate }) => ({ time, value: rate })), absent, running);
  share.show(series.map(({ time, blocked_share }) => ({ time, value: blocked_share })), absent, running);
  const buttons = [...byId("windows").children];
  const chosen = buttons.find((button) => button.dataset.window === place.window) ?? buttons.at(-1);
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
  const whole = totals ? "since the gates started" : "in the dead letters held";
  byId("period").textContent = chosen.dataset.window ? `last ${chosen.textContent}` : whole;
}

function heading({ id, versions, file_version, owner, escalation, description }) {
  const ahead = file_version && !versions.includes(file_version);
  const fact = (name, value) => value && html("span", {}, `${name} `, html("b", {}, value));
  return [
    html("h1", {}, id,
      versions.map((version) => html("span", { class: "tag" }, `v${version}`)),
      ahead && html("span", { class: "tag warned" }, `the file has v${file_version}`)),
    html("p", { class: "people" }, fact("Owner", owner ?? "not named"), fact("Escalation", escalation)),
    description && html("p", { class: "quiet" }, description),
  ];
}

function figures({ records, blocked, warned, lag }) {
  const figure = (name, value, kind) =>
    html("div", { class: value ? kind : null }, html("dt", {}, name), html("dd", {}, count(value)));
  return [
    figure("Records", records),
    figure(blocked ? `Blocked · ${percent(blocked / records)}` : "Blocked", blocked, "blocked"),
    figure("Warned", warned, "warned"),
    lag !== null && figure("Lag", lag),
  ];
}

// A row that filters the dead letters, and clears that filter when it is chosen again.
function filterRow(key, kind, filter, place, go, ...cells) {
  const active = Object.entries(filter).every(([name, value]) => place[name] === value);
  const click = () => go({ ...(active ? { rule: "", field: "", model: "" } : filter), letter: "" });
  return html("button", { class: `row ${kind}`, "data-key": key, "aria-pressed": active, click }, ...cells);
}

function ranking(violations, named, place, go) {
  if (!violations.length) return empty("No violations.");
  const most = Math.max(...violations.map((each) => each.count));
  return violations.map(({ model, field, rule, action, count: times }) => {
    // All undeclared keys share one label in the counters, whatever their path.
    const filter = { rule, field: field === "<undeclared>" ? "" : field, model: named(model) ? model : "" };
    const bar = html("span", { class: "fill" });
    bar.style.width = `${(100 * times) / most}%`;
    return filterRow(`${model} ${field} ${rule}`, action ?? "", filter, place, go,
      bar, named(model), html("code", {}, field || "(record)"), html("span", { class: "quiet grow" }, rule),
      action && html("span", { class: "action" }, action === "warned" ? "warns" : "blocks"), html("b", {}, count(times)));
  });
}

function modelRows(models, place, go) {
  return models.map(({ name, records, blocked }) =>
    filterRow(name, "", { rule: "", field: "", model: name }, place, go,
      html("span", { class: "grow" }, name),
      blocked > 0 && html("span", { class: "tag blocked" }, `${count(blocked)} blocked`),
      records !== null && html("b", {}, count(records))));
}

function versionRows(versions) {
  return versions.map(([version, records]) =>
    html("div", { class: "row" }, html("span", { class: "grow" }, `v${version}`), html("b", {}, count(records))));
}

function promiseRows(promises, named, contract) {
  if (!promises.length) {
    return empty(contract.file_version ? "The contract promises no SLA or quality." : "Give the contract with -c.");
  }
  return promises.map(({ name, model, state, measured, label }) =>
    html("div", { class: "row" },
      named(model),
      html("span", { class: "grow", title: name }, name),
      html("span", { class: "quiet" }, measured),
      html("span", { class: `state ${state}` }, label ?? STATES[state])));
}

function consumerRows(consumers) {
  if (!consumers) return empty("Give the contract with -c.");
  if (!consumers.length) return empty("None declared. Manifests are read with --consumers.");
  return consumers.map(({ id, owner, tier, fields }) =>
    html("div", { class: "consumer" },
      html("div", { class: "row" },
        html("b", {}, id), html("span", { class: "quiet grow" }, owner), tier && html("span", { class: "tag" }, `tier ${tier}`)),
      html("code", { class: "quiet" }, fields ? fields.join(", ") : "all fields")));
}
