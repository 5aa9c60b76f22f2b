// Throughput for each device against speed for each user.

import { chart, chartText } from "../chart.js";
import { resolved } from "../colours.js";
import { card, hint } from "../dom.js";
import { counted, milliseconds, number } from "../format.js";

const TITLE = "Throughput against speed";
const POINTS = { measured: ["star", "amber"], predicted: ["star-open", "red"] };

const perUser = (ms) => 1000 / ms;

export const layoutInWords = (row) =>
  ["tp", "dp", "ep", "pp"]
    .filter((name) => name === "tp" || row[name] > 1)
    .map((name) => `${name.toUpperCase()} ${row[name]}`)
    .join(", ") + (row.prefill_tp ? `; prefill TP ${row.prefill_tp}` : "");

export async function tradeOffChart({ curve, clients, frontier, points, tpot_ms, isOtherModel }) {
  const best = frontier.filter((row) => row.frontier);
  const deployed = (row) =>
    `${layoutInWords(row)}, ${row.precision}, ${counted(row.concurrency, "client")}`;
  const traces = [
    predictions(
      "this deployment",
      curve,
      "blue",
      (row) => counted(row.concurrency, "client"),
      clients,
    ),
    predictions("frontier, at full load", best, "green", deployed),
    ...points.map(capturePoint),
  ].filter((trace) => trace.x.length);
  const line = { color: resolved("var(--muted)"), width: 1, dash: "dash" };
  const at = perUser(tpot_ms);
  const target = {
    type: "line",
    x0: at,
    x1: at,
    y0: 0,
    y1: 1,
    yref: "paper",
    line,
    label: { text: "target", textangle: 0, textposition: "end", xanchor: "left", yanchor: "top" },
  };
  const layout = {
    height: 440,
    showlegend: true,
    shapes: tpot_ms > 0 ? [target] : [],
    xaxis: { title: "Tokens/s for each user", rangemode: "tozero" },
    yaxis: { title: "Tokens/s for each device", rangemode: "tozero" },
  };
  return card(
    TITLE,
    await chart(TITLE, traces, layout),
    hint(
      curve.length > 0 &&
        "Each dot is a number of clients, the large one yours. A whisker is the 80% interval.",
      best.length > 0 &&
        " Each deployment of the frontier has the most clients that meet the target, and is faster with fewer.",
      points.length > 0 && " A star is the capture's mean decode step, with no time for prompts.",
      points.length > 0 && isOtherModel && " The capture may be of another model than the dots.",
    ),
  );
}

function predictions(name, all, hue, words, clients) {
  const rows = all.filter((row) => row.fits && row.predicted_tpot_ms);
  const color = resolved(`var(--${hue})`);
  const x = rows.map((row) => perUser(row.predicted_tpot_ms));
  const described = (row) =>
    chartText(
      words(row),
      `TPOT ${milliseconds(row.predicted_tpot_ms)}, TTFT ${milliseconds(row.predicted_ttft_ms)}`,
      `80% interval of TPOT: ${milliseconds(row.tpot_low_ms)} to ${milliseconds(row.tpot_high_ms)}`,
    );
  return {
    mode: "lines+markers",
    name,
    x,
    y: rows.map((row) => row.tokens_per_s_per_device),
    hovertext: rows.map(described),
    error_x: {
      array: rows.map((row, at) => perUser(row.tpot_low_ms) - x[at]),
      arrayminus: rows.map((row, at) => x[at] - perUser(row.tpot_high_ms)),
      thickness: 0.75,
      width: 2,
      color,
    },
    line: { color, width: 1.5 },
    marker: {
      size: rows.map((row) => (row.concurrency === clients ? 13 : 7)),
      opacity: 1,
      line: { width: 0 },
    },
  };
}

function capturePoint({ name, tokens_per_s_per_user, tokens_per_s_per_device }) {
  const [symbol, hue] = POINTS[name];
  return {
    mode: "markers",
    name: name === "measured" ? "measured, decode only" : "with the change",
    x: [tokens_per_s_per_user],
    y: [tokens_per_s_per_device],
    hovertext: [
      `${number(tokens_per_s_per_user)} for each user, ${number(tokens_per_s_per_device)} for each device`,
    ],
    cliponaxis: false,
    marker: { symbol, size: 14, color: resolved(`var(--${hue})`) },
  };
}
