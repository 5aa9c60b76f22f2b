// The search for deployments may take seconds, so the page is drawn without it, and again after it.

import { currentPage, refresh } from "../address.js";
import { apiUrl, ask, oneAtATime } from "../api.js";

export const SEARCHING = {};
const answers = new Map();
let wanted;

// A search slows the server's other answers, so those that the user has passed over are not run.
const search = oneAtATime(async () => {
  const url = wanted;
  if (answers.has(url)) return;
  answers.set(url, await ask(url).catch((error) => error));
  if (url === wanted && currentPage() === "predict") refresh();
});

/** What was found, or an error, or SEARCHING. After an error, the next call searches again. */
export function searched(values) {
  wanted = apiUrl("size", values);
  const answer = answers.get(wanted);
  if (answer instanceof Error) answers.delete(wanted);
  if (!answer) search();
  return answer ?? SEARCHING;
}
