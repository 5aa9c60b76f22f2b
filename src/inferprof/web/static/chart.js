// Plotly charts in the viewer's theme.

import { go } from "./address.js";
import { resolved } from "./colours.js";
import { el, problem, slug } from "./dom.js";
import { downloadLink } from "./download.js";
import { timeUnit } from "./format.js";

// By how many powers of ten an axis spans, at most.
const TICK_DIGITS = [
  [0.15, Array.from({ length: 90 }, (_, at) => (10 + at) / 10)],
  [1, [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]],
  [2.5, [1, 2, 5]],
  [4, [1, 3]],
  [Infinity, [1]],
];
let loading;

export function loadPlotly() {
  loading ??= new Promise((onload, reject) => {
    const onerror = () => reject(new Error("The charts did not load. Reload the page."));
    document.head.append(el("script", { src: "/static/plotly.min.js", onload, onerror }));
  });
  return loading;
}

/** Plotly reads tags in its labels, so text is escaped. Each argument is a line. */
export function chartText(...lines) {
  const escaped = (line) => line.slice(0, 90).replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return lines.filter(Boolean).map(escaped).join("<br>");
}

/** The unit that suits some times: `scale` converts to it, and `axis` names it. */
export function timeScale(times, nanosecondsEach) {
  const longest = times.reduce((most, each) => Math.max(most, each), 0);
  const [size, unit] = timeUnit(longest * nanosecondsEach);
  return { scale: (each) => (each * nanosecondsEach) / size, axis: { ticksuffix: ` ${unit}` } };
}

/** A logarithmic axis with as many round figures as its values leave room for. */
export function logAxis(values, written = String) {
  const [least, most] = [Math.min(...values), Math.max(...values)].map(Math.log10);
  const [, digits] = TICK_DIGITS.find(([decades]) => most - least < decades);
  const powers = Array.from({ length: 30 }, (_, at) => at - 9);
  const tickvals = powers.flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)));
  return { type: "log", tickvals, ticktext: tickvals.map(written) };
}

/**
 * A point whose `customdata` is a URL leads there. When its page is drawn again, a chart keeps its
 * zoom and its hidden series if its figures are the same, or if it has a `uirevision`.
 */
export async function chart(description, traces, layout) {
  const failure = await loadPlotly().then(() => null, problem);
  const style = `height: ${layout.height}px`;
  const id = slug(`chart-${description}`);
  const node = el("plot-chart", { id, role: "img", "aria-label": description, style });
  // Plotly writes into what it is given, so the figure is put into words first.
  Object.assign(node, { figure: { traces, layout, words: JSON.stringify([traces, layout]) } });
  return el(
    "div.chart",
    failure ?? node,
    downloadLink(description, () => pointsOf(traces, layout)),
  );
}

/** An axis's `column` is its title, and its `unit` that of its ticks, unless given. */
function pointsOf(traces, { xaxis = {}, yaxis = {} }) {
  const heading = (name, axis) =>
    [axis.column ?? axis.title ?? name, axis.unit ?? axis.ticksuffix]
      .filter(Boolean)
      .join(" in ")
      .replace(/ +/g, " ");
  const plain = (text = "") =>
    text.replaceAll("<br>", "; ").replaceAll("&lt;", "<").replaceAll("&amp;", "&");
  return traces.flatMap(({ name, x, y, names, values, hovertext }) =>
    (y ?? values).map((figure, at) => ({
      series: names?.[at] ?? plain(name),
      ...(!values && { [heading("x", xaxis)]: x?.[at] }),
      [heading("y", yaxis)]: figure,
      description: plain(Array.isArray(hovertext) ? hovertext[at] : hovertext),
    })),
  );
}

function themed(layout) {
  const [text, muted, line, card] = ["text", "muted", "line", "card"].map((name) =>
    resolved(`var(--${name})`),
  );
  const axis = (own) => ({
    gridcolor: line,
    linecolor: line,
    zeroline: false,
    ticklabelstandoff: 4,
    automargin: true,
    ...own,
    title: { text: own?.title, standoff: 10, font: { size: 12 } },
  });
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: muted },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: text, bordercolor: text, font: { color: card }, align: "left" },
    ...layout,
    ...Object.fromEntries(["xaxis", "yaxis"].map((name) => [name, axis(layout[name])])),
  };
}

class PlotChart extends HTMLElement {
  #resizes = new ResizeObserver(() => this.#draw());
  #drawn;

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    if (this.firstChild) Plotly.purge(this.firstChild);
  }

  show(figure) {
    if (figure.words !== this.figure.words) this.figure = figure;
    this.style.height = `${figure.layout.height}px`;
    this.#draw();
  }

  #draw() {
    const isNew = !this.firstChild;
    const plot = this.firstChild ?? this.appendChild(el("div"));
    const traces = this.figure.traces.map((trace) => ({ hoverinfo: "text", ...trace }));
    const layout = themed({ ...this.figure.layout, width: this.clientWidth });
    const drawn = [this.figure.words, layout.width, layout.font.color].join();
    if (!isNew && drawn === this.#drawn) return;
    this.#drawn = drawn;
    Plotly.react(plot, traces, layout, { displayModeBar: false, showTips: false });
    if (!isNew) return;
    plot.on("plotly_click", ({ points }) => {
      const [url] = [points[0].customdata].flat();
      if (url) go(url);
    });
  }
}

customElements.define("plot-chart", PlotChart);
