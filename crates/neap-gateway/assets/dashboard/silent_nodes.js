// The nodes that do not answer. The API stops naming one after 10 s, so the page remembers it.

import { setAlert } from "./alerts.js";
import { element } from "./dom.js";
import { quoted } from "./format.js";

/** A node that was replaced under another name never comes back. */
const REMEMBER_MS = 5 * 60_000;

/**
 * When the API last named each of them.
 * @type {Map<string, number>}
 */
const silent = new Map();

/** @param {string[]} names */
export function recordAnswering(names) {
  for (const name of names) silent.delete(name);
}

/**
 * The names of the nodes whose part `answer` lacks.
 * @param {import("./api.js").Gathered} answer
 */
export function silentNodes({ missing_nodes = [] }) {
  for (const { name } of missing_nodes) silent.set(name, Date.now());
  for (const [name, time] of silent) if (Date.now() - time > REMEMBER_MS) silent.delete(name);
  const names = [...silent.keys()].sort();
  const alert = { cause: describeSilence(names), effect: "Look-ups show only the other nodes' clients." };
  setAlert("cluster", names.length > 0 ? alert : undefined);
  return names;
}

/**
 * A warning if `answer` lacks a node's part, or else an empty list.
 * @param {import("./api.js").Gathered} answer
 */
export function silenceWarning(answer) {
  const names = silentNodes(answer);
  return names.length > 0 ? [element("p", "problem", `${describeSilence(names)} There may be more.`)] : [];
}

/** @param {string[]} names */
export function describeSilence(names) {
  const list = names.map(quoted).join(", ");
  return names.length === 1 ? `The node ${list} does not answer.` : `The nodes ${list} do not answer.`;
}
