// The channels with the most publications, deliveries and bytes in the cluster.

import * as api from "./api.js";
import { byId, setChildren, setText, table } from "./dom.js";
import { bytes, compact, problem } from "./format.js";
import { describeSilence, silentNodes } from "./silent_nodes.js";
import { channelLink } from "./tools.js";

/** @typedef {Record<"publications" | "deliveries" | "bytes", { channel: string, per_second: number }[]>} Lists */

const LIMIT = 5;

const MEASURES = /** @type {const} */ ([
  { name: "publications", title: "Publications/s", format: compact },
  { name: "deliveries", title: "Deliveries/s", format: compact },
  { name: "bytes", title: "Bytes/s", format: bytes },
]);

const area = byId("busiest", HTMLElement);

/** @param {Lists} lists */
function showLists(lists) {
  const tables = MEASURES.filter(({ name }) => lists[name].length > 0).map(({ name, title, format }) => {
    const rows = lists[name].map(({ channel, per_second }) => [channelLink(channel), format(per_second)]);
    return table(["Channel", title], rows);
  });
  // The keyboard's focus stays at the same place in the new tables.
  const focused = [...area.querySelectorAll("button")].findIndex((link) => link === document.activeElement);
  setChildren("busiest", ...tables);
  area.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
}

export async function refreshBusiest() {
  if (document.hidden) return;
  try {
    /** @type {Lists & api.Gathered} */
    const answer = await api.call("busiest_channels", { limit: LIMIT });
    showLists(answer);
    const silent = silentNodes(answer);
    const summary = area.hasChildNodes() ? "In the cluster, over the last 30 to 60 s." : "No recent publications.";
    setText("busiest-summary", silent.length > 0 ? `${summary} ${describeSilence(silent)}` : summary);
  } catch (error) {
    setText("busiest-summary", `Not up to date. ${problem(error)}.`);
  }
}
