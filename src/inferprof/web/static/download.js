// A drawing's numbers as a CSV file, made in the browser, and when any file may be saved.

import { hereWithEvent } from "./address.js";
import { el, slug } from "./dom.js";

const main = document.querySelector("main");
const isUnfinished = () => main.matches("[aria-busy=true], :has(.awaited)");
const problems = () => [...main.querySelectorAll("[role=alert]")].map((each) => each.textContent);

/** A spreadsheet would run a text that begins like a formula. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
}

/** `rows` gives objects that all have the same keys. */
export function downloadLink(title, rows) {
  const onclick = (event) => {
    const found = rows();
    const lines = [Object.keys(found[0] ?? {}), ...found.map(Object.values)];
    const text = lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("");
    URL.revokeObjectURL(event.target.href);
    event.target.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  };
  const download = `${slug(title.toLowerCase())}.csv`;
  const attributes = {
    href: "#",
    id: download,
    download,
    onclick,
    "aria-label": `Download ${title}`,
  };
  return el("a.download", attributes, "CSV");
}

/** A file that the server writes. Its `id` finds the same link on the next page that is drawn. */
export const exportLink = (id, href, words = "Export CSV") =>
  el("a.button", { id: `export-${id}`, href, download: "" }, words);

/** A link holds the figures that it was drawn with, so a click waits for the page that is due. */
export function holdDownload(event) {
  const link = event.target.closest("a[download]");
  if (!link || !event.isTrusted) return;
  // A number field reports a text such as "3e" as empty, so the server cannot refuse it.
  const garbled = [...main.querySelectorAll("input")].find((each) => each.validity.badInput);
  if (garbled) return void (event.preventDefault(), garbled.reportValidity());
  document.getElementById("filter")?.form.requestSubmit(); // Leaving this field does not apply it.
  if (!isUnfinished() || link.matches(".setup-only")) return;
  event.preventDefault();
  if (event.type === "click" || event.button === 1) saveOnceDrawn(link.id);
}

async function saveOnceDrawn(id) {
  const [address, known] = [hereWithEvent(null), problems()];
  while (isUnfinished()) {
    await new Promise((done) => addEventListener("shown", done, { once: true }));
    if (hereWithEvent(null) !== address) return; // These are not the figures that were asked for.
  }
  // A page that refuses a value may still draw what it can without it.
  if (problems().every((each) => known.includes(each))) document.getElementById(id)?.click();
}
