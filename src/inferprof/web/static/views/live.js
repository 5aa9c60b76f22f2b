// A running server's figures, as `inferprof watch --ui` gathers them.

import { currentPage, refresh } from "../address.js";
import { apiUrl, ask } from "../api.js";
import { chart } from "../chart.js";
import { nthColour, resolved } from "../colours.js";
import { card, el, empty, hint, prose, row, tiles } from "../dom.js";
import { label } from "../format.js";

const REFRESH_MS = 1000;
const NOW = [
  ...["running", "waiting", "output_tokens_per_s", "ttft_ms", "tpot_ms", "kv_used_share"],
  ...["prefix_hit_share", "accepted_share", "efficiency"],
];
const CHARTS = {
  Requests: [["running", "waiting"], {}],
  "Tokens a second": [["output_tokens_per_s", "input_tokens_per_s"], {}],
  "Time to first token": [["ttft_ms", "ttft_p99_ms"], { ticksuffix: " ms" }],
  "Time per output token": [["tpot_ms", "tpot_p99_ms", "limit_tpot_ms"], { ticksuffix: " ms" }],
  "KV cache": [["kv_used_share", "prefix_hit_share"], { tickformat: ".2~%" }],
};
let waiting;

export default async function live(_, capture) {
  if (!capture.live) {
    return empty("No server is being watched", el("code", "inferprof watch URL --ui"));
  }
  const history = await ask(apiUrl("live"));
  clearTimeout(waiting);
  waiting = setTimeout(() => currentPage() === "live" && refresh(), REFRESH_MS);
  const last = history.at(-1);
  if (!last) return empty("Waiting for the first figures");
  const charts = Object.entries(CHARTS).map(([title, [names, yaxis]]) =>
    overTime(title, history, names, yaxis),
  );
  return [
    row(el("h1", "Live"), hint([last.server, last.model].filter(Boolean).join(", "))),
    card(
      [
        "Now",
        last.window_s > 0 && hint(`rates and latencies: the last ${last.window_s.toFixed(1)} s`),
      ],
      last.error && el("p.problem", prose(last.error)),
      last.verdict && el("p", prose(last.verdict)),
    ),
    tiles(last, NOW),
    el("div.columns", await Promise.all(charts)),
  ];
}

async function overTime(title, history, names, yaxis) {
  const known = names.filter((name) => history.some((each) => each[name] != null));
  const traces = known.map((name, at) => ({
    mode: "lines+markers",
    uid: name,
    name: label(name),
    x: history.map((each) => each.time_s - history.at(-1).time_s),
    y: history.map((each) => each[name]),
    hoverinfo: "x+y",
    marker: { size: 3 },
    line: { width: 1.75, color: resolved(nthColour(at)) },
  }));
  const axes = {
    xaxis: { column: "Time", ticksuffix: " s" },
    yaxis: { ...yaxis, column: title, rangemode: "tozero" },
  };
  const layout = { height: 200, showlegend: true, uirevision: title, ...axes };
  return known.length > 0 && card(title, await chart(title, traces, layout));
}
