// Builds elements. A string always becomes a text node, never markup.

import { colour } from "./colours.js";
import { label, percent, value } from "./format.js";

const KEPT = 15;
const KEPT_BEFORE_PARTING = 5;
const BOILERPLATE = /^void |\(anonymous namespace\)::|at::native::/g;

/** `el("a.button", { href }, "Next")`. Attributes are optional; `onclick` and the like listen. */
export function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, setting] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), setting);
    else if (setting != null && setting !== false) node.setAttribute(name, setting);
  }
  return fill(node, parts);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** Words as an id or a file's name. */
export const slug = (words) => words.replace(/\W+/g, "-");

export const row = (...children) => el("div.row", ...children);
export const atEnd = (...children) => el("div.row.end", ...children);
export const columns = (...cards) => cards.some(Boolean) && el("div.columns", ...cards);
export const hint = (...children) => el("p.hint", ...children);
export const warning = (sentence) => el("p.warning", prose(sentence));
export const problem = (error) => el("p.problem", { role: "alert" }, prose(error.message));
export const button = (text, href) => el("a.button", { href }, text);
export const tinted = (tint) => ({ style: `--colour: ${tint}` });
export const swatch = (tint) => el("i.swatch", tinted(tint));

/** A sentence as the commands print it. What stands between backticks is a name or a command. */
export const prose = (sentence) =>
  sentence
    .split("`")
    .map((part, at) => (at % 2 ? el("code", part) : part.replace(/(?<=\d) us\b/g, " µs")));

export const noticeList = (notices) =>
  el(
    "ul.list.tight",
    notices.map(({ level, message }) =>
      el("li", el(`span.badge.${level}`, level), " ", prose(message)),
    ),
  );

/** A long name gives way in its middle. What stays in sight is its ending, or else the place where
 * it parts from the most alike of `others`. */
export function clipped(whole, others = []) {
  const [text, ...rest] = [whole, ...others].map((each) => each.replace(BOILERPLATE, ""));
  const shared = Math.max(0, ...rest.map((other) => (other === text ? 0 : alike(other, text))));
  const ending = text.length > 2 * KEPT ? text.length - KEPT : text.length;
  const cut =
    shared > KEPT && text.length > 3 * KEPT
      ? Math.min(shared - KEPT_BEFORE_PARTING, ending)
      : ending;
  return el(
    "span.shortened",
    { title: whole },
    el("span.clipped", text.slice(0, cut)),
    text.slice(cut, cut + KEPT),
    cut < ending && el("span.clipped.rest", text.slice(cut + KEPT)),
  );
}

function alike(one, other) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

/** The heading is a title, or a title and what stands beside it. */
export function card(heading, ...children) {
  const [title, ...beside] = [heading].flat();
  return el("section.card", { "aria-label": title }, row(el("h2", title), beside), children);
}

/** A card whose content is on its way. If it fails, the rest of the page still shows. */
export const loadedCard = async (heading, content) => card(heading, await content.catch(problem));

export const empty = (title, ...advice) =>
  el(
    "section.card.empty",
    el("h1", title),
    advice.map((each) => el("p", each)),
  );

export const tile = (title, figure, note) =>
  el("div.tile", el("span", title), el("strong", figure), note && el("span", note));

export function tiles(record, names) {
  const known = names.filter((name) => record[name] != null);
  return el(
    "div.tiles",
    known.map((name) => tile(label(name), value(name, record[name]))),
  );
}

export function facts(record, titles = {}) {
  const known = Object.entries(record).filter(([, each]) => each != null);
  return el(
    "dl",
    known.map(([name, each]) => [
      el("dt", titles[name] ?? label(name)),
      el("dd", value(name, each)),
    ]),
  );
}

export const legend = (names, tint = colour, title) =>
  el(
    "div.legend",
    title && el("strong", title),
    [...new Set(names)].map((name) => el("span", swatch(tint(name)), name)),
  );

/** Parts are [name, amount, the amount in words], drawn as shares of `whole`. */
export function bar(parts, whole, tint = colour) {
  const piece = ([name, amount, words]) =>
    el("i", {
      style: `width: ${(100 * amount) / whole}%; --colour: ${tint(name)}`,
      title: `${name}: ${words ?? percent(amount / whole)}`,
    });
  return el("div.bar", parts.filter(([, amount]) => amount > 0).map(piece));
}
