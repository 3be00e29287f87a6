// The charts, and which of the node's metrics they show.

import * as api from "./api.js";
import { Chart } from "./chart.js";
import { byId, setText } from "./dom.js";
import { bytes, compact, problem } from "./format.js";

/**
 * @typedef {{ time: number, values: Map<string, number[]> }} Scrape A value for each set of labels.
 * @typedef {(now: Scrape, before?: Scrape) => number | undefined} Reading
 */

const AMOUNT = { format: (/** @type {number} */ it) => compact(Number(it.toFixed(1))), least: 4 };
const BYTES = { format: bytes, least: 1000 };
const SECONDS = {
  format: (/** @type {number} */ it) =>
    it < 1 ? `${compact(Number((it * 1000).toFixed(1)))} ms` : `${compact(it)} s`,
  least: 0.01,
};

/** @type {(name: string) => (scrape: Scrape) => number} */
const total = (name) => (scrape) => scrape.values.get(name)?.reduce((a, b) => a + b) ?? 0;

/** @type {(name: string) => Reading} */
const highest = (name) => (scrape) => Math.max(0, ...(scrape.values.get(name) ?? []));

/** @type {(name: string) => Reading} */
const rate = (name) => (now, before) => {
  if (!before) return undefined;
  const growth = total(name)(now) - total(name)(before);
  // A counter falls when another process has taken the address.
  return growth < 0 ? undefined : (growth * 1000) / (now.time - before.time);
};

const CHARTS = [
  chart("Connections", AMOUNT, { open: total("neap_connections") }),
  chart("Messages/s", AMOUNT, {
    delivered: rate("neap_deliveries_total"),
    published: rate("neap_publications_total"),
  }),
  chart("Traffic/s", BYTES, {
    sent: rate("neap_sent_bytes_total"),
    received: rate("neap_received_bytes_total"),
  }),
  chart("Turnover/s", AMOUNT, {
    opened: rate("neap_connections_opened_total"),
    closed: rate("neap_connections_closed_total"),
  }),
  chart("Queued", BYTES, { "for clients": total("neap_queued_bytes") }),
  chart("Loop lag", SECONDS, { "slowest loop": highest("neap_loop_lag_seconds") }),
];

/** @type {Scrape | undefined} */
let previous;

/**
 * @param {string} title
 * @param {import("./chart.js").Axis} axis
 * @param {Record<string, Reading>} lines By name.
 */
function chart(title, axis, lines) {
  const view = new Chart(title, axis, Object.keys(lines));
  byId("charts", HTMLElement).append(view.element);
  return { view, readings: Object.values(lines) };
}

/**
 * @param {string} text In Prometheus's format.
 * @returns {Scrape}
 */
function parse(text) {
  const values = new Map();
  for (const [, name, value] of text.matchAll(/^(\w+)(?:\{.*\})? (\S+)$/gm)) {
    values.set(name, [...(values.get(name) ?? []), Number(value)]);
  }
  return { time: performance.now(), values };
}

export async function refreshCharts() {
  /** @type {Scrape | undefined} */
  let scrape;
  try {
    scrape = parse(await api.metrics());
    setText("charts-problem", "");
  } catch (error) {
    setText("charts-problem", `No new metrics. ${problem(error)}.`);
  }
  for (const { view, readings } of CHARTS) {
    const values = readings.map((read) => scrape && read(scrape, previous));
    view.add(performance.now(), values);
  }
  previous = scrape;
}
