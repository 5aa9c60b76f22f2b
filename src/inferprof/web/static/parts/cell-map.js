// A grid of coloured links. It is one stop for Tab, and the arrow keys move within it.

import { el, slug, tinted } from "../dom.js";

const MOST_LABELS = 24;
const MOST_LABELS_WHEN_NARROW = 7;
const MOST_WITH_FIGURES = 4;
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * `cellAt(line, column)` gives `{ href, title, tint, current, figure }`, or nothing for an empty
 * place. The figure is written where there is room. `across` says what the columns are.
 */
export function cellMap(name, lines, columns, cellAt, across = "") {
  const square = (line, column, at) => {
    const cell = cellAt(line, column);
    if (!cell) return el("i");
    const { href, title, tint, current, figure } = cell;
    const id = slug(`${name}-${at}`);
    const attributes = { id, href, title, tabindex: -1, "aria-current": current, ...tinted(tint) };
    return el("a", attributes, columns.length <= MOST_WITH_FIGURES && figure);
  };
  const cells = lines.map((line, up) =>
    columns.map((column, across) => square(line, column, `${up} ${across}`)),
  );
  const links = cells.flat().filter((cell) => cell.href);
  (links.find((cell) => cell.ariaCurrent) ?? links[0])?.setAttribute("tabindex", 0);
  const every = Math.ceil(columns.length / MOST_LABELS);
  const major = every * Math.ceil(columns.length / every / MOST_LABELS_WHEN_NARROW);
  const style = `grid-template-columns: max-content repeat(${columns.length}, minmax(0, 160px))`;
  return el(
    columns.length > 4 * MOST_LABELS ? "div.map.dense" : "div.map",
    { style, role: "group", "aria-label": name, onkeydown: (event) => move(event, cells) },
    lines.map((line, at) => [el("span.line", String(line)), cells[at]]),
    el("span.line", across),
    columns.map((column, at) =>
      el(at % major ? "span.minor" : "span", !(at % every) && `${column}`),
    ),
  );
}

function move(event, cells) {
  const [down, right] = MOVES[event.key] ?? [];
  if (down === undefined) return;
  event.preventDefault();
  let line = cells.findIndex((each) => each.includes(event.target));
  let column = cells[line].indexOf(event.target);
  let next;
  do next = cells[(line += down)]?.[(column += right)];
  while (next && !next.href);
  if (!next) return;
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}

/** Where a scale ends. A few cells that dwarf the rest would leave those all one colour. */
export function scaleEnd(amounts) {
  const sorted = amounts.toSorted((a, b) => a - b);
  const usual = sorted[Math.floor(0.97 * sorted.length)];
  const isCut = usual > 0 && sorted.at(-1) > 2 * usual;
  return isCut ? [2 * usual, " or more"] : [sorted.at(-1) || 1, ""];
}

/** From the card's own colour at 0 to the full hue at 1. */
export const shade = (hue, share) =>
  `color-mix(in oklab, var(--${hue}) ${Math.round(8 + 92 * Math.min(share, 1))}%, var(--card))`;

/** The key to a map: its colours from left to right, between two labels. */
export const scale = (least, tints, most) =>
  el(
    "div.legend",
    least,
    el("i.ramp", { style: `background: linear-gradient(to right in oklab, ${tints.join(", ")})` }),
    most,
  );
