// The three forms: looking up a channel, looking up a user, and publishing.

import { call } from "./api.js";
import { byId, element, facts, onSubmit, table } from "./dom.js";
import { count, counted, duration, problem } from "./format.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {{ offset: number, data?: unknown, b64data?: string, info?: { user: string } }} Publication
 * @typedef {object} Connection
 * @property {string} node
 * @property {string} device
 * @property {string} transport
 * @property {string} protocol
 * @property {number} connected_at
 * @property {{ channels: Record<string, object> }} state
 */

const MAX_CHANNELS = 20;
const MAX_MEMBERS = 200;
const MAX_PUBLICATIONS = 5;
const MAX_PAYLOAD_LENGTH = 500;
/** The most that the API gives for one node. */
const MAX_CONNECTIONS = 100;

const channelInput = byId("channel", HTMLInputElement);
const userInput = byId("user", HTMLInputElement);

/**
 * Returns a function that fills the element `id`. An answer to an earlier question is dropped.
 * @param {string} id
 */
function resultArea(id) {
  const area = byId(id, HTMLElement);
  let latest = 0;
  return async (/** @type {Promise<Child[]>} */ answer) => {
    const question = ++latest;
    area.replaceChildren(note("Waiting for the node…"));
    const content = await answer.catch((error) => [element("p", "problem", problem(error))]);
    if (question === latest) area.replaceChildren(...content);
  };
}

const showChannel = resultArea("channel-result");
const showUser = resultArea("user-result");
const showPublished = resultArea("publish-result");

/** @param {string} text */
function note(text) {
  return element("p", "muted", text);
}

/**
 * @param {string} text
 * @param {() => void} follow
 */
function link(text, follow) {
  const button = element("button", "link", text);
  button.addEventListener("click", follow);
  return button;
}

/** @param {string} channel */
function channelLink(channel) {
  return link(channel, () => {
    channelInput.value = channel;
    channelInput.focus();
    showChannel(describeChannel(channel));
  });
}

/** @param {string} user */
function userLink(user) {
  return link(user || "(anonymous)", () => {
    userInput.value = user;
    userInput.focus();
    showUser(describeUser(user));
  });
}

/**
 * The number of subscribers, by channel.
 * @param {string} pattern
 */
async function subscribers(pattern) {
  /** @type {{ channels: Record<string, { num_clients: number }> }} */
  const { channels } = await call("channels", { pattern });
  return new Map(Object.entries(channels).map(([name, it]) => [name, it.num_clients]));
}

/** @param {string} pattern */
async function listChannels(pattern) {
  const found = [...(await subscribers(pattern))].sort(([, a], [, b]) => b - a);
  if (found.length === 0) return [note("No channel that matches has subscribers.")];
  const rows = found.slice(0, MAX_CHANNELS).map(([name, size]) => [channelLink(name), count(size)]);
  const cut = found.length > rows.length ? `, of which these are the ${rows.length} largest` : "";
  return [note(`${counted(found.length, "channel")}${cut}`), table(["Channel", "Subscribers"], rows)];
}

/** @param {string} channel */
async function describeChannel(channel) {
  // A channel may do without either, and the error says so.
  const explain = (/** @type {unknown} */ error) => [note(problem(error))];
  const [sizes, members, history] = await Promise.all([
    subscribers(channel),
    listMembers(channel).catch(explain),
    listHistory(channel).catch(explain),
  ]);
  const size = counted(sizes.get(channel) ?? 0, "subscriber");
  return [
    element("p", "", element("b", "", channel), ` has ${size}.`),
    element("h3", "", "Presence"),
    ...members,
    element("h3", "", "History"),
    ...history,
  ];
}

/** @param {string} channel */
async function listMembers(channel) {
  const { num_clients: clients, num_users: users } = await call("presence_stats", { channel });
  const summary = `${counted(users, "user")} on ${counted(clients, "connection")}`;
  if (clients > MAX_MEMBERS) return [note(`${summary}, too many to list`)];
  /** @type {{ presence: Record<string, { user: string }> }} */
  const { presence } = await call("presence", { channel });
  const names = [...new Set(Object.values(presence).map(({ user }) => user))].sort();
  return [note(summary), element("p", "links", ...names.map(userLink))];
}

/** @param {string} channel */
async function listHistory(channel) {
  /** @type {{ publications: Publication[] }} */
  const { publications } = await call("history", { channel, limit: MAX_PUBLICATIONS, reverse: true });
  if (publications.length === 0) return [note("No publications")];
  const items = publications.map(({ offset, data, b64data, info }) => {
    const sender = info ? info.user || "an anonymous client" : "the API";
    const text = data === null && b64data ? `Base64: ${b64data}` : (JSON.stringify(data) ?? "");
    const shown = text.length > MAX_PAYLOAD_LENGTH ? `${text.slice(0, MAX_PAYLOAD_LENGTH)}…` : text;
    return element("li", "", note(`Offset ${offset}, from ${sender}`), element("code", "", shown));
  });
  return [element("ul", "", ...items)];
}

/** @param {string} user */
async function describeUser(user) {
  /** @type {{ connections: Record<string, Connection> }} */
  const { connections } = await call("connections", { user });
  const items = Object.entries(connections).map(([client, connection]) => {
    const { node, device, transport, protocol, connected_at, state } = connection;
    const details = facts({
      Node: node,
      ...(device && { Device: device }),
      Transport: `${transport}, ${protocol}`,
      Connected: duration(Math.max(0, Math.floor(Date.now() / 1000) - connected_at)),
    });
    const channels = element("p", "links", ...Object.keys(state.channels).map(channelLink));
    return element("li", "", element("code", "", client), element("dl", "facts", ...details), channels);
  });
  const amount = counted(items.length, "connection");
  const who = element("b", "", user || "(anonymous)");
  const mayBeCut = items.length >= MAX_CONNECTIONS;
  const limit = mayBeCut ? [note(`A node lists at most ${MAX_CONNECTIONS}, so there may be more.`)] : [];
  return [element("p", "", who, ` has ${amount}.`), ...limit, element("ul", "", ...items)];
}

async function publish() {
  const channel = byId("publish-channel", HTMLInputElement).value;
  const data = byId("publish-data", HTMLTextAreaElement).value;
  try {
    JSON.parse(data);
  } catch (cause) {
    throw new Error(`the data is not JSON. ${problem(cause)}`, { cause });
  }
  // The data goes as it was typed: parsing it would round long numbers.
  const { offset } = await call("publish", `{"channel":${JSON.stringify(channel)},"data":${data}}`);
  const place = offset ? ` at offset ${offset}.` : ".";
  return [element("p", "", "Published to ", channelLink(channel), place)];
}

onSubmit("find-channel", () => {
  const query = channelInput.value;
  showChannel(/^$|[*?]/.test(query) ? listChannels(query) : describeChannel(query));
});
onSubmit("find-user", () => showUser(describeUser(userInput.value)));
onSubmit("publish", () => showPublished(publish()));
