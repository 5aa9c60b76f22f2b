// A table that is too wide for its card leaves out its last columns, and says how many.

import { parameters, picked, remember } from "./address.js";
import { el, fill } from "./dom.js";

const ALWAYS_SHOWN = 2;
// In a smaller window too few columns would be left, so tables scroll there.
const LEAST_WINDOW_WIDTH = 900;
// Few columns are narrower. Laying out 50 when 15 fit takes longer than fetching them.
const USUAL_COLUMN_WIDTH = 80;

const showsAll = () => parameters().get("columns") === "all";

function toggle() {
  remember({ ...picked("page"), columns: !showsAll() && "all" });
  for (const each of document.querySelectorAll("fitted-table")) each.fit();
}

function hide({ rows }, places) {
  for (const { cells } of rows) {
    [...cells].forEach((cell, at) => (cell.hidden = places.includes(at)));
  }
}

/** The places of the columns that are so far to the right that they hardly fit. */
function remote({ rows: [{ cells }] }) {
  if (showsAll() || innerWidth < LEAST_WINDOW_WIDTH) return [];
  const last = innerWidth / USUAL_COLUMN_WIDTH;
  return [...cells].flatMap((heading, at) => (at > last && !heading.ariaSort ? [at] : []));
}

export function fitted(table) {
  hide(table, remote(table));
  const button = el("button", { type: "button", onclick: toggle });
  return el("fitted-table", el("div"), el("div.scroller", table), button);
}

/** The places of the columns that do not fit. The one that the rows are sorted by always does. */
function surplus(headings, width) {
  const stays = (heading, at) => at < ALWAYS_SHOWN || heading.ariaSort;
  let taken = headings.filter(stays).reduce((sum, each) => sum + each.offsetWidth, 0);
  return [...headings.keys()].filter(
    (at) => !stays(headings[at], at) && (taken += headings[at].offsetWidth) > width,
  );
}

class FittedTable extends HTMLElement {
  #resizes = new ResizeObserver(() => this.fit());

  connectedCallback() {
    this.#resizes.observe(this.firstChild); // It has no height, which fitting would change.
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  fit() {
    const [{ clientWidth: width }, scroller, button] = this.children;
    const table = scroller.firstChild;
    const headings = [...table.rows[0].cells];
    const overflowsWithout = (places) => {
      hide(table, places);
      return innerWidth >= LEAST_WINDOW_WIDTH && scroller.scrollWidth > width + 1;
    };
    const overflows = overflowsWithout(remote(table)) || overflowsWithout([]);
    const places = overflows ? surplus(headings, width) : [];
    if (!showsAll()) hide(table, places);
    const count = places.filter((at) => headings[at].textContent).length;
    const more = `Show ${count} more column${count > 1 ? "s" : ""}`;
    fill(button, showsAll() ? "Show only the columns that fit" : more);
    button.hidden = !count;
  }
}

customElements.define("fitted-table", FittedTable);
