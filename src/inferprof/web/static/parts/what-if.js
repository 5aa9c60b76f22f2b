// The open capture's mean step, as measured and with the changes that the user sets.

import { parameters } from "../address.js";
import { getReady } from "../api.js";
import { choice, count, orDefault, tabs } from "../controls.js";
import { atEnd, card, el, hint, problem, prose, row, tile } from "../dom.js";
import { downloadLink } from "../download.js";
import { aMeanStep, milliseconds, signed } from "../format.js";
import { table } from "../table.js";

export const DTYPES = ["bf16", "fp8", "fp4", "int8", "int4"];
const CHANGES = ["chip", "tp", "weight_dtype", "kv_dtype", "batch", "context"];

/** As the values of `--set`. */
export const askedChanges = () =>
  CHANGES.filter((name) => parameters().has(`set_${name}`)).map(
    (name) => `${name}=${parameters().get(`set_${name}`)}`,
  );

export function whatIfCard(replayed, capture) {
  const same = (values) => orDefault(values, "as measured");
  const controls = row(
    choice("Other chip", "set_chip", same(capture.chips)),
    count("New TP", "set_tp"),
    choice("Weights", "set_weight_dtype", same(DTYPES)),
    choice("KV cache", "set_kv_dtype", same(["bf16", "fp8", "int8"])),
    count("Batch", "set_batch", "", "short"),
    count("Context", "set_context", "", "short"),
  );
  for (const nearing of ["pointerenter", "focusin"]) {
    controls.addEventListener(nearing, () => getReady(["whatif-ready"]));
  }
  return card(
    `What if, on ${capture.title}`,
    controls,
    replayed instanceof Error ? problem(replayed) : outcome(replayed),
  );
}

function outcome({ rows, assumptions }) {
  const isChanged = askedChanges().length > 0;
  const phases = [...new Set(rows.map((each) => each.phase))];
  const phase = [parameters().get("phase"), "decode", phases[0]].find((p) => phases.includes(p));
  const named = (each) => ({
    ...each,
    module: each.module ?? "whole step",
    diff_share: each.measured_us ? each.predicted_us / each.measured_us - 1 : null,
  });
  const shown = rows.filter(
    (each) => each.phase === phase && (each.measured_us || each.predicted_us),
  );
  const names = ["module", "measured_us", ...(isChanged ? ["predicted_us", "diff_share"] : [])];
  const options = phases.map((each) => [each, each]);
  return [
    isChanged && latencyTiles(rows.find((each) => each.measured_ttft_ms != null)),
    row(
      phases.length > 1 ? tabs("phase", options, phase) : hint(aMeanStep(phase)),
      atEnd(downloadLink("The changed steps", () => rows)),
    ),
    table(names, shown.map(named), {
      cells: isChanged ? { diff_share: (each) => signed("diff_share", each.diff_share) } : {},
      titles: { measured_us: "Measured", diff_share: "Change" },
    }),
    overlap(shown) && hint("Kernels overlap, so the modules add up to more than the whole step."),
    isChanged && assumptions.map((sentence) => hint(prose(sentence))),
  ];
}

function overlap([whole, ...parts]) {
  const sumUs = parts.reduce((sum, each) => sum + (each.measured_us ?? 0), 0);
  return whole?.measured_us > 0 && sumUs > 1.001 * whole.measured_us;
}

function latencyTiles(whole) {
  const moved = (title, name) =>
    whole[`measured_${name}`] != null &&
    tile(
      title,
      milliseconds(whole[`predicted_${name}`]),
      `measured: ${milliseconds(whole[`measured_${name}`])}`,
    );
  return whole && el("div.tiles", moved("Mean TTFT", "ttft_ms"), moved("Mean TPOT", "tpot_ms"));
}
