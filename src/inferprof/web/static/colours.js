// One thing has one colour on every page. The shades themselves are in report.css.

const HUES = ["blue", "green", "amber", "violet", "red", "cyan", "pink", "lime", "brown"];
const NAMES_BY_HUE = {
  blue: ["prefill", "matmul", "qkv_proj", "gate_up_proj", "compute", "kernels", "forward"],
  green: ["decode", "attention", "merge_batch"],
  amber: ["queued", "communication", "all_reduce", "exposed communication", "stream_k"],
  violet: [
    "mixed",
    "moe",
    "experts_gate_up_proj",
    "experts_down_proj",
    "o_proj",
    "down_proj",
    "iter_batch",
  ],
  red: ["host", "stalled", "sampling", "decode beside a prefill"],
  cyan: ["norm", "load", "asw"],
  pink: ["activation", "special", "write"],
  lime: ["elementwise", "rest of the step"],
  brown: ["copy", "copies", "outside steps", "unrecorded work"],
  yellow: ["rope", "convolution"],
  orange: ["kv_cache", "lora"],
  indigo: ["embedding", "indexing", "lm_head"],
  plum: ["quantization", "quantize", "cast", "layout"],
  pine: ["reduction", "softmax", "linear_attention"],
  grey: ["other", "all the rest", "idle", "received", "request", "launch", "gaps", "layer"],
};
const HUE_BY_NAME = new Map(
  Object.entries(NAMES_BY_HUE).flatMap(([hue, names]) => names.map((name) => [name, hue])),
);

export const nthColour = (position) => `var(--${HUES[position % HUES.length]})`;

export function colour(name) {
  if (HUE_BY_NAME.has(name)) return `var(--${HUE_BY_NAME.get(name)})`;
  return nthColour(
    [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0),
  );
}

/** Colours for a set of names: each one's own where that is free, and otherwise a spare one. */
export function distinctColours(names) {
  const hues = new Map();
  const taken = (hue) => hue !== "grey" && [...hues.values()].includes(hue);
  for (const name of names.filter((each) => HUE_BY_NAME.has(each))) {
    if (!taken(HUE_BY_NAME.get(name))) hues.set(name, HUE_BY_NAME.get(name));
  }
  for (const name of names) {
    if (!hues.has(name))
      hues.set(name, HUES.find((hue) => !taken(hue)) ?? HUES[hues.size % HUES.length]);
  }
  return (name) => `var(--${hues.get(name)})`;
}

/** What a CSS colour is in the present theme, for canvases and charts. */
export function resolved(tint) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = tint;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
