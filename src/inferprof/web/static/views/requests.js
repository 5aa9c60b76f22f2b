// Every request on one axis, and one of them step by step.

import { parameters, to } from "../address.js";
import { get } from "../api.js";
import { colour } from "../colours.js";
import { around } from "../details.js";
import {
  atEnd,
  bar,
  button,
  card,
  el,
  empty,
  hint,
  legend,
  loadedCard,
  row,
  swatch,
  tile,
  tiles,
} from "../dom.js";
import { downloadLink } from "../download.js";
import { milliseconds, number, percent } from "../format.js";
import { latencyCharts, loadCharts } from "../parts/request-charts.js";
import { paged, table } from "../table.js";

const LATENCIES = ["queue_ms", "ttft_ms", "tpot_ms", "e2e_ms", "outside_ms"];
const TOKENS = ["input_tokens", "output_tokens"];
const INTERVAL = ["activity", "start_ms", "duration_ms", "rank", "step", "phase", "requests"];

export default async function requests(wanted, capture) {
  if (!capture.requests) {
    return empty(
      "This capture holds no requests",
      "Add a record of the server to the paths: msServiceProfiler's output, OTLP spans from vLLM " +
        "or SGLang, or a serving benchmark's detailed result.",
      [
        "For any OpenAI-compatible server, ",
        el("code", "inferprof bench URL --record DIR"),
        " makes one.",
      ],
    );
  }
  if (wanted.has("id")) return oneRequest(wanted.get("id"));
  const [{ serving, histograms, gauges }, bars] = await Promise.all([
    get("load"),
    loadedCard("Waterfall", paged("requests", {}, waterfall)),
  ]);
  const charts = await Promise.all([latencyCharts(histograms, serving), loadCharts(gauges)]);
  return [el("h1", "Requests"), summary(serving), bars, charts];
}

function summary(serving) {
  const { failed, partial, output_tokens_per_s: rate } = serving;
  const others = [
    failed && `${number(failed)} failed`,
    partial && `${number(partial)} partly recorded`,
  ];
  const latency = (title, { count, p50, p99 }) =>
    count > 0 && tile(`${title}, p50`, milliseconds(p50), `p99 ${milliseconds(p99)}`);
  return el(
    "div.tiles",
    tile("Complete requests", number(serving.complete), others.filter(Boolean).join(", ")),
    latency("TTFT", serving.ttft_ms),
    latency("TPOT", serving.tpot_ms),
    latency("End to end", serving.e2e_ms),
    rate != null &&
      tile("Output", `${number(rate)} tokens/s`, `${number(serving.requests_per_s)} requests/s`),
  );
}

const lengthMs = (timing) => timing.bars.at(-1)[1] + timing.bars.at(-1)[2];

function timingBar(timing) {
  const inAll = (activity) => `${milliseconds(timing.totals_ms[activity])} in all`;
  return bar(
    timing.bars.map(([activity, , ms]) => [activity, ms, inAll(activity)]),
    lengthMs(timing),
  );
}

function waterfall({ rows, lives: byId }) {
  const timings = new Map(Object.entries(byId));
  const drawn = rows.filter((each) => timings.has(each.id));
  // In any order but that of arrival, it is the lengths that are compared.
  const byArrival = (parameters().get("sort") ?? "start_ms").startsWith("start_ms");
  const startMs = (each) => (byArrival ? (each.start_ms ?? 0) : 0);
  const firstMs = Math.min(...drawn.map(startMs));
  const lastMs = Math.max(...drawn.map((each) => startMs(each) + lengthMs(timings.get(each.id))));
  const share = (ms) => `${(100 * ms) / (lastMs - firstMs)}%`;
  const placed = (each) => {
    const timing = timings.get(each.id);
    if (!timing) return "";
    const node = timingBar(timing);
    Object.assign(node.style, {
      left: share(startMs(each) - firstMs),
      width: share(lengthMs(timing)),
    });
    return el("div.request-bar", node);
  };
  const remarks = rows.some((each) => each.outcome !== "complete") ? ["outcome"] : [];
  const axis = el(
    "div.ends",
    [firstMs, lastMs].map((ms) => el("span", milliseconds(ms))),
  );
  return [
    legend([...timings.values()].flatMap((timing) => Object.keys(timing.totals_ms))),
    table(["id", "timing", "start_ms", ...LATENCIES, ...TOKENS, ...remarks, "meets_slo"], rows, {
      link: (each) => to("requests", { id: each.id }),
      cells: drawn.length ? { timing: placed } : {},
      titles: { timing: axis, input_tokens: "Tokens in", output_tokens: "Tokens out" },
      sort: "start_ms:asc",
    }),
  ];
}

async function oneRequest(id) {
  const { fields, life: timing } = await get("request", { id });
  const timed = timing && fields.start_ms != null;
  const place = timed && around(fields.start_ms * 1e6, lengthMs(timing) * 1e6);
  return [
    row(
      el("h1", el("a", { href: to("requests") }, "Requests"), ` / ${id}`),
      el("span.badge", fields.outcome),
      fields.status && hint(`ended by: ${fields.error ?? fields.status}`),
      atEnd(timed && button("Show in timeline", to("timeline", place))),
    ),
    tiles(fields, [...LATENCIES, ...TOKENS, "cached_tokens"]),
    timing
      ? [timingCard(timing), await loadedCard("Its steps", paged("story", { id }, intervals))]
      : hint("Nothing is recorded of when it was served."),
  ];
}

function timingCard(timing) {
  const whole = timingBar(timing);
  whole.classList.add("tall");
  const total = ([activity, ms]) =>
    el(
      "span",
      swatch(colour(activity)),
      `${activity} ${milliseconds(ms)} (${percent(ms / lengthMs(timing))})`,
    );
  const title = "Where its time went";
  const rows = () =>
    Object.entries(timing.totals_ms).map(([activity, total_ms]) => ({ activity, total_ms }));
  return card(
    [title, atEnd(downloadLink(title, rows))],
    whole,
    el("div.legend", Object.entries(timing.totals_ms).map(total)),
    timing.totals_ms.stalled > 0 &&
      hint("While it was stalled, the server ran steps for other requests."),
    timing.totals_ms["decode beside a prefill"] > 0 &&
      hint("Beside a prefill, its next token had to wait for another request's prompt."),
  );
}

function intervals({ rows }) {
  const longestMs = Math.max(...rows.map((each) => each.duration_ms));
  const doing = ({ activity, phase }) =>
    activity === "decode" && phase === "mixed" ? "decode beside a prefill" : activity;
  return table([...INTERVAL, "tokens", "milestone", "length"], rows, {
    link: ({ rank, step }) => step != null && to("steps", { rank, step }),
    cells: {
      length: (each) =>
        bar([[doing(each), each.duration_ms, milliseconds(each.duration_ms)]], longestMs),
    },
    titles: { length: "", start_ms: "Since arrival", phase: "Step's phase", requests: "Batch" },
    sort: "start_ms:asc",
  });
}
