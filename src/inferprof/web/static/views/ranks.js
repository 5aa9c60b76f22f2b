// How the ranks share the work, who waits for whom, and what the step's length depends on.

import { isOn, picked, to } from "../address.js";
import { get } from "../api.js";
import { checkbox, narrowing } from "../controls.js";
import { atEnd, card, columns, el, empty, hint, loadedCard, prose, row } from "../dom.js";
import { downloadLink } from "../download.js";
import { rankBars } from "../parts/rank-bars.js";
import { bandwidthChart, stepMap, waitMap } from "../parts/rank-charts.js";
import { paged, table, totals } from "../table.js";

const LAYOUT = ["instance", "ranks", "tp", "dp", "ep", "pp", "source"];
const COLLECTIVE = [
  ...["operation", "phase", "group_size", "bytes", "count", "total_us", "transfer_us", "wait_us"],
  ...["exposed_us", "bus_gb_per_s", "limit_us"],
];
const SUMMED = ["count", "total_us", "transfer_us", "wait_us", "exposed_us"];
const MOST_COLLECTIVES = 40;
const KERNELS_FOLLOWED_UNASKED = 50_000;

export default async function ranks(_, capture) {
  if (!capture.kernels) {
    return empty(
      "This capture holds no kernels",
      "Record each rank with torch.profiler, Nsight Systems or msprof, and give all their traces.",
    );
  }
  const selection = picked("phase");
  const isLarge = capture.kernel_count > KERNELS_FOLLOWED_UNASKED;
  const [times, charts, collectives, path] = await Promise.all([
    get("ranks"),
    get("rank-charts", selection),
    get("collectives", selection),
    isOn("critical") || !isLarge
      ? paged("critical-path", selection, pathTable).catch((error) => hint(prose(error.message)))
      : null,
  ]);
  const timed = times.filter((each) => each.busy_us != null);
  return [
    row(el("h1", "Ranks"), atEnd(narrowing("Phase", "phase", capture.phases))),
    layoutCard(charts.layouts),
    timed.length > 0 && card(["Each rank's time", hint("over the whole capture")], rankBars(timed)),
    charts.cells.length > 0 && stepMap(charts),
    collectives.rows.length > 0 && [
      columns(
        waitMap(charts.waits),
        await loadedCard("Bandwidth", bandwidthChart(collectives.rows)),
      ),
      collectiveCard(collectives, charts.devices),
    ],
    card(
      ["Critical path", isLarge && atEnd(checkbox("Work it out", "critical"))],
      path ?? hint("It follows every kernel, which takes seconds on a large capture."),
    ),
  ];
}

function layoutCard(layouts) {
  const sizes = { tp: "TP", dp: "DP", ep: "EP", pp: "PP" };
  return card(
    "Layout",
    table(LAYOUT, layouts, { titles: { ...sizes, ranks: "Recorded ranks", source: "Taken from" } }),
    layouts.some((each) => each.assumed && each.tp > 1) &&
      hint("Nothing in the capture shows TP, so it is assumed. The Overview's fields correct it."),
  );
}

function collectiveCard({ rows, notices }, devices) {
  const sum = (name) => [name, rows.reduce((total, each) => total + each[name], 0)];
  const filter = (each) => ({
    kind: "communication",
    by: "name",
    phase: each.phase === "other" ? null : each.phase,
  });
  return card(
    ["Collectives", hint("summed over the ranks"), atEnd(downloadLink("Collectives", () => rows))],
    table(COLLECTIVE, rows.slice(0, MOST_COLLECTIVES), {
      link: (each) => to("operators", filter(each)),
      titles: { bus_gb_per_s: "Bus GB/s", bytes: "Size" },
      footer: totals(Object.fromEntries(SUMMED.map(sum)), devices),
    }),
    rows.length > MOST_COLLECTIVES && hint(`The ${MOST_COLLECTIVES} longest of ${rows.length}.`),
    notices.map((notice) => hint(prose(notice.message))),
  );
}

const pathTable = ({ rows }) =>
  table(["name", "kind", "phase", "rank", "total_us", "share"], rows, {
    sort: "total_us",
    titles: rows.some((each) => each.phase !== rows[0].phase)
      ? { share: "Share of its phase" }
      : {},
  });
