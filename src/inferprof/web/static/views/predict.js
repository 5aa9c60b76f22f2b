// What a deployment would give under a load, and what a change would do to the open capture.

import { picked } from "../address.js";
import { get } from "../api.js";
import { choice, count, entry, orDefault } from "../controls.js";
import { atEnd, bar, card, columns, el, hint, problem, prose, row, tile, warning } from "../dom.js";
import { downloadLink } from "../download.js";
import { counted, microseconds, milliseconds, number } from "../format.js";
import { SEARCHING, searched } from "../parts/layout-search.js";
import { layoutInWords, tradeOffChart } from "../parts/trade-off.js";
import { DTYPES, askedChanges, whatIfCard } from "../parts/what-if.js";
import { table } from "../table.js";

const FRAMEWORKS = ["vllm", "sglang", "trtllm", "mindie"];
const LAYOUT = { tp: "TP", dp: "DP", ep: "EP", pp: "PP", replicas: "Replicas" };
const LOAD = { concurrency: "Clients", input_len: "Tokens in", output_len: "Tokens out" };
const CASE = ["model", "chip", "framework", "precision", ...Object.keys({ ...LAYOUT, ...LOAD })];
const DEPLOYMENT = [
  ...["layout", "precision", "devices", "concurrency", "predicted_ttft_ms", "predicted_tpot_ms"],
  ...["tokens_per_s_per_device", "launch"],
];

const attempted = (route, values) => get(route, values).catch((error) => error);
const failed = (answer) => answer instanceof Error;

export default async function predict(parameters, capture) {
  const wanted = picked(...CASE.map((name) => `case_${name}`));
  const target = Object.fromEntries(
    ["ttft_ms", "tpot_ms"].map((name) => [name, parameters.get(name)]),
  );
  const set = askedChanges();
  const address = location.href;
  const [usual, found, replayed] = await Promise.all([
    get("case"),
    attempted("predict", wanted),
    capture.kernels && capture.steps && attempted("whatif", { set }),
  ]);
  // The user has moved on, and the search for the newer page must remain the wanted one.
  if (location.href !== address) return null;
  const sized = target.ttft_ms && target.tpot_ms && searched({ ...wanted, ...target });
  const [curve, frontier, points] = [found.curve, sized?.rows, replayed?.points].map(
    (each) => each ?? [],
  );
  const isOtherModel = usual.is_example || parameters.has("case_model");
  const stars = set.length ? points : points.slice(0, 1);
  const clients = Number(parameters.get("case_concurrency") ?? usual.concurrency);
  const drawn = { curve, clients, frontier, points: stars, isOtherModel, ...target };
  const trade = (curve.length > 0 || points.length > 0) && (await tradeOffChart(drawn));
  const step = !failed(found) && stepCard(found.modules);
  const caveat = capture.open && unlikeTheCapture(usual, parameters);
  return [
    el("h1", "Predict"),
    form(usual, capture, sized === SEARCHING),
    caveat && hint(caveat),
    failed(found) ? el("section.card", problem(found)) : headline(found.predicted),
    // The controls of a change stand beside the star that they move.
    columns(
      el("div.stack", trade, replayed && step),
      replayed ? whatIfCard(replayed, capture) : step,
    ),
    sized && card("Deployments that meet the target", deployments(sized)),
  ];
}

function unlikeTheCapture(usual, parameters) {
  if (usual.is_example && !parameters.has("case_model")) {
    return "The capture's model is not known, so this is an example. Pick the model on the Overview.";
  }
  const isHost = (parameters.get("case_chip") ?? usual.chip) === "host";
  return isHost && "Here host is this CPU, even if the capture was recorded on another.";
}

function form(usual, capture, isSearching) {
  const state = isSearching
    ? "Searching the layouts that meet the targets…"
    : "Give both targets to search the layouts that meet them.";
  return card(
    ["Deployment and load", hint(state)],
    row(
      entry("Model", "case_model", { class: "long", placeholder: usual.model }),
      choice("Chip", "case_chip", orDefault(capture.chips, `default: ${usual.chip}`)),
      choice("Framework", "case_framework", orDefault(FRAMEWORKS)),
      choice(
        "Precision",
        "case_precision",
        orDefault(DTYPES, usual.precision && `default: ${usual.precision}`),
      ),
      usual.kv_dtype && hint(`KV cache in ${usual.kv_dtype}`),
    ),
    row(
      Object.entries(LAYOUT).map(([name, title]) => count(title, `case_${name}`, usual[name] ?? 1)),
    ),
    row(
      Object.entries(LOAD).map(([name, title]) =>
        count(title, `case_${name}`, usual[name], "short"),
      ),
      atEnd(
        count("Target TTFT, ms", "ttft_ms", "", "short"),
        count("Target TPOT, ms", "tpot_ms", "", "short"),
      ),
    ),
  );
}

function headline(predicted) {
  const interval = [predicted.tpot_low_ms, predicted.tpot_high_ms].map(milliseconds).join(" to ");
  const perDevice = `${number(predicted.tokens_per_s_per_device)} a device, on ${counted(predicted.devices, "device")}`;
  return [
    el(
      "div.tiles",
      tile(
        "Mean TTFT",
        milliseconds(predicted.predicted_ttft_ms),
        `p99 ${milliseconds(predicted.ttft_p99_ms)}`,
      ),
      tile("Mean TPOT", milliseconds(predicted.predicted_tpot_ms), `80% interval: ${interval}`),
      tile("Output tokens/s", number(predicted.output_tokens_per_s), perDevice),
      tile(
        "Bound",
        predicted.bound ?? "–",
        predicted.weight_bytes &&
          `${(predicted.weight_bytes / 2 ** 30).toFixed(1)} GiB of weights a device`,
      ),
    ),
    predicted.reason && warning(predicted.reason),
  ];
}

function stepCard(modules) {
  const phases = Map.groupBy(modules, (each) => each.phase);
  const [phase, rows] = [...phases].find(([name]) => name === "decode") ?? [...phases][0] ?? [];
  if (!rows) return null;
  const longestUs = Math.max(...rows.map((each) => each.predicted_us));
  const length = (each) =>
    bar([["compute", each.predicted_us, microseconds(each.predicted_us)]], longestUs);
  return card(
    [`The predicted ${phase} step`, atEnd(downloadLink("The predicted steps", () => modules))],
    table(["module", "length", "predicted_us", "limit_us", "share"], rows, {
      cells: { length },
      titles: { length: "" },
    }),
  );
}

function deployments(sized) {
  if (sized === SEARCHING) {
    // Downloads wait for what is `awaited`, as the chart's file lacks the frontier until then.
    return el("p.muted.awaited", { role: "status" }, "Searching the layouts…");
  }
  if (failed(sized)) return problem(sized);
  const { rows, obstacle } = sized;
  if (!rows.length) return el("p", prose(obstacle));
  const best = rows
    .filter((each) => each.frontier)
    .map((each) => ({ ...each, layout: layoutInWords(each) }));
  return [
    table(DEPLOYMENT, best, {
      cells: { launch: (each) => el("code", each.launch) },
      titles: { concurrency: "Clients" },
    }),
    row(
      hint(`The frontier: ${best.length} of ${rows.length}.`),
      atEnd(downloadLink("Deployments", () => rows)),
    ),
  ];
}
