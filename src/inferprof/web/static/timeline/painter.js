// Draws a window of the timeline on a canvas.

import { colour, resolved } from "../colours.js";
import { time } from "../format.js";
import { LABEL_WIDTH, RULER_HEIGHT } from "./layout.js";
import { drawLaunches, drawRange } from "./overlays.js";

const INK = "#10141c";
const PIXELS_PER_TICK = 130;
const NARROWEST_NAMED = 28;
const NARROWEST_TICK_LABEL = 50;
const FAINTEST = 0.04;

export class Painter {
  #shades = new Map();

  constructor(canvas) {
    this.context = canvas.getContext("2d");
    this.font = `11.5px ${getComputedStyle(document.body).fontFamily}`;
  }

  paint(tracks, axis, { height, scrollTop, selected, searching, launches, range }) {
    const { context } = this;
    Object.assign(context.canvas, {
      width: axis.width * devicePixelRatio,
      height: height * devicePixelRatio,
    });
    Object.assign(context.canvas.style, { width: `${axis.width}px`, height: `${height}px` });
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: this.font, textBaseline: "middle" });
    const { stepNs, times } = ticks(axis);
    for (const each of times) this.#box("var(--sunken)", axis.x(each), 0, 1, height);
    context.translate(0, -scrollTop);
    for (const track of tracks) {
      if (track.bottom < scrollTop || (track.headingTop ?? track.top) > scrollTop + height)
        continue;
      this.#frame(track, axis.width, scrollTop);
      for (const mark of track.marks)
        this.#mark(track, mark, axis, searching, mark.key === selected);
    }
    drawLaunches(context, launches, tracks, axis, this.#shade("var(--text)"));
    context.translate(0, scrollTop);
    this.#box("var(--card)", 0, 0, axis.width, RULER_HEIGHT);
    this.#box("var(--line)", 0, RULER_HEIGHT - 1, axis.width, 1);
    this.#box("var(--line)", LABEL_WIDTH - 1, 0, 1, height);
    this.#text(
      "var(--muted)",
      `${time(axis.toNs - axis.fromNs)} in view`,
      12,
      RULER_HEIGHT / 2,
      LABEL_WIDTH,
    );
    for (const each of times) {
      this.#box("var(--line)", axis.x(each), 6, 1, RULER_HEIGHT - 6);
      if (axis.x(each) + NARROWEST_TICK_LABEL > axis.width) continue;
      this.#text(
        "var(--muted)",
        time(each, stepNs),
        axis.x(each) + 5,
        RULER_HEIGHT / 2,
        PIXELS_PER_TICK,
      );
    }
    const [ink, paper] = ["accent", "card"].map((name) => this.#shade(`var(--${name})`));
    if (range) drawRange(context, range, axis, height, ink, paper);
  }

  #frame(track, width, scrollTop) {
    if (track.headingTop != null) {
      this.#box("var(--sunken)", 0, track.headingTop, width, 27);
      this.#text("var(--text)", `Rank ${track.rank}`, 12, track.headingTop + 14, LABEL_WIDTH);
    }
    // The label of a tall track stays in sight.
    const y = Math.min(Math.max(track.top, scrollTop + RULER_HEIGHT + 5) + 11, track.bottom - 16);
    this.#text("var(--muted)", track.label, 12, y, LABEL_WIDTH - 18);
    this.#box("var(--line)", 0, track.bottom - 1, width, 1);
  }

  #mark(track, mark, axis, searching, isSelected) {
    const [left, right] = axis.edges(mark);
    if (right <= left) return;
    const width = right - left > 3 && !mark.count ? right - left - 1 : right - left;
    const faded = searching && !mark.matches;
    // A mark is at least a pixel wide. It then gets only as much ink as its time is worth.
    const drawnNs = Math.max(mark.duration_ns, axis.nsPerPixel);
    const busyShare = Math.min((mark.busy_ns ?? mark.duration_ns) / drawnNs, 1);
    const height = mark.count > 1 ? Math.max(mark.height * busyShare, 1) : mark.height;
    const standsOut = searching && mark.matches && track.source !== "path";
    const opacity = mark.count > 1 || standsOut ? 1 : Math.max(busyShare, FAINTEST);
    const tint = colour(track.source === "span" ? mark.name : mark.class);
    this.context.globalAlpha = faded ? 0.25 * opacity : opacity;
    this.#box(tint, left, mark.top + mark.height - height, width, height);
    for (const [activity, fromNs, toNs = Infinity] of intervals(mark)) {
      const [x, end] = [Math.max(left, axis.x(fromNs)), Math.min(left + width, axis.x(toNs))];
      this.#box(colour(activity), x, mark.top, Math.max(end - x, 0), mark.height);
    }
    this.context.globalAlpha = 1;
    if (width > NARROWEST_NAMED && mark.height > 12 && !(mark.count > 1)) {
      const name = mark.name.replace(/^void /, "");
      this.#text(
        faded ? "var(--muted)" : INK,
        name,
        left + 4,
        mark.top + mark.height / 2 + 1,
        width - 8,
      );
    }
    if (!isSelected) return;
    Object.assign(this.context, { strokeStyle: this.#shade("var(--text)"), lineWidth: 2 });
    this.context.strokeRect(left, mark.top, width, mark.height);
  }

  #box(tint, x, y, width, height) {
    this.context.fillStyle = this.#shade(tint);
    this.context.fillRect(x, y, width, height);
  }

  #text(tint, words, x, y, room) {
    const fitting = Math.floor((words.length * room) / this.context.measureText(words).width);
    this.context.fillStyle = this.#shade(tint);
    this.context.fillText(
      fitting < words.length ? `${words.slice(0, Math.max(fitting - 2, 1))}…` : words,
      x,
      y,
      room,
    );
  }

  #shade(tint) {
    if (!this.#shades.has(tint)) this.#shades.set(tint, resolved(tint));
    return this.#shades.get(tint);
  }
}

/** A request's activities, each from when it began. A later one paints over the earlier. */
export function intervals({ cuts, held_up, start_ns }) {
  if (!cuts) return [];
  const [scheduledNs, firstTokenNs] = cuts;
  return [
    ["queued", scheduledNs == null ? null : start_ns],
    ["prefill", scheduledNs ?? (firstTokenNs == null ? null : start_ns)],
    ["decode", firstTokenNs],
    ...(held_up ?? []).map((ends) => ["decode beside a prefill", ...ends]),
  ].filter(([, fromNs]) => fromNs != null);
}

function ticks(axis) {
  const leastNs = Math.max(axis.nsPerPixel * PIXELS_PER_TICK, 1);
  const power = 10 ** Math.floor(Math.log10(leastNs));
  const stepNs = power * [1, 2, 5, 10].find((factor) => factor * power >= leastNs * 0.8);
  const first = Math.ceil(axis.fromNs / stepNs);
  const length = Math.floor(axis.toNs / stepNs) - first + 1;
  return { stepNs, times: Array.from({ length }, (_, at) => (first + at) * stepNs) };
}
