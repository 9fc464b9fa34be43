import { Chart } from "./chart.js";
import { byId, clock, count, draw, empty, html, percent, short } from "./dom.js";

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

export function showOverview({ sources, contracts, contract }, place, go) {
  const problems = sources.map((source) => source.problem).filter(Boolean);
  const stopped = contract?.totals?.stopped_at;
  if (problems.length) showStatus("A source is failing", "breached");
  else showStatus(stopped ? `Gate stopped at ${clock(stopped)} UTC` : "Live", stopped ? "unknown" : "held");
  draw(byId("problems"), problems, () => problems.map((problem) => html("p", { class: "problem" }, problem)));
  byId("sources").textContent = `Reading ${sources.map((source) => source.name).join(", ")}`;
  draw(byId("contracts"), [contracts, contract?.id], () => contracts.map((each) => tab(each, contract.id, go)));
  byId("nothing").hidden = Boolean(contract);
  byId("contract").hidden = !contract;
  if (!contract) return;

  document.title = `${contract.id} · Covenant console`;
  const { totals, series, violations, promises, consumers, window: _, ...about } = contract;
  draw(byId("about"), about, () => heading(about));
  draw(byId("totals"), totals, () => totals && figures(totals));
  draw(byId("violations"), [violations, place.rule, place.field], () => ranking(violations, place, go));
  draw(byId("promises"), promises, () => promiseRows(promises, contract));
  draw(byId("consumers"), consumers, () => consumerRows(consumers));
  const absent = totals ? "No records in this time." : "Give --stats or --metrics to see traffic.";
  throughput.show(series.map(({ time, rate }) => ({ time, value: rate })), absent);
  share.show(series.map(({ time, blocked_share }) => ({ time, value: blocked_share })), absent);
  for (const button of byId("windows").children) {
    button.setAttribute("aria-pressed", button.dataset.window === String(contract.window));
  }
}

function tab({ id, troubled }, current, go) {
  const click = () => go({ contract: id, rule: "", field: "" });
  const mark = troubled && html("span", { class: "state breached", role: "img", "aria-label": "in breach" });
  return html("button", { "data-key": id, "aria-current": id === current ? "page" : null, click }, id, mark);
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

function ranking(violations, place, go) {
  if (!violations.length) return empty("No violations.");
  return violations.map(({ field, rule, count: times }) => {
    // All undeclared keys share one label in the counters, which no dead letter has as its field.
    const filter = { rule, field: field === "<undeclared>" ? "" : field };
    const active = place.rule === filter.rule && place.field === filter.field;
    const bar = html("span", { class: "fill" });
    bar.style.width = `${(100 * times) / violations[0].count}%`;
    const click = () => go(active ? { rule: "", field: "" } : filter);
    return html("button", { class: "row", "data-key": `${field} ${rule}`, "aria-pressed": active, click },
      bar, html("code", {}, field || "(record)"), html("span", { class: "quiet grow" }, rule), html("b", {}, count(times)));
  });
}

function promiseRows(promises, contract) {
  if (!promises.length) {
    return empty(contract.file_version ? "The contract promises no SLA or quality." : "Give the contract with -c.");
  }
  return promises.map(({ name, state, measured, label }) =>
    html("div", { class: "row" },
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
