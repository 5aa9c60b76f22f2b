// All of a page's state is in its URL.

const SETUP = ["chip", "model", "tp", "dp", "ep", "pp"];
let refusedSetup = null;
let acceptedSetup = {};

/** Stands for a field that the user emptied, where leaving it out would bring back its default. */
export const EMPTIED = Symbol();

export const parameters = () => new URLSearchParams(location.search);
export const currentPage = () => location.pathname.slice(1);
export const isOn = (name) => !/^(|0|false|no|off)$/i.test(parameters().get(name) ?? "");

/** A query string. A list repeats its name; null, false and "" leave it out. */
function query(values, base = new URLSearchParams()) {
  for (const [name, value] of Object.entries(values)) {
    base.delete(name);
    for (const each of [value].flat()) {
      if (each === EMPTIED) base.append(name, "");
      else if (each != null && each !== "" && each !== false) base.append(name, each);
    }
  }
  return base.size ? `?${base}` : "";
}

/** Some of this page's parameters, by name. */
export function picked(...names) {
  const all = parameters();
  return Object.fromEntries(names.map((name) => [name, all.getAll(name)]));
}

/** The chip and model that were picked go along to every page and every request. */
export const currentSetup = () => picked(...SETUP);
export const withSetup = (values) => query({ ...currentSetup(), ...values });

export const hasSetup = () => withSetup({}) !== "";

export const acceptSetup = (setup) => (acceptedSetup = setup);

/** The server refused it, so links to other pages keep what it last accepted. */
export const refuseSetup = (setup) => (refusedSetup = query(setup));

export function to(page, values = {}) {
  const isRefused = refusedSetup !== null && withSetup({}) === refusedSetup;
  return `/${page}${isRefused ? query({ ...acceptedSetup, ...values }) : withSetup(values)}`;
}

/**
 * A link that was drawn at the address `drawnAt`, with whatever has changed since then. Only the
 * setup goes along to another page.
 */
export function rebased(href, drawnAt) {
  const [link, before] = [href, drawnAt].map((each) => new URL(each, location));
  const stays = link.pathname === location.pathname && before.pathname === location.pathname;
  const now = parameters();
  for (const name of stays ? new Set([...now.keys(), ...before.searchParams.keys()]) : SETUP) {
    const [linked, old] = [link, before].map((each) => `${each.searchParams.getAll(name)}`);
    const isOwn = linked !== old && (stays || linked !== `${acceptedSetup[name] ?? ""}`);
    if (name === "event" || isOwn || `${now.getAll(name)}` === old) continue;
    link.searchParams.delete(name);
    for (const each of now.getAll(name)) link.searchParams.append(name, each);
  }
  return link.pathname + link.search;
}

/** This page with changes. Its table starts again unless they name a page. */
export const here = (changes) =>
  location.pathname + query({ page: null, ...changes }, parameters());

export const hereWithEvent = (event) => location.pathname + query({ event }, parameters());

export function go(url) {
  if (url === location.pathname + location.search) return;
  history.pushState(null, "", url);
  dispatchEvent(new Event("navigated"));
}

/** Changes the address with no step for Back. Links that are on the page take the change along. */
export const remember = (changes) => history.replaceState(null, "", here(changes));

/** Records what the page already shows, with no step for Back. */
export function amend(changes) {
  remember(changes);
  dispatchEvent(new Event("amended"));
}

/** Draws the page again, with these changes and no step for Back. */
export function refresh(changes = {}) {
  history.replaceState(null, "", location.pathname + query(changes, parameters()));
  dispatchEvent(new Event("outdated"));
}
