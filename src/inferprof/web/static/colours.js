// One thing has one colour on every page. The shades themselves are in report.css.

const HUES = ["blue", "green", "amber", "violet", "red", "cyan", "pink", "lime", "brown"];
const NAMES_BY_HUE = {
  blue: ["prefill", "matmul", "qkv_proj", "compute", "kernels", "forward"],
  green: ["decode", "attention", "merge_batch"],
  amber: ["queued", "communication", "exposed communication", "stream_k"],
  violet: ["mixed", "moe", "o_proj", "iter_batch"],
  red: ["host", "stalled", "sampling", "decode beside a prefill"],
  cyan: ["norm", "load", "asw"],
  pink: ["activation", "special", "write"],
  lime: ["elementwise", "shared_gate_up_proj", "rest of the step"],
  brown: ["copy", "copies", "outside steps", "unrecorded work"],
  yellow: ["rope"],
  orange: ["kv_cache"],
  indigo: ["embedding"],
  plum: ["quantization", "quantize"],
  pine: ["linear_attention"],
  grey: ["other", "all the rest", "idle", "received", "request", "launch", "gaps", "layer"],
};
// There are more classes of kernels, and more modules, than hues.
const PALE = {
  blue: ["gate_up_proj"],
  green: ["indexer"],
  amber: ["all_reduce"],
  violet: ["down_proj"],
  red: ["router", "softmax"],
  cyan: ["kv_a_proj_with_mqa"],
  lime: ["shared_down_proj"],
  brown: ["draft"],
  orange: ["lora"],
  indigo: ["indexing", "lm_head"],
  plum: ["cast", "experts_down_proj"],
  pine: ["vision"],
};
const DEEP = {
  blue: ["q_a_proj"],
  amber: ["dispatch"],
  cyan: ["q_b_proj"],
  lime: ["experts_other"],
  yellow: ["convolution"],
  orange: ["combine"],
  green: ["kv_b_proj"],
  plum: ["layout", "experts_gate_up_proj"],
  pine: ["reduction"],
};
const byName = (namesByHue, made) =>
  Object.entries(namesByHue).flatMap(([hue, names]) => names.map((name) => [name, made(hue)]));
const HUE_BY_NAME = new Map([NAMES_BY_HUE, PALE, DEEP].flatMap((each) => byName(each, String)));
const COLOUR_BY_NAME = new Map([
  ...byName(NAMES_BY_HUE, (hue) => `var(--${hue})`),
  ...byName(PALE, (hue) => `color-mix(in srgb, var(--${hue}) 50%, white)`),
  ...byName(DEEP, (hue) => `color-mix(in srgb, var(--${hue}) 75%, black)`),
]);

export const nthColour = (position) => `var(--${HUES[position % HUES.length]})`;

export function colour(name) {
  if (COLOUR_BY_NAME.has(name)) return COLOUR_BY_NAME.get(name);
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
