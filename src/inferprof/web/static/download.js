// A drawing's numbers as a CSV file, made in the browser.

import { el, slug } from "./dom.js";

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
