// Where the tracks and marks of a window lie, in pixels.

import { eventKey } from "../details.js";

export const LABEL_WIDTH = innerWidth < 560 ? 96 : 210;
export const RULER_HEIGHT = 28;
const LANE_HEIGHT = 22;
const THIN_LANE_HEIGHT = 6;
const MOST_FULL_LANES = 12;
const TRACK_GAP = 5;

/** Tracks one under the other, with a heading for each rank if there are several. */
export function laidOut({ fields, tracks }) {
  const headed = new Set(tracks.map((track) => track.rank).filter((rank) => rank != null)).size > 1;
  let top = RULER_HEIGHT;
  const placed = tracks.map((track, at) => {
    const opensRank = headed && track.rank != null && track.rank !== tracks[at - 1]?.rank;
    const thin = track.source === "request" && track.lanes > MOST_FULL_LANES;
    const laneHeight = thin ? THIN_LANE_HEIGHT : LANE_HEIGHT;
    const headingTop = opensRank ? top : null;
    const laneTop = top + (opensRank ? LANE_HEIGHT + TRACK_GAP : 0) + TRACK_GAP;
    const marks = track.marks.map((cells) => {
      const mark = Object.fromEntries(fields.map((name, position) => [name, cells[position]]));
      const isEvent = !mark.count && !mark.zooms;
      const key = isEvent && eventKey({ ...mark, source: track.source, rank: track.rank });
      return { ...mark, key, top: laneTop + mark.lane * laneHeight, height: laneHeight - 1 };
    });
    top = laneTop + track.lanes * laneHeight + TRACK_GAP;
    return { ...track, marks, headingTop, top: laneTop, bottom: top };
  });
  return { tracks: placed, height: top };
}

/** Converts between times and pixels. */
export class Axis {
  constructor(fromNs, toNs, width) {
    Object.assign(this, { fromNs, toNs, width });
    this.nsPerPixel = (toNs - fromNs) / (width - LABEL_WIDTH);
  }

  x = (timeNs) => LABEL_WIDTH + (timeNs - this.fromNs) / this.nsPerPixel;

  timeNs = (x) => this.fromNs + (x - LABEL_WIDTH) * this.nsPerPixel;

  /** A mark's left and right edges within the plot. Even an instant is a pixel wide. */
  edges(mark) {
    const left = this.x(mark.start_ns);
    const right = Math.max(this.x(mark.start_ns + mark.duration_ns), left + 1);
    return [Math.max(left, LABEL_WIDTH), Math.min(right, this.width)];
  }
}

/** The mark under a point, or within a few pixels of it. */
export function markAt(tracks, axis, x, y) {
  const distance = (mark) => {
    const [left, right] = axis.edges(mark);
    return Math.max(left - x, x - right, 0);
  };
  const near = tracks
    .flatMap((track) => (track.top <= y && y < track.bottom ? track.marks : []))
    .filter((mark) => mark.top <= y && y <= mark.top + mark.height && distance(mark) < 4);
  return x < LABEL_WIDTH ? undefined : near.sort((a, b) => distance(a) - distance(b))[0];
}

/** The time between the marks on either side of a point, if no mark of that track is there. */
export function gapAt(tracks, axis, x, y) {
  const under = tracks.find((track) => track.top <= y && y < track.bottom);
  const { marks = [], rank, source } = under ?? {};
  const timeNs = axis.timeNs(x);
  const earlier = marks.filter((mark) => mark.start_ns <= timeNs);
  const start_ns = Math.max(...earlier.map((mark) => mark.start_ns + mark.duration_ns));
  const next = marks.find((mark) => mark.start_ns > timeNs);
  const isGap = x >= LABEL_WIDTH && next && earlier.length > 0 && start_ns < timeNs;
  if (!isGap) return false;
  const steps = tracks.find((track) => track.source === "step" && track.rank === rank)?.marks;
  const step = steps?.findLast((mark) => mark.start_ns <= timeNs);
  const isDoubted = source !== "span" && step?.recorded_ns != null;
  return { start_ns, duration_ns: next.start_ns - start_ns, next: next.name, isDoubted };
}
