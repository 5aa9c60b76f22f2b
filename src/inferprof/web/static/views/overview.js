// The report, which the server renders, and the pickers for what its limits assume.

import { acceptSetup, currentSetup, hasSetup, refuseSetup, to } from "../address.js";
import { apiUrl, get } from "../api.js";
import { atEnd, el, problem, row } from "../dom.js";
import { downloadLink } from "../download.js";
import { targetPickers } from "../parts/target-pickers.js";

export default async function overview(_, capture) {
  const setup = currentSetup();
  const found = await get("overview").catch((error) => error);
  const refused = found instanceof Error;
  // The setup goes along with any click, and the report needs no more, so it waits for no redraw.
  const href = apiUrl("report.html");
  const save = el("a.button.setup-only", { href, download: "" }, "Save as HTML");
  const pickers = targetPickers(capture, refused ? null : found);
  const head = row(el("h1", "Overview"), atEnd(pickers, !refused && save));
  if (refused) {
    refuseSetup(setup);
    return [head, el("section.card", problem(found))];
  }
  acceptSetup(setup);
  if (capture.kernels && hasSetup()) {
    // Nothing is kept for another target yet, and the report links to the Model page first.
    import("./model.js").then(({ fetchAhead }) => fetchAhead(capture)).catch(() => {});
  }
  const report = el("div.stack");
  report.innerHTML = found.html; // Our own template, which escapes the capture's text.
  for (const link of report.querySelectorAll("a")) link.href = withSetup(link);
  const ledger = report.querySelector("[aria-label='Where the time went'] > .row");
  ledger?.append(atEnd(downloadLink("Where the time went", () => found.ledger)));
  const waits = found.request_ledger;
  const toRequests = waits.length > 0 && report.querySelector(".row > a.end[href^='/requests']");
  if (toRequests) toRequests.after(downloadLink("Where requests wait", () => waits));
  return [head, report];
}

function withSetup({ pathname, search }) {
  const own = new URLSearchParams(search);
  return to(
    pathname.slice(1),
    Object.fromEntries([...own.keys()].map((name) => [name, own.getAll(name)])),
  );
}
