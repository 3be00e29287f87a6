// Looking up a channel, or the channels that match a pattern.

import * as api from "./api.js";
import { button, byId, element, note, onSubmit, table } from "./dom.js";
import { count, counted, problem } from "./format.js";
import { pager } from "./pager.js";
import { parseHistory, spelling } from "./payloads.js";
import { silenceWarning } from "./silent_nodes.js";
import { channelLink, resultArea, spaceWarning, traceButton, userLink } from "./tools.js";

/** @typedef {{ offset: number, data?: string, b64data?: string, info?: { user: string } }} Publication */

const CHANNELS_PER_PAGE = 20;
const USERS_PER_PAGE = 50;
const PUBLICATIONS_PER_PAGE = 10;
/** The rest of a longer payload is shown on request. */
const PREVIEW_LENGTH = 500;

const showResult = resultArea(byId("channel-result", HTMLElement));

/** @param {string} pattern */
async function findChannels(pattern) {
  /** @type {{ channels: Record<string, { num_clients: number }> } & api.Gathered} */
  const answer = await api.call("channels", { pattern });
  const sizes = new Map(Object.entries(answer.channels).map(([name, it]) => [name, it.num_clients]));
  return { sizes, warning: silenceWarning(answer) };
}

/** @param {string} pattern */
async function listChannels(pattern) {
  const { sizes, warning } = await findChannels(pattern);
  if (sizes.size === 0) return [note("No channel that matches has subscribers."), ...warning];
  const found = [...sizes].sort(([, a], [, b]) => b - a);
  const pages = await pager("Channels", async (/** @type {number | undefined} */ cursor) => {
    const [start, end] = [cursor ?? 0, (cursor ?? 0) + CHANNELS_PER_PAGE];
    const rows = found.slice(start, end).map(([name, size]) => [channelLink(name), count(size)]);
    return { content: [table(["Channel", "Subscribers"], rows)], next: end < found.length ? end : undefined };
  });
  return [note(`${counted(found.length, "channel")}, the largest first`), ...warning, pages];
}

/** @param {string} channel */
async function describeChannel(channel) {
  // A channel may do without either, and the error says so.
  const explain = (/** @type {unknown} */ error) => [note(problem(error))];
  const [{ sizes, warning }, members, history] = await Promise.all([
    findChannels(channel),
    listMembers(channel).catch(explain),
    listHistory(channel).catch(explain),
  ]);
  const summary = element("p", "", element("b", "", channel), ` has ${counted(sizes.get(channel) ?? 0, "subscriber")}.`);
  return [
    element("div", "buttons", summary, traceButton("channel", channel)),
    element("p", "warning", spaceWarning(channel)),
    ...warning,
    element("h3", "", "Presence"),
    ...members,
    element("h3", "", "History"),
    ...history,
  ];
}

/** @param {string} channel */
async function listMembers(channel) {
  const { num_clients: clients, num_users: users } = await api.call("presence_stats", { channel });
  const pages = await pager("Presence", async (/** @type {string | undefined} */ cursor) => {
    /** @type {{ presence: Record<string, object>, cursor?: string }} */
    const page = await api.call("presence", { channel, by_user: true, limit: USERS_PER_PAGE, cursor });
    return { content: [element("p", "links", ...Object.keys(page.presence).map(userLink))], next: page.cursor };
  });
  return [note(`${counted(users, "user")} on ${counted(clients, "connection")}`), pages];
}

/** @param {string} channel */
async function listHistory(channel) {
  const load = async (/** @type {{ offset: number, epoch: string } | undefined} */ since) => {
    // One more than a page shows whether there is another page.
    const request = { channel, since, limit: PUBLICATIONS_PER_PAGE + 1, reverse: true };
    /** @type {{ publications: Publication[], offset: number, epoch: string }} */
    const { publications, offset, epoch } = await api.call("history", request, parseHistory);
    const page = publications.slice(0, PUBLICATIONS_PER_PAGE);
    if (page.length === 0) return { content: [note("No publications")] };
    const [newest, oldest] = [page[0].offset, page[page.length - 1].offset];
    const range = note(`Offsets ${newest} to ${oldest}. The newest is ${offset}, in the epoch ${epoch}.`);
    const next = publications.length > page.length ? { offset: oldest, epoch } : undefined;
    return { content: [range, element("ul", "", ...page.map(describePublication))], next };
  };
  return [await pager("History", load, ["Newer", "Older"])];
}

/** @param {Publication} publication */
function describePublication(publication) {
  const { offset, info } = publication;
  const sender = info ? info.user || "an anonymous client" : "the API";
  const text = spelling(publication);
  const payload = element("code", "", text);
  const item = element("li", "", note(`Offset ${offset}, from ${sender}`), payload);
  if (text.length > PREVIEW_LENGTH) {
    payload.textContent = `${text.slice(0, PREVIEW_LENGTH)}…`;
    const showAll = button("link", `Show all ${count(text.length)} characters`, () => {
      payload.textContent = text;
      showAll.remove();
    });
    item.append(showAll);
  }
  return item;
}

onSubmit("find-channel", () => {
  const query = byId("channel", HTMLInputElement).value;
  showResult(/^$|[*?]/.test(query) ? listChannels(query) : describeChannel(query));
});
