// The controls for the chip, the model and the layout that limits are worked out for.

import { hasSetup, parameters } from "../address.js";
import { getReady } from "../api.js";
import { choice, entry } from "../controls.js";

const SIZES = ["tp", "dp", "ep", "pp"];

/** `found` is what the report made of them, or nothing if it refused them. */
export function targetPickers(capture, found) {
  if (!(capture.kernels || capture.steps || capture.requests)) return [];
  const { limit_chips = [], model, layout = {}, codes = [] } = found ?? {};
  const known = limit_chips.join(", ") || "not known";
  const own = parameters().has("chip") || !found ? "default" : `default: ${known}`;
  const chip = choice("Chip", "chip", [["", own], ...capture.chips]);
  const isOpen = codes.includes("chip_unknown") || codes.includes("chip_guessed");
  chip.control.classList.toggle("wanted", isOpen);
  const size = (name) =>
    (model || !found || layout.tp > 1 || parameters().has(name)) &&
    entry(name.toUpperCase(), name, {
      type: "number",
      min: 1,
      class: "tiny",
      placeholder: layout[name] ?? "",
    });
  const named = entry("Model", "model", {
    placeholder: model ?? "a hub id, such as Qwen/Qwen3-8B",
    class: codes.includes("model_unknown") ? "long wanted" : "long",
  });
  const pickers = [chip, named, ...SIZES.map(size)].filter(Boolean);
  for (const picker of pickers) {
    // Typing a model's id takes long enough for the hub's client and the baseline too.
    const more = picker === named ? ["model-ready", "baseline-ready", "calls-ready"] : [];
    // After a choice the pointer is still there, and the pages of that choice come first.
    for (const nearing of hasSetup() ? ["focus"] : ["pointerenter", "focus"]) {
      picker.control.addEventListener(nearing, () => getReady(["ready", ...more]), { once: true });
    }
  }
  return pickers;
}
