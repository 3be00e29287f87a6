// A small line chart of the last two minutes.

import { element } from "./dom.js";

const WINDOW_MS = 120_000;

/** A line is broken where its points lie further apart than this. */
const GAP_MS = 5000;

/** The drawing's own units. It is stretched to fit, so its labels are HTML. */
const SIZE = 100;

/**
 * @typedef {{ time: number, value: number }} Point
 * @typedef {object} Axis
 * @property {(value: number) => string} format
 * @property {number} least Its top is never lower, so that noise stays flat.
 */

export class Chart {
  #axis;
  #lines;
  #values = element("div", "values");

  /**
   * @param {string} title
   * @param {Axis} axis
   * @param {string[]} names One for each line.
   */
  constructor(title, axis, names) {
    this.#axis = axis;
    this.#lines = names.map((name, index) => {
      const [series, latest] = [`series-${index}`, element("b", "", "–")];
      return {
        points: /** @type {Point[]} */ ([]),
        latest,
        legend: element("span", `legend ${series}`, latest, ` ${name}`),
        area: shape("path", { class: `area ${series}` }),
        stroke: shape("path", { class: series }),
      };
    });

    const rules = [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("");
    const svg = shape("svg", { viewBox: `0 -1 ${SIZE} ${SIZE + 2}`, preserveAspectRatio: "none" });
    svg.append(shape("path", { class: "rules", d: rules }));
    svg.append(...this.#lines.flatMap(({ area, stroke }) => [area, stroke]));
    const times = ["2 min ago", "1 min ago", "now"].map((time) => element("span", "", time));
    const plot = element("div", "plot", this.#values, svg, element("div", "times", ...times));
    plot.setAttribute("aria-hidden", "true");
    const legends = this.#lines.map(({ legend }) => legend);
    const caption = element("figcaption", "", element("h2", "", title), ...legends);
    this.element = element("figure", "card chart", caption, plot);
    this.add(0, []);
  }

  /**
   * Moves on to `time`.
   * @param {number} time In milliseconds.
   * @param {(number | undefined)[]} values One for each line, where it is known.
   */
  add(time, values) {
    const { format, least } = this.#axis;
    this.#lines.forEach((line, index) => {
      const value = values[index];
      line.points = line.points.filter((point) => time - point.time < WINDOW_MS + GAP_MS);
      if (value !== undefined) line.points.push({ time, value });
      line.latest.textContent = value === undefined ? "–" : format(value);
    });

    const all = this.#lines.flatMap(({ points }) => points.map(({ value }) => value));
    const top = roundUp(Math.max(least, ...all));
    const labels = [top, top / 2, 0].map((value) => element("span", "", format(value)));
    this.#values.replaceChildren(...labels);

    const x = (/** @type {Point} */ point) => SIZE * (1 - (time - point.time) / WINDOW_MS);
    const y = (/** @type {Point} */ point) => SIZE * (1 - point.value / top);
    for (const { points, area, stroke } of this.#lines) {
      const paths = unbroken(points).map((run) => {
        const line = `M${run.map((point) => `${x(point)},${y(point)}`).join("L")}`;
        return { line, closed: `${line}V${SIZE}H${x(run[0])}Z` };
      });
      stroke.setAttribute("d", paths.map(({ line }) => line).join(""));
      area.setAttribute("d", paths.map(({ closed }) => closed).join(""));
    }
  }
}

/**
 * Splits `points` at the gaps.
 * @param {Point[]} points
 */
function unbroken(points) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point.time - points[index - 1].time > GAP_MS) runs.push([]);
    runs[runs.length - 1].push(point);
  });
  return runs;
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
