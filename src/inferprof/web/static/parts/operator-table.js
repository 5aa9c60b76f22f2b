// The table of kernel groups, each of which leads to its executions.

import { to } from "../address.js";
import { el, hint } from "../dom.js";
import { sideNames, table } from "../table.js";

export const GROUP_KEYS = {
  type: ["type", "unit"],
  name: ["name"],
  shape: ["name", "input_shapes", "unit"],
  unit: ["unit"],
  class: ["class"],
};
// A narrow window leaves out the last ones.
const FIGURES = [
  ...["count", "total_us", "share", "avg_us", "limit_us", "efficiency", "headroom_us"],
  ...["limit_note", "bound", "min_us", "max_us"],
];

/** The arguments of `table`. Compared rows get a column that names their lines, after the keys. */
export function withSides(names, keyCount, rows, options) {
  if (!Object.keys(rows[0]).some((name) => name.startsWith("diff_"))) return [names, rows, options];
  const cells = { ...options.cells, side: sideNames };
  const titles = { ...options.titles, side: "" };
  return [names.toSpliced(keyCount, 0, "side"), rows, { ...options, cells, titles }];
}

const isUneven = ({ headroom_us, limited_us, limit_us }) =>
  headroom_us > limited_us - limit_us + 0.02 * limited_us;

export function groupTable(by, rows, selection, { sort, footer } = {}) {
  const keys = GROUP_KEYS[by];
  const recorded = keys.filter((key) => rows.some((group) => group[key] != null));
  const link = (group) => {
    const exactly = recorded.map((key) => `${key}==${group[key] ?? ""}`);
    const filter = [...new Set([...(selection.filter ?? []), ...exactly])];
    return to("operators", { ...selection, by: "call", filter });
  };
  const cells = { more: (group) => el("a.more", { href: link(group), tabindex: -1 }, "See more") };
  if (!recorded.includes(keys[0])) cells[keys[0]] = () => "not recorded";
  const names = [...keys, ...FIGURES, ...(by === "shape" ? ["plan"] : []), "more"];
  const options = { link, cells, sort, footer, titles: { more: "", limit_note: "Note" } };
  return [
    table(...withSides(names, keys.length, rows, options)),
    rows.some(isUneven) &&
      hint(
        "Some kernels beat their limit, as their data was in the cache. That raises their " +
          "group's efficiency, but does not lessen what its other kernels have to win.",
      ),
  ];
}
