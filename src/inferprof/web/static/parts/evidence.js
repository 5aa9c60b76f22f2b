// The finding that a page was opened for: its own figures, and which of the page's rows it means.

import { here, parameters } from "../address.js";
import { get } from "../api.js";
import { atEnd, button, card, el, hint, prose, tile } from "../dom.js";
import { label, microseconds, percent, value } from "../format.js";

const KEYS = ["phase", "module", "type", "name", "rank", "step", "operation"];
const TITLES = {
  measured_us: "Measured",
  stage_us: "Its largest part",
  decode_step_us: "Median decode step",
  cast_us: "Of that, casts",
  layout_us: "Of that, formats",
};
let evidence = {};

/** Call it before the page's tables are drawn. */
export async function findingCard(capture) {
  evidence = {};
  if (!parameters().has("finding")) return null;
  const { findings } = await get("overview");
  const finding = findings[parameters().get("finding")];
  if (!finding?.evidence) return null;
  evidence = finding.evidence;
  const figures = Object.entries(evidence).filter(([, each]) => typeof each === "number");
  const saving = microseconds(finding.saving_us);
  const summed = finding.id === "slow_module" && "over all steps and ranks";
  const figure = ([name, each]) => tile(TITLES[name] ?? label(name), value(name, each), summed);
  return card(
    [finding.title, atEnd(button("Close", here({ finding: null })))],
    el("p", prose(finding.detail)),
    el(
      "div.tiles",
      tile("Could save", saving, `${percent(finding.saving_share)} of the time`),
      figures.map(figure),
    ),
    capture.ranks.length > 1 &&
      hint(
        `${summed ? "The saving is" : "These times are"} for one rank, ` +
          "while tables add the selected ranks up.",
      ),
  );
}

/** A row has the finding's names, or it sums up others and has one of the finding's times. */
export function isMeant(row) {
  if (row.title) {
    const times = (record) => Object.entries(record).filter(([name]) => name.endsWith("_us"));
    const isSame = ([, us]) => us > 0 && times(row).some(([, own]) => Math.abs(own - us) < 0.01);
    return times(evidence).some(isSame);
  }
  if (evidence.types) return evidence.types.includes(row.type);
  const shared = KEYS.filter((key) => evidence[key] != null && key in row);
  return shared.length > 0 && shared.every((key) => row[key] === evidence[key]);
}
