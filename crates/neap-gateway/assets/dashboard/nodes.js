// The table of the cluster's nodes.

import * as api from "./api.js";
import { byId, element, setText, table } from "./dom.js";
import { count, duration, problem } from "./format.js";

/**
 * @typedef {object} NodeInfo
 * @property {string} name
 * @property {string} version
 * @property {number} uptime
 * @property {number} num_clients
 * @property {number} num_users
 * @property {number} num_channels
 * @property {number} num_subs
 * @property {object} [process] Only the node that answers has it.
 */

const COLUMNS = ["Node", "Clients", "Users", "Channels", "Subscriptions", "Uptime", "Version"];

/** @param {NodeInfo} node */
function row(node) {
  const mark = element("span", "muted", node.process ? " this node" : "");
  return [
    element("span", "", element("b", "", node.name), mark),
    ...[node.num_clients, node.num_users, node.num_channels, node.num_subs].map(count),
    duration(node.uptime),
    node.version,
  ];
}

export async function refreshNodes() {
  // `info` has every node count its channels, which is wasted while nobody looks.
  if (document.hidden) return;
  try {
    /** @type {{ nodes: NodeInfo[] }} */
    const { nodes } = await api.call("info", {});
    byId("nodes", HTMLElement).replaceChildren(table(COLUMNS, nodes.map(row)));
    setText("nodes-problem", "");
  } catch (error) {
    setText("nodes-problem", `Not up to date. ${problem(error)}.`);
  }
}
