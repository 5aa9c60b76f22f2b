// A table that is too wide for its card leaves out its last columns, and says how many.

import { here, parameters, picked } from "./address.js";
import { el, fill } from "./dom.js";

const ALWAYS_SHOWN = 2;

const showsAll = () => parameters().get("columns") === "all";

/** `name` tells the table from the others on its page. */
export function fitted(table, name) {
  const href = here({ ...picked("page"), columns: !showsAll() && "all" });
  const link = el("a", { href, id: `columns-${name}` });
  return el("fitted-table", el("div"), el("div.scroller", table), el("p.hint", link));
}

/** The places of the columns that do not fit. The one that the rows are sorted by always does. */
function surplus(headings, width) {
  const stays = (heading, at) => at < ALWAYS_SHOWN || heading.ariaSort;
  let taken = headings.filter(stays).reduce((sum, each) => sum + each.offsetWidth, 0);
  return [...headings.keys()].filter((at) => {
    const own = stays(headings[at], at) ? 0 : headings[at].offsetWidth;
    return own > 0 && (taken += own) > width;
  });
}

class FittedTable extends HTMLElement {
  #resizes = new ResizeObserver(() => this.#fit());

  connectedCallback() {
    this.#resizes.observe(this.firstChild); // It has no height, which fitting would change.
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #fit() {
    const [{ clientWidth: width }, scroller, note] = this.children;
    const { rows } = scroller.firstChild;
    const hide = (places) => {
      for (const { cells } of rows) {
        [...cells].forEach((cell, at) => (cell.hidden = places.includes(at)));
      }
    };
    hide([]);
    const overflows = scroller.scrollWidth > width + 1;
    const places = overflows ? surplus([...rows[0].cells], width) : [];
    if (!showsAll()) hide(places);
    const more = `Show ${places.length} more column${places.length > 1 ? "s" : ""}`;
    fill(note.firstChild, showsAll() ? "Show only the columns that fit" : more);
    note.hidden = !places.length;
  }
}

customElements.define("fitted-table", FittedTable);
