// The pies and the roofline plot of the Operators page.

import { here, parameters } from "../address.js";
import { chart, chartText, logAxis } from "../chart.js";
import { distinctColours, resolved } from "../colours.js";
import { card, clipped, columns, el, hint, swatch } from "../dom.js";
import { amount, counted, microseconds, number, percent } from "../format.js";
import { isMeant } from "./evidence.js";

const PIES = { type: "Share by type", unit: "Share by compute unit", class: "Share by class" };

export async function operatorCharts({ slices, points, roofs, all_have_limits, devices }) {
  const keys = ["type", slices.unit.length ? "unit" : "class"].filter(
    (key) => slices[key].length > 1,
  );
  const pies = await Promise.all(keys.map((key) => pie(key, slices[key], devices)));
  return [columns(...pies), card("Roofline", await roofline(points, roofs, all_have_limits))];
}

const narrowed = (changes, ...filters) =>
  here({ ...changes, filter: [...new Set([...parameters().getAll("filter"), ...filters])] });

async function pie(key, slices, devices) {
  const names = slices.map((slice) => slice.name ?? "all the rest");
  const tint = distinctColours(names);
  const links = slices.map(({ name }) => name && narrowed({}, `${key}==${name}`));
  const trace = {
    type: "pie",
    hole: 0.62,
    sort: false,
    direction: "clockwise",
    textinfo: "none",
    names, // For the download. Plotly's `labels` would merge slices whose names are cut alike.
    values: slices.map((slice) => slice.total_us),
    customdata: links,
    hovertext: slices.map((slice, at) => chartText(names[at], percent(slice.share))),
    marker: {
      colors: names.map((name) => resolved(tint(name))),
      line: { color: resolved("var(--card)"), width: 2 },
    },
  };
  const line = (slice, at) => {
    const meant = isMeant({ [key]: slice.name });
    const forOne = meant && devices > 1 && `${microseconds(slice.total_us / devices)} a rank, `;
    return el(
      meant ? "tr.meant" : "tr",
      el("td", el("div.slice", swatch(tint(names[at])), clipped(names[at], names))),
      el("td.number", forOne, microseconds(slice.total_us), forOne && " in all"),
      el("td.number.muted", percent(slice.share)),
    );
  };
  const drawn = await chart(PIES[key], [trace], {
    height: 180,
    showlegend: false,
    yaxis: { column: "Time", unit: "us" },
  });
  return card(PIES[key], el("div.pie", drawn, el("table", el("tbody", slices.map(line)))));
}

async function roofline(points, roofs, allHaveLimits) {
  if (!points.length && allHaveLimits) {
    return hint("The selected kernels only move memory, so they have a limit but no place here.");
  }
  if (!points.length) {
    return hint(
      "This plots matmuls and attention with known shapes on a known chip, and none are selected. " +
        "Pick the chip on the Overview, and record with record_shapes=True and no graph replay, " +
        "or at Ascend's Level1.",
    );
  }
  const intensities = [
    ...points.map((point) => point.flops_per_byte),
    ...roofs.map((roof) => roof.ridge_flops_per_byte),
  ];
  const [least, most] = [Math.min(...intensities) / 2, Math.max(...intensities) * 4];
  const classes = Map.groupBy(points, (point) => point.class);
  const tint = distinctColours([...classes.keys()]);
  const traces = [
    ...roofs.map((roof) => roofTrace(roof, least, most)),
    ...[...classes].map(([name, own]) => pointTrace(name, tint(name), own, points[0].total_us)),
  ];
  const layout = {
    height: 380,
    showlegend: true,
    xaxis: { ...logAxis([least, most]), title: "Work per byte moved (FLOP/B)" },
    yaxis: {
      ...logAxis(
        traces.flatMap((trace) => trace.y),
        (each) => amount(each, "FLOP/s"),
      ),
      column: "FLOP/s",
    },
  };
  const chips = [...new Set(roofs.map((roof) => roof.chip))].join(", ");
  return [
    await chart("Roofline", traces, layout),
    hint(
      `The lines are the limits of ${chips}. A dot is one type and shape; a larger one took longer. ` +
        "One above the slope found its data in the cache, or ran on another chip. " +
        "Drag to zoom where they hide each other.",
    ),
  ];
}

function roofTrace(roof, least, most) {
  const words = `${roof.dtypes.join(", ")}: ${amount(roof.flops_per_s, "FLOP/s")}`;
  return {
    mode: "lines+text",
    showlegend: false,
    x: [least, roof.ridge_flops_per_byte, most],
    y: [least * roof.bytes_per_s, roof.flops_per_s, roof.flops_per_s],
    text: ["", "", chartText(words)],
    textposition: "top left",
    hovertext: chartText(roof.chip, words, `memory: ${amount(roof.bytes_per_s, "B/s")}`),
    line: { color: resolved("var(--muted)"), width: 1.25 },
  };
}

function pointTrace(name, tint, points, longestUs) {
  const described = (point) =>
    chartText(
      point.type,
      point.input_shapes,
      `${counted(point.count, "execution")} in ${microseconds(point.total_us)}, limit ${microseconds(point.limit_us)}`,
      `${amount(point.flops_per_s, "FLOP/s")} at ${number(point.flops_per_byte)} FLOP/B`,
    );
  const executions = ({ type, input_shapes }) =>
    narrowed({ by: "call", sort: null }, `type==${type}`, `input_shapes==${input_shapes ?? ""}`);
  return {
    mode: "markers",
    name: chartText(name),
    x: points.map((point) => point.flops_per_byte),
    y: points.map((point) => point.flops_per_s),
    hovertext: points.map(described),
    customdata: points.map(executions),
    marker: {
      color: resolved(tint),
      size: points.map((point) => 6 + 20 * Math.sqrt(point.total_us / longestUs)),
      opacity: 0.6,
      line: { width: 1, color: resolved("var(--card)") },
    },
  };
}
