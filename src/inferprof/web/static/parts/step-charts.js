// The drawings of the Steps page.

import { parameters, to } from "../address.js";
import { chart, chartText, logAxis, timeScale } from "../chart.js";
import { colour, distinctColours, resolved } from "../colours.js";
import { tabs } from "../controls.js";
import { atEnd, bar, card, clipped, el, hint, swatch } from "../dom.js";
import { downloadLink } from "../download.js";
import {
  counted,
  gapInWords,
  label,
  microseconds,
  milliseconds,
  number,
  percent,
} from "../format.js";
import { table } from "../table.js";

const AXES = {
  tokens: ["Tokens", "Tokens in the batch"],
  requests: ["Batch", "Sequences in the batch"],
  start_us: ["Time", "Start of the step"],
};
const LEAST_LISTED_SHARE = 0.005;

export async function stepChart({ axis, axes, total, points, limits }) {
  const title = axis === "start_us" ? "Step time over the run" : "Step time against batch size";
  if (!points.length) return card(title, hint("No selected step has a recorded length."));
  const times = [...points.map((each) => each.measured_us), ...limits.map((each) => each.limit_us)];
  const y = timeScale(times, 1e3);
  const places = points.map((point) => point.x);
  const x = axis === "start_us" ? timeScale(places, 1e3) : sizeScale(places);
  const byPhase = (rows) => [...Map.groupBy(rows, (each) => each.phase)];
  const traces = [
    ...byPhase(points).map(([phase, own]) => stepTrace(phase, own, x, y)),
    ...byPhase(limits).map(([phase, own], at) => limitTrace(phase, own, x, y, at === 0)),
  ];
  const layout = {
    height: 320,
    showlegend: true,
    xaxis: { ...x.axis, title: AXES[axis][1] },
    yaxis:
      x.axis.type === "log"
        ? {
            ...logAxis(times.map(y.scale), (each) => each + y.axis.ticksuffix),
            column: "Step time",
            unit: y.axis.ticksuffix,
          }
        : { ...y.axis, column: "Step time", rangemode: "tozero" },
  };
  const options = axes.map((name) => [name, AXES[name][0]]);
  return card(
    [title, axes.length > 1 && atEnd(tabs("x", options, axis))],
    await chart(title, traces, layout),
    total > points.length &&
      hint(`The slowest and a sample: ${number(points.length)} of ${counted(total, "step")}.`),
    !limits.length &&
      hint("A limit needs the steps' token counts, a chip and a model that fits: see the Overview."),
  );
}

function sizeScale(sizes) {
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  const linear = { rangemode: "tozero", dtick: most < 8 ? 1 : undefined };
  return { scale: (size) => size, axis: most > 50 * least ? logAxis(sizes) : linear };
}

function stepTrace(phase, points, x, y) {
  const described = (point) =>
    chartText(
      `Step ${point.step} on rank ${point.rank}: ${microseconds(point.measured_us)}`,
      point.limit_us != null && `Limit: ${microseconds(point.limit_us)}`,
    );
  const color = resolved(phase === "other" ? "var(--blue)" : colour(phase));
  return {
    mode: "markers",
    name: phase === "other" ? "steps" : phase,
    x: points.map((point) => x.scale(point.x)),
    y: points.map((point) => y.scale(point.measured_us)),
    hovertext: points.map(described),
    customdata: points.map(({ rank, step }) => to("steps", { rank, step })),
    marker: { color, size: points.length > 300 ? 5 : 8, opacity: 0.75 },
  };
}

function limitTrace(phase, limits, x, y, showlegend) {
  const color = resolved("var(--text)");
  return {
    mode: "lines+markers",
    name: "limit",
    legendgroup: "limit",
    showlegend,
    x: limits.map((each) => x.scale(each.x)),
    y: limits.map((each) => y.scale(each.limit_us)),
    hovertext: limits.map((each) => `Limit of a ${phase} step: ${microseconds(each.limit_us)}`),
    line: { color, width: 1, dash: "dot" },
    marker: { symbol: "line-ew", size: 9, line: { color, width: 1.5 } },
  };
}

/** Nothing if no stages are marked. */
export function stageCard(rows) {
  if (!rows.some((each) => each.kind === "stage")) return null;
  const wanted = parameters().get("phase");
  const byShare = rows.filter(isPart).sort((a, b) => b.share - a.share);
  const tint = distinctColours(byShare.map(partName));
  const phases = Map.groupBy(
    rows.filter((each) => !wanted || each.phase === wanted),
    (each) => each.phase,
  );
  const title = "Stages of a step";
  return card(
    [title, hint("on the host"), atEnd(downloadLink(title, () => rows))],
    [...phases].map(([phase, own]) => phaseStages(phase, own, tint)),
  );
}

const isPart = (each) => each.kind === "stage" || each.kind === "gap";
const partName = (each) => (each.kind === "stage" ? each.name : "gaps");

function phaseStages(phase, rows, tint) {
  const total = rows.find((each) => each.kind === "total");
  const parts = rows.filter((each) => isPart(each) && each.share > 0);
  // Where steps overlap, a gap is negative and the others add up to more than the step.
  const whole = parts.reduce((sum, each) => sum + each.share, 0);
  const drawn = bar(
    parts.map((each) => [partName(each), each.share, percent(each.share)]),
    whole,
    tint,
  );
  drawn.classList.add("tall");
  const stages = rows.filter((each) => each.kind === "stage").map((each) => each.name);
  const listed = (each) =>
    el(
      "li",
      swatch(tint(partName(each))),
      el("span", { title: each.name }, gapInWords(each.name, stages)),
      el("span", milliseconds(each.mean_ms)),
      el("span.muted", percent(each.share)),
    );
  const indented = (each) =>
    el("div", { style: `margin-left: ${each.depth}em` }, clipped(each.name));
  const figures = table(["name", "mean_ms", "p99_ms", "count", "share"], rows, {
    cells: { name: indented },
  });
  const unlisted = rows.filter((each) => isPart(each) && !(each.share >= LEAST_LISTED_SHARE));
  const share = unlisted.reduce((sum, each) => sum + each.share, 0);
  const rest = { name: "smaller stages and gaps", share, mean_ms: share * total.mean_ms };
  const summary = `mean ${milliseconds(total.mean_ms)} over ${counted(total.count, "step")}`;
  return el(
    "div.ledger",
    el(
      "details",
      el(
        "summary",
        el("strong", phase === "other" ? "Steps" : label(phase)),
        " ",
        el("span.muted", summary),
      ),
      figures,
    ),
    drawn,
    el(
      "ul.shares",
      parts.filter((each) => !unlisted.includes(each)).map(listed),
      Math.abs(share) >= 0.0005 && listed(rest),
    ),
  );
}
