// The latency distributions and the load over time.

import { chart, chartText, timeScale } from "../chart.js";
import { nthColour, resolved } from "../colours.js";
import { card, columns, el, hint } from "../dom.js";
import { counted, label, milliseconds } from "../format.js";

export async function latencyCharts(histograms, serving) {
  const drawn = Object.entries(histograms).map(async ([metric, bins]) => {
    const { p50, p90, p99 } = serving[metric];
    const percentiles = Object.entries({ p50, p90, p99 }).map(([name, ms]) =>
      el("span", `${name} ${milliseconds(ms)}`),
    );
    return card(label(metric), await histogram(metric, bins), el("div.legend", percentiles));
  });
  return drawn.length > 0 && el("div.columns.narrow", await Promise.all(drawn));
}

function histogram(metric, bins) {
  const { scale, axis } = timeScale(
    bins.map((bin) => bin.to_ms),
    1e6,
  );
  const described = (bin) =>
    chartText(
      counted(bin.count, "request"),
      `${milliseconds(bin.from_ms)} to ${milliseconds(bin.to_ms)}`,
    );
  const trace = {
    type: "bar",
    x: bins.map((bin) => scale((bin.from_ms + bin.to_ms) / 2)),
    y: bins.map((bin) => bin.count),
    width: 0.9 * scale(bins[0].to_ms - bins[0].from_ms),
    hovertext: bins.map(described),
    marker: { color: resolved("var(--blue)"), line: { width: 0 } },
  };
  const unit = axis.ticksuffix.trim();
  return chart(`Distribution of ${label(metric)}`, [trace], {
    height: 170,
    xaxis: { title: unit, column: label(metric), unit, nticks: 5, tickangle: 0 },
    yaxis: { title: "requests", ...wholeNumbers(trace.y) },
  });
}

const wholeNumbers = (counts) => (Math.max(...counts) < 5 ? { dtick: 1 } : { nticks: 5 });

export async function loadCharts({ kv_share, ...queues }) {
  if (!Object.keys(queues).length) return null;
  const counts = Object.values(queues).flatMap((gauge) => gauge.value);
  const [load, cache] = await Promise.all([
    overTime("Load over time", queues, { title: "requests", ...wholeNumbers(counts) }),
    kv_share
      ? overTime("KV cache use over time", { kv_share }, { tickformat: ".2~%", column: "Share" })
      : card(
          "KV cache use over time",
          hint("Not recorded. A service profile or the engine's recording has it."),
        ),
  ]);
  return columns(load, cache);
}

async function overTime(title, gauges, yaxis) {
  const { scale, axis } = timeScale(
    Object.values(gauges).map((gauge) => gauge.time_ms.at(-1)),
    1e6,
  );
  const traces = Object.entries(gauges).map(([name, gauge], at) => ({
    mode: "lines",
    name: label(name),
    x: gauge.time_ms.map(scale),
    y: gauge.value,
    hoverinfo: "x+y",
    line: { shape: "hv", width: 1.75, color: resolved(nthColour(at)) },
  }));
  const layout = {
    height: 220,
    showlegend: true,
    xaxis: { ...axis, column: "Time" },
    yaxis: { ...yaxis, rangemode: "tozero" },
  };
  return card(title, await chart(title, traces, layout));
}
