// Steps against their limit, their stages and their ranks; and one step with its kernels.

import { picked, to } from "../address.js";
import { get } from "../api.js";
import { narrowing } from "../controls.js";
import { around } from "../details.js";
import {
  atEnd,
  button,
  card,
  columns,
  el,
  empty,
  hint,
  loadedCard,
  row,
  tiles,
  warning,
} from "../dom.js";
import { counted, microseconds } from "../format.js";
import { groupTable } from "../parts/operator-table.js";
import { rankBars } from "../parts/rank-bars.js";
import { stageCard, stepChart } from "../parts/step-charts.js";
import { paged, table } from "../table.js";

const BATCH = ["requests", "prefill_tokens", "decode_tokens", "kernels"];
const TIMES = [
  ...["measured_us", "draft_us", "limit_us", "efficiency", "bound"],
  ...["busy_us", "idle_us", "host_us"],
];
const TITLES = { requests: "Batch", prefill_tokens: "Prefill", decode_tokens: "Decode" };
const KERNEL_GROUPS_SHOWN = 12;
const NO_STAGES =
  "No stages are marked. A service profile has them, as does a trace with ranges within its steps.";

const stepLink = ({ rank, step }) => to("steps", { rank, step });

export default async function steps(parameters, capture) {
  if (parameters.has("step")) return oneStep(capture);
  const title = capture.ranks.length > 1 ? "Ranks side by side" : "The device's time";
  const ranks = get("ranks").then((rows) => rankCard(title, rows));
  if (!capture.steps) {
    const advice = empty(
      "This capture has no steps",
      "It marks none, and its kernels do not repeat. Record several iterations with the " +
        "profiler of vLLM or SGLang, call prof.step() in torch.profiler, or use msServiceProfiler.",
    );
    return [advice, await ranks];
  }
  const selection = picked("rank", "phase");
  const order = capture.ranks.length > 1 && !parameters.has("rank") ? "rank:asc" : "start_us:asc";
  const [plot, stages, rows] = await Promise.all([
    get("step-points", { ...selection, ...picked("x") }).then(stepChart),
    get("split", picked("rank")).then(stageCard),
    loadedCard(
      "Every step",
      paged("steps", selection, (page) => stepTable(page, order)),
    ),
  ]);
  const controls = [
    narrowing("Rank", "rank", capture.ranks),
    narrowing("Phase", "phase", capture.phases),
  ];
  return [
    row(el("h1", "Steps"), atEnd(controls)),
    columns(plot, stages),
    !stages && hint(NO_STAGES),
    await ranks,
    rows,
  ];
}

const sharesRanks = (rows) =>
  rows.some((one) => rows.some(({ rank, device }) => rank === one.rank && device > one.device));

function stepTable({ rows }, sort) {
  const places = ["step", "rank", ...(sharesRanks(rows) ? ["device"] : [])];
  const names = [...places, "phase", "start_us", ...BATCH, ...TIMES, "limit_note"];
  const inferred = rows.some((each) => each.inferred);
  return [
    inferred && hint("These steps are inferred from the repeating kernel sequence."),
    table(names, rows, { link: stepLink, sort, titles: TITLES }),
  ];
}

function rankCard(title, rows, link) {
  const timed = rows.filter((each) => each.busy_us != null);
  return (
    timed.length > 0 &&
    card([title, !link && hint("over the whole capture")], rankBars(timed, link))
  );
}

/** Unlike a rank, a step has no column for them. */
function withCopies(step) {
  const restUs = step.busy_us - step.compute_us - step.exposed_communication_us;
  return { ...step, exposed_copy_us: Math.round(1e3 * restUs) / 1e3 };
}

async function oneStep(capture) {
  const { fields, ranks, requests, previous, next } = await get("step", picked("rank", "step"));
  const { rank, step, start_us, duration_us } = fields;
  const timed = start_us != null && duration_us != null;
  const place = timed && to("timeline", around(start_us * 1e3, duration_us * 1e3));
  const neighbour = (words, other) =>
    other != null && el("a.button", { id: words, href: stepLink({ rank, step: other }) }, words);
  const served = table(["request", "phase", "tokens", "kv_tokens"], requests, {
    link: (each) => to("requests", { id: each.request }),
  });
  return [
    row(
      el("h1", el("a", { href: to("steps") }, "Steps"), ` / step ${step}`),
      capture.ranks.length > 1 && el("span.badge", `rank ${rank}`),
      el("span.badge", fields.inferred ? "inferred" : fields.phase),
      hint(batchInWords(fields, requests)),
      atEnd(
        neighbour("Previous", previous),
        neighbour("Next", next),
        fields.kernels > 0 && button("Show by layer", to("model", { rank, step })),
        place && button("Show in timeline", place),
      ),
    ),
    tiles(fields, TIMES),
    duration_us > fields.measured_us &&
      hint(`With the gaps in its recording, the step spans ${microseconds(duration_us)}.`),
    fields.limit_note && warning("It took less than its limit: see the Overview's notices."),
    await kernelCard(fields),
    ranks.length > 1 && rankCard("This step on each rank", ranks.map(withCopies), stepLink),
    requests.length > 0 && card("Its requests", served),
  ];
}

function batchInWords(fields, served) {
  const noun = (name) => name.replace("_", " ").slice(0, -1);
  const words = (name) => counted(fields[name], noun(name));
  const parts = BATCH.filter((name) => fields[name]).map(words);
  // A request with beams or several answers has a place in the batch for each.
  const requests = new Set(served.map((each) => each.request)).size;
  if (requests && requests < fields.requests) {
    parts[0] = `${counted(requests, "request")} as ${fields.requests} sequences`;
  }
  return parts.join(" · ");
}

async function kernelCard({ rank, step, kernels }) {
  if (!kernels) {
    return card(
      "Its kernels",
      hint("None are recorded. Add a device trace of the same run to the paths."),
    );
  }
  const selection = { rank, step, kind: "all" };
  const { rows, total } = await get("ops", {
    ...selection,
    alone: true,
    size: KERNEL_GROUPS_SHOWN,
  });
  const alone = { ...selection, alone: 1 };
  const links = atEnd(
    button("All operators", to("operators", alone)),
    button("Kernels in order", to("operators", { ...alone, by: "call", sort: "start_us:asc" })),
  );
  return card(
    ["Its kernels", links],
    groupTable("type", rows, alone),
    total > rows.length && hint(`The ${rows.length} longest of ${counted(total, "type")}.`),
  );
}
