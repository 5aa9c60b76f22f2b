// Asks the server. A capture never changes, so recent answers are kept.

import { withSetup } from "./address.js";

const KEPT = 60;
const answers = new Map();

export const apiUrl = (route, values = {}) => `/api/${route}${withSetup(values)}`;

export function get(route, values) {
  const url = apiUrl(route, values);
  if (!answers.has(url)) {
    if (answers.size >= KEPT) answers.delete(answers.keys().next().value);
    answers.set(url, ask(url));
    answers.get(url).catch(() => answers.delete(url));
  }
  return answers.get(url);
}

/** Resolves once the user waits for no view. */
async function idle() {
  while (document.querySelector("main").ariaBusy === "true") {
    await new Promise((done) => addEventListener("shown", done, { once: true }));
  }
}

/**
 * Lets the server work ahead, on one route after another, each begun only while the user waits for
 * nothing. If that fails, the request that needs the work says why.
 */
export async function getReady(routes, values) {
  for (const route of routes) {
    await idle();
    await get(route, values).catch(() => {});
  }
}

/** For an answer that changes. */
export async function ask(url) {
  const response = await fetch(url).catch(() => {
    throw new Error("The viewer has stopped. Start it again.");
  });
  if (response.ok) return response.json();
  const fault = "The viewer failed. Its terminal has the details.";
  throw new Error(response.status < 500 ? (await response.json()).error : fault);
}

/** Lets a task run once at a time. Calls that come meanwhile add up to one more run. */
export function oneAtATime(task) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await task();
    }
    running = false;
  };
}
