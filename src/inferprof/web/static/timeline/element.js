// The timeline itself. It moves at once with the marks it has, and then asks for the new window.

import { amend, currentPage, go, here, hereWithEvent, parameters, picked } from "../address.js";
import { get, oneAtATime } from "../api.js";
import { around, eventKey, parseEvent } from "../details.js";
import { el, fill, legend } from "../dom.js";
import { listen } from "./input.js";
import { Axis, LABEL_WIDTH, RULER_HEIGHT, gapAt, laidOut, markAt } from "./layout.js";
import { Painter, intervals } from "./painter.js";

const SHORTEST_WINDOW_NS = 100;
const SETTLE_MS = 120;

export class TimeLine extends HTMLElement {
  canvas = el("canvas", {
    id: "timeline",
    tabindex: 0,
    role: "application",
    "aria-label": "Timeline",
  });
  tooltip = el("div.tooltip", { hidden: true });
  legend = el("div.keys");
  tracks = [];
  range = null;
  #launches = [];
  #content = el("div", this.canvas);
  #painter = new Painter(this.canvas);
  #resizes = new ResizeObserver(() => this.draw());
  #settling;

  constructor(extent, fromNs, toNs, range) {
    super();
    Object.assign(this, { extent, fromNs, toNs, range });
    this.addEventListener("scroll", this.draw);
    listen(this);
  }

  connectedCallback() {
    this.append(this.#content, this.tooltip);
    this.#resizes.observe(this);
    addEventListener("shown", this.#followLaunches);
    this.#scrollToSelected();
  }

  disconnectedCallback() {
    clearTimeout(this.#settling);
    this.#resizes.disconnect();
    removeEventListener("shown", this.#followLaunches);
  }

  get axis() {
    return new Axis(this.fromNs, this.toNs, this.clientWidth || innerWidth);
  }

  get selected() {
    return parameters().get("event");
  }

  async load() {
    const { tracks, height } = laidOut(
      await get("window", {
        ...picked("rank", "host", "search", "path"),
        from_ns: Math.floor(this.fromNs),
        to_ns: Math.ceil(this.toNs),
        pixels: Math.max(this.axis.width - LABEL_WIDTH, 1),
      }),
    );
    this.tracks = tracks;
    fill(this.legend, keys(tracks));
    this.#content.style.height = `${height}px`;
  }

  refresh = oneAtATime(async () => {
    this.ariaBusy = true;
    const before = this.tracks.some((track) =>
      track.marks.some((mark) => mark.key === this.selected),
    );
    await this.load().catch((error) => this.showTooltip(error.message, LABEL_WIDTH + 40, 140));
    this.ariaBusy = false;
    if (!before) this.#scrollToSelected();
    this.draw();
  });

  draw = () => {
    const { clientHeight: height, scrollTop, selected, range } = this;
    const searching = parameters().has("search") || parameters().has("path");
    const state = { height, scrollTop, selected, searching, range, launches: this.#launches };
    this.#painter.paint(this.tracks, this.axis, state);
  };

  #followLaunches = async () => {
    const found = this.selected && (await get("event", parseEvent(this.selected)).catch(() => {}));
    this.#launches = found?.launches ?? [];
    this.draw();
  };

  sketchRange(...endsNs) {
    this.range = endsNs.toSorted((a, b) => a - b);
    this.draw();
  }

  measure(fromNs, toNs) {
    go(here({ range: `${Math.floor(fromNs)}_${Math.ceil(toNs)}` }));
  }

  gapAt = (x, y) => y > RULER_HEIGHT && gapAt(this.tracks, this.axis, x, y + this.scrollTop);

  /** A window stays within the capture and a margin around it. */
  show(fromNs, toNs) {
    const limits = around(this.extent[0], this.extent[1] - this.extent[0]);
    const lengthNs = Math.min(Math.max(toNs - fromNs, SHORTEST_WINDOW_NS), limits.to - limits.from);
    this.fromNs = Math.min(Math.max(fromNs, limits.from), limits.to - lengthNs);
    this.toNs = this.fromNs + lengthNs;
    this.ariaBusy = true;
    this.draw();
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => this.#settle(), SETTLE_MS);
  }

  #settle() {
    if (currentPage() !== "timeline") return;
    amend({ from: Math.floor(this.fromNs), to: Math.ceil(this.toNs) });
    this.refresh();
  }

  zoom(factor, aboutNs = (this.fromNs + this.toNs) / 2) {
    const least = SHORTEST_WINDOW_NS / (this.toNs - this.fromNs);
    const moved = (timeNs) => aboutNs + (timeNs - aboutNs) * Math.max(factor, least);
    this.show(moved(this.fromNs), moved(this.toNs));
  }

  pan(pixels) {
    const shiftNs = pixels * this.axis.nsPerPixel;
    this.show(this.fromNs + shiftNs, this.toNs + shiftNs);
  }

  zoomTo({ start_ns, duration_ns }, margin) {
    const { from, to } = around(start_ns, duration_ns, margin);
    this.show(from, to);
  }

  markAt = (x, y) =>
    y > RULER_HEIGHT ? markAt(this.tracks, this.axis, x, y + this.scrollTop) : undefined;

  select(key) {
    go(hereWithEvent(key));
    this.#scrollToSelected();
    this.draw();
  }

  /** Selects an event, and moves to it unless it is well in sight. */
  reveal(event) {
    const inSight =
      event.start_ns >= this.fromNs && event.start_ns + event.duration_ns <= this.toNs;
    this.select(eventKey(event));
    if (!inSight || event.duration_ns < 4 * this.axis.nsPerPixel) this.zoomTo(event, 10);
  }

  /** Where a search goes on from. */
  cursorNs(backwards) {
    if (this.selected) return parseEvent(this.selected).start_ns;
    return backwards ? Math.ceil(this.toNs) : Math.floor(this.fromNs) - 1;
  }

  showTooltip(text, x, y) {
    Object.assign(this.tooltip, { hidden: !text, textContent: text });
    const left = Math.min(x + 12, innerWidth - this.tooltip.offsetWidth - 8);
    Object.assign(this.tooltip.style, { left: `${left}px`, top: `${y + 16}px` });
  }

  #scrollToSelected() {
    const mark = this.tracks
      .flatMap((track) => track.marks)
      .find((each) => each.key === this.selected);
    const y = mark && mark.top - this.scrollTop;
    if (y < RULER_HEIGHT || y > this.clientHeight - 30)
      this.scrollTop = mark.top - this.clientHeight / 2;
  }
}

/** One colour may stand for a phase on one track, and for a class of kernels on another. */
function keys(tracks) {
  const named = (source, names) =>
    tracks.flatMap((track) => (track.source === source ? track.marks.flatMap(names) : []));
  const activities = named("request", (mark) => intervals(mark).map(([activity]) => activity));
  const groups = {
    "The step waits for": named("path", (mark) => mark.class).sort(),
    Requests: activities,
    Steps: named("step", (mark) => (mark.class === "other" ? [] : mark.class)),
    Modules: named("model", (mark) => (mark.class === "layer" ? [] : mark.class)).sort(),
    Kernels: named("kernel", (mark) => mark.class ?? "other").sort(),
  };
  return Object.entries(groups).map(
    ([title, names]) => names.length > 0 && legend(names, undefined, title),
  );
}

customElements.define("time-line", TimeLine);
