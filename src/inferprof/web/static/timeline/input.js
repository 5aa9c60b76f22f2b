// What the pointer and the keyboard do to the timeline.

import { number, time } from "../format.js";
import { LABEL_WIDTH } from "./layout.js";

const DRAG_PIXELS = 4;
const PAN_PIXELS = 150;

export function listen(line) {
  const { canvas } = line;
  const markUnder = (event) => line.markAt(event.offsetX, event.offsetY);
  let drag = null;

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    const measuresFromNs = event.shiftKey ? line.axis.timeNs(event.offsetX) : null;
    drag = { x: event.clientX, y: event.clientY, moved: false, measuresFromNs };
  });
  canvas.addEventListener("pointermove", (event) => {
    const mark = !drag && markUnder(event);
    canvas.style.cursor = mark ? "pointer" : "";
    const gap = !drag && !mark && line.gapAt(event.offsetX, event.offsetY);
    const words = gap ? gapDescribed(gap) : "";
    line.showTooltip(mark ? described(mark) : words, event.clientX, event.clientY);
    if (!drag) return;
    if (drag.measuresFromNs != null) {
      drag.moved = true;
      return line.sketchRange(drag.measuresFromNs, line.axis.timeNs(event.offsetX));
    }
    const [right, down] = [event.clientX - drag.x, event.clientY - drag.y];
    if (!drag.moved && Math.hypot(right, down) < DRAG_PIXELS) return;
    drag = { x: event.clientX, y: event.clientY, moved: true };
    line.scrollTop -= down;
    line.pan(-right);
  });
  // The details panel opens on the first click of two and moves the marks, so that one is kept.
  let clicked;
  canvas.addEventListener("click", (event) => {
    if (drag?.moved === false && event.detail === 1) {
      clicked = markUnder(event);
      if (clicked && !clicked.key) line.zoomTo(clicked, clicked.zooms ? 0.1 : 2);
      else if (clicked) line.select(clicked.key);
    }
    if (drag?.moved && drag.measuresFromNs != null) line.measure(...line.range);
    if (event.detail === 2 && clicked?.key) line.zoomTo(clicked);
    drag = null;
  });
  for (const name of ["pointerleave", "pointercancel", "contextmenu"]) {
    canvas.addEventListener(name, () => (line.showTooltip(""), (drag = null)));
  }
  canvas.addEventListener("wheel", (event) => turnWheel(line, event), { passive: false });
  canvas.addEventListener("keydown", (event) => pressKey(line, event));
}

const gapDescribed = ({ duration_ns, next, isDoubted }) =>
  `A gap of ${time(duration_ns)}\nbefore ${next}` +
  (isDoubted ? "\nIt may hold work that was not recorded." : "");

function described({ name, count, duration_ns, recorded_ns, class: kind }) {
  if (recorded_ns != null) {
    const span = `It spans ${time(duration_ns)}, which may hold work that was not recorded.`;
    return `${name}\n${kind}, ${time(recorded_ns)}\n${span}`;
  }
  if (!(count > 1)) return `${name}\n${kind}, ${time(duration_ns)}`;
  return `${number(count)} events in ${time(duration_ns)}. Click to zoom in.\nThe longest: ${name}`;
}

function turnWheel(line, event) {
  if (event.offsetX < LABEL_WIDTH) return;
  event.preventDefault();
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    line.pan(event.deltaX || event.deltaY);
  } else {
    line.zoom(Math.exp(event.deltaY / 400), line.axis.timeNs(event.offsetX));
  }
}

function pressKey(line, event) {
  const action = {
    w: () => line.zoom(2 / 3),
    s: () => line.zoom(3 / 2),
    a: () => line.pan(-PAN_PIXELS),
    d: () => line.pan(PAN_PIXELS),
    m: () => line.measure(line.fromNs, line.toNs),
    arrowleft: () => moveSelection(line, -1, 0),
    arrowright: () => moveSelection(line, 1, 0),
    arrowup: () => moveSelection(line, 0, -1),
    arrowdown: () => moveSelection(line, 0, 1),
  }[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

/** To a neighbour within the track, or to what is nearest in time in another. */
function moveSelection(line, right, down) {
  const tracks = line.tracks
    .map((track) => track.marks.filter((mark) => mark.key))
    .filter((marks) => marks.length);
  const isSelected = (mark) => mark.key === line.selected;
  const at = tracks.findIndex((marks) => marks.some(isSelected));
  const position = tracks[at]?.findIndex(isSelected);
  const distance = (mark) => Math.abs(mark.start_ns - tracks[at][position].start_ns);
  let next = tracks[0]?.[0];
  if (at >= 0 && right) next = tracks[at][position + right];
  if (at >= 0 && down) next = tracks[at + down]?.toSorted((a, b) => distance(a) - distance(b))[0];
  if (next) line.select(next.key);
}
