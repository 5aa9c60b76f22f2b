// Where in the model a step's time goes, layer by layer, and how fast each part could be.

import { hasSetup, isOn, picked, to } from "../address.js";
import { apiUrl, get, getReady } from "../api.js";
import { checkbox, choice, entry, narrowing, orDefault, tabs } from "../controls.js";
import { around } from "../details.js";
import { atEnd, button, card, el, empty, hint, problem, row } from "../dom.js";
import { exportLink } from "../download.js";
import { aMeanStep } from "../format.js";
import { cellInWords, kernelsOf, layerMap, moduleBars } from "../parts/module-charts.js";
import { notesAmong, warningsAmong } from "../parts/notices.js";

const usualPhase = (phases) => (phases.includes("decode") ? "decode" : phases[0]);
const tables = (wanted) =>
  Promise.all(["module", "layer"].map((by) => get("modules", { ...wanted, by })));

/** Asks for what this page opens with, so that it is there by the time of the click. */
export async function fetchAhead(capture) {
  const phase = usualPhase(Object.keys((await get("model")).examples));
  const wanted = { phase: capture.steps ? phase : null, alone: !capture.baseline };
  await getReady(["modules"], { ...wanted, by: "module" });
  await getReady(["modules"], { ...wanted, by: "layer" });
}

export default async function model(parameters, capture) {
  if (!capture.kernels) {
    return empty(
      "This capture holds no kernels",
      "Record the device with torch.profiler, Nsight Systems or msprof. Shapes are not needed.",
    );
  }
  const { examples, notices: own } = await get("model");
  const phases = Object.keys(examples);
  const phase = parameters.has("step") ? null : (parameters.get("phase") ?? usualPhase(phases));
  const selection = { ...picked("rank", "step"), phase: capture.steps ? phase : null };
  const hasBaseline = capture.baseline && !isOn("alone");
  const offered = phase ? phases : orDefault(phases, "of this step");
  const head = row(
    el("h1", "Model"),
    atEnd(
      capture.baseline && checkbox("Without the baseline", "alone", { colour: null }),
      phases.length > 1 && choice("Phase", "phase", offered, phase, { step: null }),
      narrowing("Rank", "rank", capture.ranks),
      capture.steps &&
        entry("Step", "step", { type: "number", min: 0, class: "short", placeholder: "mean" }),
    ),
  );
  const asked = { ...selection, alone: !hasBaseline };
  const beside = await tables(asked).catch((error) => error);
  if (beside instanceof Error) return [head, el("section.card", problem(beside))];
  const notices = hasBaseline ? await get("table-notices", { ...asked, about: "modules" }) : own;
  // The same step may be of another phase in the baseline.
  const compares = hasBaseline && beside[0].some((each) => each.diff_total_us != null);
  const wanted = { ...selection, alone: !compares };
  const found = hasBaseline && !compares ? await tables(wanted) : beside;
  if (hasSetup()) getReady(["kernels-ready"]); // For the pages that a cell leads to.
  const isCell = (each) => each.layer != null && (each.count || each.diff_total_us != null);
  const [modules, cells] = [found[0], found[1].filter(isCell)];
  const csv = (by) => exportLink(by, apiUrl("modules", { ...wanted, by, export: "csv" }));
  const colourings = [
    compares && ["change", "Change"],
    ["time", "Time"],
    cells.some((each) => each.limit_us) && ["limit", "Distance from the limit"],
  ].filter(Boolean);
  const [colouring] =
    colourings.find(([name]) => name === parameters.get("colour")) ?? colourings[0];
  const chosen = cells.find(
    (each) =>
      each.module === parameters.get("module") && `${each.layer}` === parameters.get("layer"),
  );
  const what = !capture.steps ? "the whole capture" : phase ? aMeanStep(phase) : "this step";
  return [
    head,
    warningsAmong(notices),
    cells.length > 0 &&
      card(
        ["Layers", hint(what), atEnd(tabs("colour", colourings, colouring), csv("layer"))],
        layerMap(cells, colouring),
        chosen ? await onward(chosen, selection, examples) : hint("Click a cell for its kernels."),
      ),
    card(
      ["Modules", hint(what), atEnd(csv("module"))],
      moduleBars(modules, selection),
      compares &&
        cells.some((each) => each.diff_total_us == null) &&
        hint("Where a run's kernels are misnamed, its sound layers stand in."),
    ),
    notesAmong(notices),
  ];
}

async function onward(cell, selection, examples) {
  const example = examples[cell.phase] ?? {};
  const [rank, step] = ["rank", "step"].map((name) => selection[name][0] ?? example[name]);
  const extent = step != null && (await get("layer", { rank, step, layer: cell.layer }));
  const place = extent && { rank, ...around(extent[0], extent[1] - extent[0], 0.15) };
  return row(
    el("strong", { role: "status" }, cellInWords(cell)),
    button("Its kernels", kernelsOf(selection, `module==${cell.module}`, `layer==${cell.layer}`)),
    place && button(`Layer ${cell.layer} of step ${step} in the timeline`, to("timeline", place)),
  );
}
