// Tables. Those that come from the server a page at a time are sorted there too.

import { here, parameters, picked } from "./address.js";
import { apiUrl, get } from "./api.js";
import { choice } from "./controls.js";
import { atEnd, clipped, el, hint, row } from "./dom.js";
import { exportLink } from "./download.js";
import { fitted } from "./fitting.js";
import { label, number, signed, value } from "./format.js";
import { isMeant } from "./parts/evidence.js";

const knows = (row, name) =>
  (row[name] ?? row[`baseline_${name}`]) != null && !(name === "phase" && row.phase === "other");
const SLOWER_IF_MORE = /^(total|avg|min|max|duration|wait|headroom)_us$/;

/**
 * Columns that no row knows are left out. Options:
 * `link(row)` is where a row leads, from its first column or from `linked`;
 * `cells` and `titles` replace a column's own; `sort` makes the titles sort, and is the default;
 * `footer` has rows that sum up the others, each under its `title`.
 */
export function table(names, rows, options = {}) {
  const { link, cells = {}, titles = {}, sort, footer = [] } = options;
  const shown = names.filter((name) => cells[name] || rows.some((each) => knows(each, name)));
  const isFigure = (name) =>
    rows.some((each) => typeof (each[name] ?? each[`baseline_${name}`]) === "number");
  const figures = new Set(shown.filter(isFigure));
  const linked = shown.includes(options.linked) ? options.linked : shown[0];

  function heading(name) {
    const key = `diff_${name}` in rows[0] ? `diff_${name}` : name;
    const title = titles[name] ?? label(name);
    const sorts = sort && name in rows[0];
    return sorts ? sortingHeading(key, title, sort, figures.has(name)) : el("th", title);
  }

  function cell(each, name) {
    const content = cells[name]?.(each) ?? plainCell(each, name, rows);
    const href = name === linked && link?.(each);
    return el("td", href ? el("a.row-link", { href }, content) : content);
  }

  const aligned = (node, at) => (node.classList.toggle("number", figures.has(shown[at])), node);
  const line = (each) =>
    el(
      isMeant(each) ? "tr.meant" : "tr",
      { onclick: followRow },
      shown.map((name) => cell(each, name)).map(aligned),
    );
  const head = el("thead", el("tr", shown.map(heading).map(aligned)));
  const summed = (each, name, at) => (at ? name in each && value(name, each[name]) : each.title);
  const lastLine = (each) =>
    el(
      isMeant(each) ? "tr.meant" : "tr",
      shown.map((name, at) => el("td", summed(each, name, at))).map(aligned),
    );
  const isSummed = footer.length > 0 && rows.length + footer.length > 2;
  const body = [el("tbody", rows.map(line)), isSummed && el("tfoot", footer.map(lastLine))];
  return fitted(el(["table", ...crowding(shown, rows)].join("."), head, body));
}

/** Classes that say how much room names have. A `wordy` table has two more beside its first. */
function crowding(names, rows) {
  const isText = (name) => rows.some((each) => typeof each[name] === "string");
  const classes = {
    few: names.length < 7,
    many: names.length >= 12,
    endless: names.length >= 17,
    wordy: names.slice(1, 3).every(isText),
  };
  return Object.keys(classes).filter((name) => classes[name]);
}

/** Tables add the ranks up, while a finding is about the mean rank. This footer has both. */
export function totals(sums, devices) {
  const times = Object.entries(sums).filter(([name]) => name.endsWith("_us"));
  const means = Object.fromEntries(times.map(([name, us]) => [name, us / devices]));
  const mean = { title: `Mean of ${devices} ranks`, ...means };
  return [{ title: "All", ...sums }, ...(devices > 1 ? [mean] : [])];
}

function followRow(event) {
  if (!event.target.closest("a") && getSelection().isCollapsed) {
    event.currentTarget.querySelector(".row-link")?.click();
  }
}

function sortingHeading(key, title, defaultSort, isFigure) {
  const [sortedBy, direction] = (parameters().get("sort") ?? defaultSort).split(":");
  const state = sortedBy === key && (direction === "asc" ? "ascending" : "descending");
  const rises = state ? state === "descending" : !isFigure;
  const href = here({ sort: `${key}:${rises ? "asc" : "desc"}` });
  return el("th", { "aria-sort": state }, el("a", { href, id: `sort-${key}` }, title));
}

function plainCell(each, name, rows) {
  if (`diff_${name}` in each) return besideBaseline(each, name);
  const text = value(name, each[name]);
  if (each.suspect_counters?.split(";").includes(name)) {
    return el("span.warning", { title: "This value is impossible." }, `${text} (suspect)`);
  }
  if (typeof each[name] !== "string") return text;
  return clipped(
    text,
    rows.map((other) => other[name] ?? ""),
  );
}

function besideBaseline(each, name) {
  const diff = each[`diff_${name}`];
  const tone = diff && SLOWER_IF_MORE.test(name) ? (diff > 0 ? ".bad" : ".good") : "";
  return el(
    "div.sides",
    el("span.muted", value(name, each[`baseline_${name}`])),
    el("span", value(name, each[name])),
    el(`span${tone}`, signed(name, diff)),
  );
}

/** Says which of a compared row's three lines is which. */
export const sideNames = () =>
  el(
    "div.sides.muted",
    ["baseline", "compare", "diff"].map((name) => el("span", name)),
  );

/** The page of a route's table that the URL asks for, as `draw` shows it, with its pager. */
export async function paged(route, values, draw) {
  const wanted = { ...values, ...picked("sort") };
  const found = await get(route, { ...wanted, ...picked("page", "size") });
  const download = (format, words) =>
    exportLink(`${route}-${format}`, apiUrl(route, { ...wanted, export: format }), words);
  const footer = row(
    hint(
      `Rows ${number(found.first + 1)}–${number(found.first + found.rows.length)} of ${number(found.total)}`,
    ),
    found.pages > 1 && pager(found),
    found.total > 25 && choice("Rows", "size", [25, 50, 100, 200]),
    atEnd(download("csv", "Export CSV"), download("xlsx", "Export xlsx")),
  );
  return [draw(found), footer];
}

function pager({ page, pages }) {
  const turn = (words, wanted) => {
    const stays = wanted === page || wanted < 1 || wanted > pages;
    const href = here({ page: stays ? page : wanted });
    return el("a.button", { href, id: `page-${words}`, "aria-disabled": stays }, words);
  };
  return [
    turn("First", 1),
    turn("Previous", page - 1),
    turn("Next", page + 1),
    turn("Last", pages),
  ];
}
