// The drawings of the Model page: layers by modules, and each module against its limit.

import { here, parameters, to } from "../address.js";
import { el, legend } from "../dom.js";
import { microseconds, number, signed } from "../format.js";
import { table } from "../table.js";
import { cellMap, scale, scaleEnd, shade } from "./cell-map.js";

// As they follow each other in a layer.
const ORDER = [
  ...["norm", "qkv_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "rope"],
  ...["kv_cache", "indexer", "attention", "linear_attention", "o_proj", "all_reduce", "router"],
  ...["dispatch", "gate_up_proj", "shared_gate_up_proj", "experts_gate_up_proj", "activation"],
  ...["down_proj", "shared_down_proj", "experts_down_proj", "experts_other", "combine"],
];
const FURTHEST = 8;
const PARTS = { limit: "green", "up to what is reachable": "blue", "to gain": "red" };

const timeOf = (row) => row.per_step_us ?? row.total_us;
const changeOf = (row) => row.diff_per_step_us ?? row.diff_total_us;
const timesLimit = (row) => row.limit_us && row.limited_us / row.limit_us;

/** Each gives a cell's colour, and the key to those colours. */
export const COLOURINGS = {
  time(rows) {
    const [most, beyond] = scaleEnd(rows.map(timeOf));
    const tint = (row) => shade("blue", timeOf(row) / most);
    return [tint, scale("0", [shade("blue", 0), shade("blue", 1)], microseconds(most) + beyond)];
  },
  limit() {
    const tint = (row) =>
      timesLimit(row)
        ? shade("red", Math.max(Math.log(timesLimit(row)) / Math.log(FURTHEST), 0))
        : "var(--grey)";
    const most = `${FURTHEST} times the limit or more. Grey has no known limit.`;
    return [tint, scale("at the limit", [shade("red", 0), shade("red", 1)], most)];
  },
  change(rows) {
    const [most, beyond] = scaleEnd(rows.map((row) => Math.abs(changeOf(row) ?? 0)));
    const tint = (row) =>
      changeOf(row) == null
        ? "var(--grey)"
        : shade(changeOf(row) > 0 ? "red" : "green", Math.abs(changeOf(row)) / most);
    const [faster, slower] = [-most, most].map((each) => signed("diff_us", each));
    const unknown = rows.some((row) => changeOf(row) == null);
    const words =
      slower + beyond + (unknown ? ". In grey layers, one run's kernels are misnamed." : "");
    return [tint, scale(faster, [shade("green", 1), "var(--card)", shade("red", 1)], words)];
  },
};

export function cellInWords(row) {
  const limit = timesLimit(row) && `${number(timesLimit(row))} times its limit`;
  const change = changeOf(row) != null && `${signed("diff_us", changeOf(row))} on the baseline`;
  const figures = [microseconds(timeOf(row)), limit, change].filter(Boolean).join(", ");
  return `${row.module} in layer ${row.layer}: ${figures}`;
}

export function layerMap(rows, colouring) {
  const [tint, key] = COLOURINGS[colouring](rows);
  const place = (module) => (ORDER.includes(module) ? ORDER.indexOf(module) : ORDER.length);
  const modules = [...new Set(rows.map((row) => row.module))].sort((a, b) => place(a) - place(b));
  const layers = [...new Set(rows.map((row) => row.layer))].sort((a, b) => a - b);
  const byPlace = new Map(rows.map((row) => [`${row.module} ${row.layer}`, row]));
  const chosen = `${parameters().get("module")} ${parameters().get("layer")}`;
  const cellAt = (module, layer) => {
    const row = byPlace.get(`${module} ${layer}`);
    const current = chosen === `${module} ${layer}`;
    return (
      row && { href: here({ module, layer }), title: cellInWords(row), tint: tint(row), current }
    );
  };
  return [cellMap("Layers by modules", modules, layers, cellAt, "layer"), key];
}

export const kernelsOf = (selection, ...filter) =>
  to("operators", { ...selection, by: "call", kind: "all", alone: 1, filter });

export function moduleBars(rows, selection) {
  const longestUs = Math.max(...rows.map(timeOf));
  const piece = (us, hue, words) =>
    el("i", {
      style: `width: ${(100 * us) / longestUs}%; --colour: var(--${hue})`,
      title: `${words}: ${microseconds(us)}`,
    });
  const drawn = (row) => {
    if (row.step_limit_us == null) return el("div.bar", piece(timeOf(row), "grey", "measured"));
    const ends = [row.step_limit_us, row.step_reachable_us ?? row.step_limit_us, Infinity];
    const cuts = [0, ...ends.map((each) => Math.min(each, timeOf(row)))];
    const pieces = Object.entries(PARTS).map(([words, hue], at) => {
      const isUnknown = at === 2 && row.step_reachable_us == null;
      const us = Math.max(cuts[at + 1] - cuts[at], 0);
      return isUnknown ? piece(us, "grey", "not known") : piece(us, hue, words);
    });
    return el("div.bar", pieces);
  };
  const time = rows.some((row) => row.per_step_us != null) ? "per_step_us" : "total_us";
  const changes = rows.some((row) => changeOf(row) != null);
  const limits = ["step_limit_us", "step_reachable_us", "step_gain_us", "bound", "mfu", "mbu"];
  const names = ["module", "bar", time, changes && "change_us", "share", ...limits, "layers"];
  const change = (row) =>
    el(changeOf(row) > 0 ? "span.bad" : "span.good", signed("_us", changeOf(row)));
  const plain = rows.map((row) => ({
    ...Object.fromEntries(Object.entries(row).filter(([name]) => !/^(diff|baseline)_/.test(name))),
    change_us: changeOf(row),
    layers: row.layers || null,
    whole: row,
  }));
  return [
    rows.some((row) => row.step_limit_us != null) &&
      legend([...Object.keys(PARTS), "not known"], (name) => `var(--${PARTS[name] ?? "grey"})`),
    table(names.filter(Boolean), plain, {
      link: (row) => row.count > 0 && kernelsOf(selection, `module==${row.module}`),
      cells: { bar: drawn, change_us: (row) => change(row.whole) },
      titles: {
        bar: "",
        step_limit_us: "Limit",
        step_reachable_us: "Reachable",
        step_gain_us: "To gain",
      },
    }),
  ];
}
