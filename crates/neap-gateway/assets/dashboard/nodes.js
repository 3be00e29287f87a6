// The table of the cluster's nodes.

import * as api from "./api.js";
import { element, setChildren, setText, table } from "./dom.js";
import { count, duration, problem } from "./format.js";
import { recordAnswering, silentNodes } from "./silent_nodes.js";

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

/** @param {string} name */
function silentRow(name) {
  const mark = element("span", "problem", " does not answer");
  return [element("span", "", element("b", "", name), mark), ...COLUMNS.slice(1).map(() => "–")];
}

export async function refreshNodes() {
  // `info` has every node count its channels, which is wasted while nobody looks.
  if (document.hidden) return;
  try {
    /** @type {{ nodes: NodeInfo[] } & api.Gathered} */
    const info = await api.call("info", {});
    recordAnswering(info.nodes.map(({ name }) => name));
    setChildren("nodes", table(COLUMNS, [...info.nodes.map(row), ...silentNodes(info).map(silentRow)]));
    setText("nodes-problem", "");
  } catch (error) {
    setText("nodes-problem", `Not up to date. ${problem(error)}.`);
  }
}
