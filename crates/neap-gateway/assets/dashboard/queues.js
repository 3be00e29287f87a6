// The state and lag of each topic that the node writes to or consumes.

import { setAlert } from "./alerts.js";
import { byId, element, setChildren, table } from "./dom.js";
import { counted, quoted } from "./format.js";

const COLUMNS = ["Topic", "Role", "State", "Lag"];

/** @param {import("./api.js").Queue} queue */
function row({ topic, group, fault, lag }) {
  return [
    element("b", "", topic),
    group === null ? "producer" : `consumer in ${quoted(group)}`,
    fault === null ? element("span", "success", "up") : element("span", "problem", `down: ${fault}`),
    // A consumer that is down does not measure its lag, so the last value may be far too low.
    lag === null || fault !== null ? "–" : counted(lag, "message"),
  ];
}

/** @param {import("./api.js").Status} status */
export function showQueues({ queues = [] }) {
  byId("queues-card", HTMLElement).hidden = queues.length === 0;
  setChildren("queues", table(COLUMNS, queues.map(row)));

  const down = new Set(queues.filter(({ fault }) => fault !== null).map(({ topic }) => quoted(topic)));
  const alert = { cause: `This node cannot use ${[...down].join(", ")}.`, effect: "The table of queues says why." };
  setAlert("queues", down.size > 0 ? alert : undefined);
}
