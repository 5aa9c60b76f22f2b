// What changed since the baseline: in requests, in steps, and in their stages and operators.

import { isOn, picked, to } from "../address.js";
import { apiUrl, get } from "../api.js";
import { checkbox, choice } from "../controls.js";
import { atEnd, button, card, clipped, el, empty, hint, prose, row, warning } from "../dom.js";
import { exportLink } from "../download.js";
import { gapInWords, label, microseconds, number, signed } from "../format.js";
import { table } from "../table.js";

const LEVELS = {
  request: "Requests",
  step: "Steps",
  stage: "Stages",
  module: "Modules",
  operator: "Operators",
};
const TONES = { slower: ".bad", new: ".bad", faster: ".good", vanished: ".good" };
const COLUMNS = ["name", "phase", "verdict", "baseline_us", "compare_us", "diff_us", "diff_share"];
const TITLES = {
  diff_share: "Change",
  interval: "99% interval",
  change_share: "Of the step's change",
  size: "",
};
const MOST_ROWS = 200;

export default async function compare(_, capture) {
  if (!capture.baseline) {
    return empty(
      "There is no baseline to compare with",
      "Record the run before a change and the run after it in the same way, then start",
      el("code", "inferprof ui AFTER --baseline BEFORE"),
    );
  }
  const { summary, rows, warnings, own_warnings } = await get("compare", picked("by"));
  const href = apiUrl("compare", { ...picked("by"), export: "csv" });
  const levels = [...Map.groupBy(rows, (each) => each.level)];
  return [
    row(
      el("h1", "Compare"),
      atEnd(
        checkbox("Also what is within noise", "noise"),
        capture.kernels && choice("Operators by", "by", [["", "default"], "type", "name", "class"]),
        exportLink("compare", href),
      ),
    ),
    card(
      "What changed",
      el(
        "ul.reasons",
        summary.map((sentence) => el("li", prose(sentence))),
      ),
      own_warnings.map((message) => warning(message)),
      warnings.map((message) => warning(`Baseline: ${message}`)),
    ),
    levels.map(([level, own]) => levelCard(level, own, isOn("noise"))),
  ];
}

function levelCard(level, rows, withNoise) {
  const shown = rows.filter((each) => withNoise || each.telling).slice(0, MOST_ROWS);
  const notes = new Set(rows.map((each) => each.note).filter(Boolean));
  const onward =
    (level === "operator" && atEnd(button("Side by side", to("operators", { kind: "all" })))) ||
    (level === "module" && atEnd(button("Layer by layer", to("model"))));
  return card(
    [LEVELS[level], hint(meaning(level, rows)), onward],
    shown.length > 0 && changeTable(level, shown, rows),
    shown.length < rows.length &&
      hint(`${number(rows.length - shown.length)} more are within noise or smaller.`),
    [...notes].map((note) => hint(prose(note))),
  );
}

function meaning(level, [{ phase }]) {
  if (level === "request") return "means";
  if (!phase) return "totals over the capture";
  return level === "step" ? "means on the slowest rank, at matching batches" : "time per step";
}

function changeTable(level, rows, all) {
  const names = all.map((each) => each.name);
  const largestUs = Math.max(...rows.map((each) => Math.abs(each.diff_us ?? 0)));
  const toned = (each, tag, words) => el(tag + (TONES[each.verdict] ?? ""), words);
  const cells = {
    name: (each) =>
      level === "request" ? label(`${each.name}_ms`) : clipped(gapInWords(each.name, names), names),
    verdict: (each) => toned(each, "span.badge", each.verdict),
    diff_us: (each) => toned(each, "span", signed("diff_us", each.diff_us)),
    diff_share: (each) => toned(each, "span", signed("diff_share", each.diff_share)),
    size: (each) => divergingBar(each, largestUs),
  };
  const withIntervals = rows.map((each) => ({
    ...each,
    interval: each.low_us == null ? null : `± ${microseconds(each.high_us - each.diff_us)}`,
  }));
  return table([...COLUMNS, "interval", "change_share", "size"], withIntervals, {
    cells,
    titles: TITLES,
  });
}

/** Slower to the right of the middle, faster to the left. */
function divergingBar({ diff_us, verdict }, largestUs) {
  const width = diff_us ? (50 * Math.abs(diff_us)) / largestUs : 0;
  const hue = !TONES[verdict] ? "grey" : diff_us > 0 ? "red" : "green";
  const style = `margin-left: ${diff_us > 0 ? 50 : 50 - width}%; width: ${width}%; --colour: var(--${hue})`;
  return el("div.bar.diverging", el("i", { style }));
}
