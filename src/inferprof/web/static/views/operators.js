// Kernels in groups and one by one.

import { go, here, hereWithEvent, isOn, parameters, picked } from "../address.js";
import { get, getReady } from "../api.js";
import { checkbox, choice, narrowing, tabs } from "../controls.js";
import { kernelKey } from "../details.js";
import { atEnd, clipped, el, empty, loadedCard, row } from "../dom.js";
import { label } from "../format.js";
import { notesAmong, warningsAmong } from "../parts/notices.js";
import { operatorCharts } from "../parts/operator-charts.js";
import { GROUP_KEYS, groupTable, withSides } from "../parts/operator-table.js";
import { paged, table, totals } from "../table.js";

const GROUPINGS = [...Object.keys(GROUP_KEYS).map((by) => [by, label(by)]), ["call", "Executions"]];
const FILTER_COLUMNS = [
  "name",
  "type",
  "class",
  "module",
  "unit",
  "input_shapes",
  "input_dtypes",
  "bound",
];
const CALL_LEADERS = [
  "name",
  "layer",
  "module",
  "duration_us",
  "limit_us",
  "efficiency",
  "headroom_us",
  "limit_note",
  "bound",
  "input_shapes",
];

export default async function operators(parameters, capture) {
  if (!capture.kernels) {
    return empty(
      "This capture holds no kernels",
      "Record the device with torch.profiler, Nsight Systems or msprof, and give that trace too.",
      "With record_shapes=True, or Ascend's Level1, each kernel also gets a limit.",
    );
  }
  const by = parameters.get("by") ?? "type";
  const selection = picked("kind", "rank", "step", "phase", "filter");
  const compares = capture.baseline && !isOn("alone");
  const wanted = { ...selection, alone: !compares };
  const groupings = GROUPINGS.filter(([name]) => name !== "unit" || capture.units);
  const grouping = tabs("by", groupings, by, { sort: null, event: null });
  const [notices, charts, rows] = await Promise.all([
    get("table-notices", { ...wanted, about: "kernels" }).catch(() => []),
    by !== "call" && get("operator-charts", selection).then(operatorCharts, () => []),
    loadedCard(
      [by === "call" ? "Executions" : `Time by ${by}`, atEnd(grouping)],
      by === "call" ? callRows(wanted) : groupRows(by, wanted),
    ),
  ]);
  const [pies, roofline] = charts || [];
  const head = [controls(parameters, capture), warningsAmong(notices)];
  return [...head, !compares && pies, rows, roofline, notesAmong(notices)];
}

function controls(parameters, capture) {
  const step = parameters.get("step");
  const chip = (words, changes) =>
    el("a.chip", { href: here(changes), "aria-label": `Remove ${words}` }, clipped(words), "✕");
  const filters = parameters.getAll("filter");
  const inWords = (filter) => filter.replace(/==?/, (sign) => (sign === "=" ? " has " : " is "));
  const meaningful = filters.filter((each) => !each.endsWith("=="));
  const without = (filter) => ({ filter: meaningful.filter((each) => each !== filter) });
  return row(
    el("h1", "Operators"),
    step && chip(`step ${step}`, { step: null }),
    meaningful.map((filter) => chip(inWords(filter), without(filter))),
    atEnd(
      capture.baseline && checkbox("Without the baseline", "alone", { sort: null }),
      choice("Kind", "kind", ["compute", "communication", "memory", "all"]),
      narrowing("Rank", "rank", capture.ranks),
      narrowing("Phase", "phase", capture.phases),
      filterForm(),
    ),
  );
}

function filterForm() {
  const option = (name) => el("option", { value: name }, label(name).toLowerCase());
  const column = el("select", { "aria-label": "Column to filter" }, FILTER_COLUMNS.map(option));
  const text = el("input", { id: "filter", "aria-label": "Filter text", placeholder: "contains…" });
  const onsubmit = (event) => {
    event.preventDefault();
    const [{ value: name }, field] = event.target.elements;
    const added = field.value && `${name}=${field.value}`;
    field.value = "";
    if (added) go(here({ filter: [...parameters().getAll("filter"), added] }));
  };
  return el("form.row", { onsubmit }, el("label", "Filter", column), text);
}

const groupRows = (by, wanted) =>
  paged("ops", { ...wanted, by }, ({ rows, sums, devices }) => {
    const options = wanted.alone
      ? { sort: "total_us", footer: totals(sums, devices) }
      : { sort: "diff_total_us" };
    return groupTable(by, rows, { ...wanted, ...picked("alone") }, options);
  });

const callRows = (wanted) =>
  paged("calls", wanted, ({ columns, rows }) => {
    const own = columns.filter((name) => !/^(baseline_|diff_|suspect_counters|level)/.test(name));
    const link = (call) => call.start_us != null && hereWithEvent(kernelKey(call));
    const sort = wanted.alone ? "duration_us" : "diff_duration_us";
    if (!wanted.alone) getReady(["calls-ready"], wanted);
    const names = [...new Set([...CALL_LEADERS, ...own])];
    return table(...withSides(names, 1, rows, { link, sort }));
  });
