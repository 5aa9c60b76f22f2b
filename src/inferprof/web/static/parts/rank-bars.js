// Each rank's time, in parts that add up to it.

import { atEnd, bar, hint, legend, row } from "../dom.js";
import { downloadLink } from "../download.js";
import { microseconds } from "../format.js";
import { table } from "../table.js";

const RANK_TIMES = [
  "compute_us",
  "communication_us",
  "exposed_communication_us",
  "exposed_copy_us",
  "idle_us",
];

/** Rows of `ranks`, or one step's rows on each rank. */
export function rankBars(rows, link) {
  const lengthUs = (each) => each.span_us ?? each.duration_us;
  const longestUs = Math.max(...rows.map(lengthUs));
  const parts = (each) =>
    [
      ["compute", each.compute_us],
      ["exposed communication", each.exposed_communication_us],
      ["copies", each.exposed_copy_us],
      ["idle", each.idle_us],
    ]
      .filter(([, us]) => us > 1e-3)
      .map(([name, us]) => [name, us, microseconds(us)]);
  const times = RANK_TIMES.filter((name) => rows.some((each) => each[name] > 0));
  return [
    row(
      legend(rows.flatMap(parts).map(([name]) => name)),
      atEnd(downloadLink("Each rank's time", () => rows)),
    ),
    table(["rank", "device", "parts", "span_us", "duration_us", ...times, "kernels"], rows, {
      link,
      cells: { parts: (each) => bar(parts(each), longestUs) },
      titles: {
        parts: "",
        exposed_communication_us: "Of that, exposed",
        exposed_copy_us: "Copies, exposed",
      },
    }),
    rows.some((each) => each.idle_us == null) &&
      hint("The recording has gaps, so it is not known what fills the rest of the span."),
  ];
}
