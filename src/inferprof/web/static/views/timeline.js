// Requests, steps, host ranges and kernels on one axis.

import { amend, go, here, picked } from "../address.js";
import { get } from "../api.js";
import { choice, narrowing } from "../controls.js";
import { around } from "../details.js";
import { atEnd, button, card, el, empty, hint, row } from "../dom.js";
import { downloadLink } from "../download.js";
import { counted, time } from "../format.js";
import { table } from "../table.js";
import { TimeLine } from "../timeline/element.js";

const HOST_DETAILS = [
  ["stages", "stages"],
  ["operators", "and operators"],
  ["python", "and Python frames"],
];

export default async function timeline(parameters, capture) {
  const extent = await get("extent");
  if (!extent) {
    return empty(
      "Nothing in this capture has a start time",
      "A timeline needs a trace: record one with torch.profiler, msprof or msServiceProfiler.",
    );
  }
  const whole = around(extent[0], extent[1] - extent[0], 0.005);
  const [from, to] = ["from", "to"].map((name) => Number(parameters.get(name) ?? whole[name]));
  if (!(from < to)) throw new Error("from and to must be nanoseconds, and from the earlier.");
  const range = parameters.get("range")?.split("_").map(Number);
  const line = new TimeLine(extent, from, to, range);
  const [measured] = await Promise.all([range && rangeCard(range), line.load()]);
  const action = (words, title, onclick) =>
    el("button", { type: "button", "aria-label": title, title, onclick }, words);
  const key = (name) => el("kbd", name);
  return [
    row(
      el("h1", "Timeline"),
      searchForm(line, parameters.get("search"), action),
      atEnd(
        capture.kernels && capture.steps && pathButton(line, parameters.get("path"), action),
        narrowing("Rank", "rank", capture.ranks),
        choice("Host", "host", HOST_DETAILS),
        action("+", "Zoom in", () => line.zoom(0.5)),
        action("−", "Zoom out", () => line.zoom(2)),
        action("All", "Show all", () => line.show(whole.from, whole.to)),
      ),
    ),
    line.legend,
    line,
    measured,
    hint(
      "Scroll to zoom, drag to pan, Shift and drag to measure, click for details, double-click to zoom to an event. Keys: ",
      [key("W"), key("S"), " zoom, ", key("A"), key("D"), " pan, "],
      [key("M"), " measure the view, "],
      [
        key("←"),
        key("→"),
        key("↑"),
        key("↓"),
        " select. Where events are merged, height shows how busy that time is.",
      ],
      capture.kernels &&
        capture.steps &&
        " Where layers are found, they and their modules appear once a few steps fill the view.",
    ),
  ];
}

/** It is that of the step in the middle of the view, or of the one nearest to there. */
function pathButton(line, shown, action) {
  if (shown) {
    const [rank, step] = shown.split("_");
    const words = `critical path of step ${step} on rank ${rank}`;
    return el(
      "a.chip",
      { href: here({ path: null }), "aria-label": `Remove the ${words}` },
      words,
      " ✕",
    );
  }
  return action("Critical path", "Critical path", () => {
    const middleNs = (line.fromNs + line.toNs) / 2;
    const away = (mark) =>
      Math.max(mark.start_ns - middleNs, middleNs - mark.start_ns - mark.duration_ns, 0);
    const steps = line.tracks.flatMap(({ source, rank, marks }) =>
      source === "step" ? marks.filter((mark) => mark.key).map((mark) => ({ ...mark, rank })) : [],
    );
    const [step] = steps.sort((a, b) => away(a) - away(b));
    if (step)
      go(here({ path: `${step.rank}_${step.tag}`, ...around(step.start_ns, step.duration_ns) }));
    else line.showTooltip("Zoom in on a step first.", innerWidth / 2, 120);
  });
}

async function rangeCard([from_ns, to_ns]) {
  const rows = await get("range", { from_ns, to_ns, ...picked("rank") });
  const title = `${time(to_ns - from_ns)} measured`;
  const close = button("Close", here({ range: null }));
  const drawn = card(
    [
      title,
      atEnd(
        downloadLink("The measured range", () => rows),
        close,
      ),
    ],
    rows.length
      ? table(["type", "class", "rank", "count", "total_us", "share"], rows)
      : hint("No kernel runs in this range."),
  );
  drawn.classList.add("measured");
  return drawn;
}

function searchForm(line, value, action) {
  const status = el("span.hint", { role: "status" });
  const onsearch = (event) => event.target.value === "" && jump(false);
  const text = el("input", {
    type: "search",
    value,
    "aria-label": "Search",
    placeholder: "Name, type or class",
    onsearch,
  });

  async function next(backwards) {
    const from_ns = line.cursorNs(backwards);
    const wanted = { ...picked("rank", "host", "search"), from_ns, backwards };
    const { count, event } = await get("find", wanted);
    status.textContent = count ? counted(count, "event") : "No match";
    return count && event;
  }

  async function jump(backwards) {
    amend({ search: text.value.trim() });
    status.textContent = "";
    const event = text.value.trim() && (await next(backwards));
    if (event) line.reveal(event);
    line.refresh();
  }

  if (value?.trim()) next(false).catch(() => {}); // For the count. A jump would say what failed.
  const onsubmit = (event) => (event.preventDefault(), jump(false));
  const steps = [
    action("‹", "Previous match", () => jump(true)),
    action("›", "Next match", () => jump(false)),
  ];
  return el("form.row", { onsubmit }, text, steps, status);
}
