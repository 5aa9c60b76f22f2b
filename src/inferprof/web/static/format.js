// Values as a person reads them. A field's name says what its number is.

const UNKNOWN = "–";

const LABELS = {
  ttft_ms: "TTFT",
  tpot_ms: "TPOT",
  e2e_ms: "End to end",
  client_ttft_ms: "Client's TTFT",
  client_e2e_ms: "Client's end to end",
  outside_ms: "Outside the server",
  avg_us: "Mean",
  headroom_us: "To win",
  limited_us: "Time with a limit",
  meets_slo: "Meets SLO",
  kv_tokens: "KV tokens",
  kv_share: "KV cache used",
  moved_bytes: "Moved",
  flops: "Work",
  p50_ms: "p50",
  p99_ms: "p99",
  id: "ID",
  predicted_ttft_ms: "TTFT",
  predicted_tpot_ms: "TPOT",
  tokens_per_s_per_device: "Tokens/s a device",
  mfu: "MFU",
  mbu: "MBU",
  measured_us: "Step time",
  kv_used_share: "KV cache used",
  ttft_p99_ms: "TTFT, p99",
  tpot_p99_ms: "TPOT, p99",
  limit_tpot_ms: "Limit",
  output_tokens_per_s: "Output tokens/s",
  input_tokens_per_s: "Input tokens/s",
};
const NANOSECONDS = { ns: 1, us: 1e3, ms: 1e6, s: 1e9 };
const TIME_SUFFIX = /(?<!_per)_(ns|us|ms|s)$/;
const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const PREFIXES = [
  [1e15, "P"],
  [1e12, "T"],
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [1, ""],
];
const IDENTIFIERS = new Set(["rank", "step", "device", "stream", "id"]);

// Making a format takes far longer than using it.
const formatByDigits = [];

// `toFixed` rounds as the commands do, while the format alone can be one digit above.
function fixed(figure, digits) {
  formatByDigits[digits] ??= new Intl.NumberFormat("en-US", {
    signDisplay: "negative",
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
  return formatByDigits[digits].format(Number(figure.toFixed(digits)));
}

export function number(figure) {
  if (figure == null) return UNKNOWN;
  const size = Math.abs(figure);
  return fixed(figure, Number.isInteger(figure) || size >= 1000 ? 0 : size >= 1 ? 2 : 3);
}

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const aMeanStep = (phase) => (phase === "other" ? "a mean step" : `a mean ${phase} step`);

/** `split` names a gap for the stages on either side of it, which may have hyphens of their own. */
export function gapInWords(name, stages) {
  if (!name.startsWith("Between-")) return name;
  const follows = (stage) => name.startsWith(`Between-${stage}-`);
  const [before] = stages.filter(follows).sort((a, b) => b.length - a.length);
  return before ? `gap after ${before}` : follows("Start") ? "gap at the start" : name;
}

export const percent = (share) => (share == null ? UNKNOWN : `${fixed(100 * share, 1)}%`);

const unitFor = (figure, units) => units.find(([size]) => Math.abs(figure) >= size) ?? units.at(-1);

export const timeUnit = (nanoseconds) => unitFor(nanoseconds, TIME_UNITS);

/** With `resolution`, enough digits to tell apart times that lie that far apart. */
export function time(nanoseconds, resolution) {
  const [size, unit] = timeUnit(nanoseconds || resolution || 1e3);
  const usual = size > 1 && nanoseconds ? 2 : 0;
  const digits = resolution ? Math.max(0, Math.ceil(Math.log10(size / resolution))) : usual;
  return `${fixed(nanoseconds / size, digits)} ${unit}`;
}

export const microseconds = (figure) => (figure == null ? UNKNOWN : time(figure * 1e3));
export const milliseconds = (figure) => (figure == null ? UNKNOWN : time(figure * 1e6));

export function amount(figure, unit) {
  const [size, prefix] = unitFor(figure, PREFIXES);
  return `${number(figure / size)} ${prefix}${unit}`;
}

export function label(name) {
  const words = name.replace(TIME_SUFFIX, "").replace(/_pct$/, "").replaceAll("_", " ");
  return LABELS[name] ?? words[0].toUpperCase() + words.slice(1);
}

export function value(name, cell) {
  if (cell == null) return UNKNOWN;
  if (typeof cell === "boolean") return cell ? "yes" : "no";
  if (typeof cell !== "number" || IDENTIFIERS.has(name)) return String(cell);
  const unit = name.match(TIME_SUFFIX)?.[1];
  if (unit) return time(cell * NANOSECONDS[unit], name === "start_us" && cell > 1e3 ? 1e3 : null);
  if (/(share|efficiency|mfu|mbu)$/.test(name)) return percent(cell);
  if (name.endsWith("_pct")) return percent(cell / 100);
  if (name.endsWith("bytes")) return amount(cell, "B");
  return name === "flops" ? amount(cell, "FLOP") : number(cell);
}

export function signed(name, cell) {
  // A rise from next to nothing is no use as a percentage.
  if (name === "diff_share" && cell >= 10) return `${fixed(cell + 1, 0)}-fold`;
  return (cell > 0 ? "+" : "") + value(name, cell);
}
