// The banner at the top, which says what is wrong now.

import { element, setChildren } from "./dom.js";

/** @typedef {{ cause: string, effect: string }} Alert */

/** @type {Record<"node" | "redis" | "cluster" | "queues", Alert | undefined>} */
const alerts = { node: undefined, redis: undefined, cluster: undefined, queues: undefined };

/**
 * @param {keyof typeof alerts} subject
 * @param {Alert | undefined} alert Nothing if all is well.
 */
export function setAlert(subject, alert) {
  alerts[subject] = alert;
  // While the node does not answer, the other alerts are out of date.
  const current = alerts.node ? [alerts.node] : Object.values(alerts).flatMap((it) => it ?? []);
  const lines = current.map(({ cause, effect }) => element("p", "", element("b", "", cause), ` ${effect}`));
  setChildren("alerts", ...lines);
}
