// Looking up a user's connections.

import * as api from "./api.js";
import { byId, element, facts, note, onSubmit, table } from "./dom.js";
import { bytes, counted, duration, problem } from "./format.js";
import { moderationButtons } from "./moderation.js";
import { silenceWarning } from "./silent_nodes.js";
import { channelLink, resultArea, spaceWarning, traceButton } from "./tools.js";

/**
 * @typedef {object} Connection
 * @property {string} node
 * @property {string} device
 * @property {string} transport
 * @property {string} protocol
 * @property {number} connected_at
 * @property {number} [queued_bytes] An older node leaves it out.
 * @property {{ channels: Record<string, { offset?: number, epoch?: string }> }} state
 */

/** The most that the API gives for one node. */
const MAX_CONNECTIONS = 100;

const showResult = resultArea(byId("user-result", HTMLElement));

/** @param {[string, Connection]} entry */
function describeConnection([client, connection]) {
  const { node, device, transport, protocol, connected_at, queued_bytes, state } = connection;
  const details = facts({
    Node: node,
    ...(device && { Device: device }),
    Transport: `${transport}, ${protocol}`,
    Connected: duration(Math.max(0, Math.floor(Date.now() / 1000) - connected_at)),
    Queued: queued_bytes === undefined ? "–" : bytes(queued_bytes),
  });
  const rows = Object.entries(state.channels).map(([channel, { offset, epoch }]) => {
    return [channelLink(channel), String(offset ?? "–"), epoch ?? "–"];
  });
  const subscriptions = rows.length > 0 ? table(["Channel", "Offset", "Epoch"], rows) : note("No subscriptions");
  return element("li", "", element("code", "", client), element("dl", "facts", ...details), subscriptions);
}

/** @param {string} user */
async function describeUser(user) {
  /** @type {{ connections: Record<string, Connection> } & api.Gathered} */
  const answer = await api.call("connections", { user });
  const items = Object.entries(answer.connections).map(describeConnection);
  const warning = silenceWarning(answer);
  const amount = counted(items.length, "connection") + (warning.length > 0 ? " on the nodes that answer" : "");
  const mayBeCut = items.length >= MAX_CONNECTIONS;
  const actions = moderationButtons(user, (done) => showResult(describeAction(user, done)));
  const summary = element("p", "", element("b", "", user || "(anonymous)"), ` has ${amount}.`);
  return [
    element("div", "buttons", summary, ...(user ? [traceButton("user", user)] : [])),
    element("p", "warning", spaceWarning(user)),
    ...warning,
    ...(mayBeCut ? [note(`A node lists at most ${MAX_CONNECTIONS}, so there may be more.`)] : []),
    element("div", "buttons", ...actions),
    element("ul", "", ...items),
  ];
}

/**
 * Looks the user up again even after an error, because some nodes may have carried the action out.
 * @param {string} user
 * @param {Promise<string>} done
 */
async function describeAction(user, done) {
  const failure = (/** @type {unknown} */ error) => element("p", "problem", problem(error));
  const result = await done.then((text) => element("p", "success", text), failure);
  return [result, ...(await describeUser(user).catch((error) => [failure(error)]))];
}

onSubmit("find-user", () => void showResult(describeUser(byId("user", HTMLInputElement).value)));
