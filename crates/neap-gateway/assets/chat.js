// @ts-check
// The chat page of `--dev`: history, recovery, presence, and an outbox that outlasts a reload.

import { Client, TOO_LARGE } from "./chat_client.js";
import * as view from "./chat_view.js";

/**
 * @import { Ending, Publication, Push } from "./chat_client.js"
 * @import { Member, Message } from "./chat_view.js"
 */

const CHAT = "chat";
/** Presence has no names for anonymous clients, so tabs publish theirs here, and when they type. */
const MEMBERS = "chat-members";
const NAMES = ["Auk", "Crab", "Gull", "Heron", "Limpet", "Otter", "Puffin", "Seal", "Tern", "Whelk"];
/** In any script, this many characters fit into the default `clients.max_message`. */
const MAX_LENGTH = 10_000;
const TYPING_MS = 3000;

const randomId = () => Math.random().toString(36).slice(2);
/** It begins the id of each message, since a tab's client id changes with every connection. */
const TAB = (sessionStorage.tab ??= `${randomId()}-`);

/** @type {Client} */
let client;
let isConnected = false;
let attempts = 0;
/**
 * The last publication seen, from which the next connection recovers.
 * @type {{ epoch: string, offset: number } | undefined}
 */
let position;
/**
 * The live publications that wait until the earlier ones have been shown.
 * @type {Publication[]}
 */
let held = [];
/** The ids of the messages shown. History repeats them, and so may a sender that got no reply. */
const seen = new Set();
/**
 * What the gateway has not confirmed, oldest first.
 * @type {Message[]}
 */
let outbox = [];
/** @type {Message | undefined} */
let sending;

/**
 * Whether each client is in the chat, by its id.
 * @type {Map<string, boolean>}
 */
const present = new Map();
/**
 * What each client has last announced.
 * @type {Map<string, Member>}
 */
const members = new Map();
/** @type {Member} */
const self = { name: "", isTyping: false };
let typingTimer = 0;

async function connect() {
  client = new Client(receive, ended);
  held = [];
  try {
    await client.logIn();
    await client.call("subscribe", { channel: MEMBERS });
    await joinChat();
  } catch (error) {
    return client.end({ why: `The gateway refused this tab: ${reason(error)}` });
  }
  isConnected = true;
  attempts = 0;
  view.showState("connected");
  for (const publication of held) showPublication(publication, "live");
  announce({});
  sendOutbox();
}

async function joinChat() {
  const request = { channel: CHAT, join_leave: true, recover: !!position, ...position };
  const { epoch = "", offset = 0, recovered, publications = [] } = await client.call("subscribe", request);
  const missed = recovered ? publications : await loadHistory();
  if (position) {
    const count = `Recovered ${missed.length} ${missed.length === 1 ? "message" : "messages"}`;
    const outcome = missed.length ? count : "Nothing was missed";
    view.showNotice(`Connected again. ${recovered ? outcome : "Messages may be missing"}`);
  } else if (offset > missed.length) {
    view.showNotice("Earlier messages are not shown");
  }
  position = { epoch, offset };
  for (const publication of missed) showPublication(publication, recovered ? "recovery" : "history");

  const { presence = {} } = await client.call("presence", { channel: CHAT });
  // A leave that has come meanwhile is newer than this list.
  for (const id of Object.keys(presence)) present.set(id, present.get(id) ?? true);
}

/** Returns the newest publications, oldest first. It asks for fewer while the gateway refuses. */
async function loadHistory() {
  for (const limit of [300, 30, 3]) {
    const page = await client.call("history", { channel: CHAT, limit, reverse: true }).catch(() => {});
    if (page) return page.publications?.reverse() ?? [];
  }
  return [];
}

/** @param {Ending} ending */
function ended({ why, isFinal, code }) {
  if (attempts === 0 || isFinal) view.showNotice(isFinal ? `${why}. Reload to join again` : why);
  // Sent again, it would end every connection.
  if (code === TOO_LARGE && sending) refuse(sending, "too large");
  isConnected = false;
  sending = undefined;
  present.clear();
  members.clear();
  showMembers();
  view.showState(isFinal ? "disconnected" : "reconnecting");
  if (!isFinal) setTimeout(connect, Math.min(250 * 2 ** attempts++, 1500) * (1 + Math.random()));
}

/** @param {Push} push */
function receive({ channel, pub, join, leave }) {
  if (pub && channel === CHAT) return isConnected ? showPublication(pub, "live") : held.push(pub);
  if (pub?.info && channel === MEMBERS) {
    const { name, isTyping } = Object(pub.data);
    members.set(pub.info.client, { name: typeof name === "string" ? name : "", isTyping });
  } else if (join && channel === CHAT) {
    present.set(join.info.client, true);
    announce({}); // The newcomer has not heard this tab's name.
  } else if (leave && channel === CHAT) {
    present.set(leave.info.client, false);
  }
  showMembers();
}

/**
 * @param {Publication} publication
 * @param {"live" | "recovery" | "history"} source
 */
function showPublication({ data, offset, info }, source) {
  if (position && offset) position.offset = Math.max(position.offset, offset);
  // Anybody may publish anything, so no field can be relied on.
  const { id, name, text, time } = Object(data);
  const place = offset ? `${position?.epoch}:${offset}` : randomId();
  /** @type {Message} */
  const message = {
    id: info && typeof id === "string" ? id : place,
    name: typeof name === "string" ? name : info ? "" : "API",
    text: typeof text === "string" ? text : JSON.stringify(data),
    // The gateway keeps no time, so only the sender knows that of an earlier message.
    time: typeof time === "number" ? time : source === "live" ? Date.now() : undefined,
  };
  if (seen.has(message.id)) return;
  seen.add(message.id);
  const isOwn = message.id.startsWith(TAB);
  if (isOwn) removeFromOutbox(message);
  view.showMessage(message, isOwn, source === "recovery");
}

/** Sends one message at a time, so that it is clear which one was too large. */
async function sendOutbox() {
  while (isConnected && !sending && outbox.length) {
    const message = (sending = outbox[0]);
    await client.call("publish", { channel: CHAT, data: message }).then(
      () => removeFromOutbox(message),
      (error) => refuse(message, reason(error)),
    );
    sending = undefined;
  }
}

/** @param {Message[]} messages */
function setOutbox(messages) {
  outbox = messages;
  sessionStorage.outbox = JSON.stringify(outbox);
  view.showOutbox(outbox);
}

/** @param {Message} message */
function removeFromOutbox({ id }) {
  setOutbox(outbox.filter((it) => it.id !== id));
}

/**
 * @param {Message} message
 * @param {string} why
 */
function refuse(message, why) {
  removeFromOutbox(message);
  view.showRefused(message, why);
}

/** @param {unknown} error */
function reason(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {Partial<Member>} change */
function announce(change) {
  Object.assign(self, change);
  // A refused announcement is not worth a notice, since the next one replaces it.
  if (isConnected) client.call("publish", { channel: MEMBERS, data: self }).catch(() => {});
  showMembers();
}

function showMembers() {
  const others = [...present.keys()].filter((id) => present.get(id) && id !== client.id);
  const named = others.map((id) => members.get(id) ?? { name: "", isTyping: false });
  view.showMembers(isConnected ? [self, ...named] : [], self);
}

/** @param {boolean} isTyping */
function setTyping(isTyping) {
  clearTimeout(typingTimer);
  if (isTyping) typingTimer = setTimeout(setTyping, TYPING_MS, false);
  if (isTyping !== self.isTyping) announce({ isTyping });
}

/** A new tab starts with the last name used in this browser, and may then have its own. */
function saveName() {
  announce({ name: view.nameInput.value.trim() });
  sessionStorage.name = localStorage.name = self.name;
}

view.nameInput.addEventListener("input", saveName);
view.textInput.addEventListener("input", () => setTyping(view.textInput.value !== ""));
view.form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = view.textInput.value;
  if (!text.trim()) return;
  if (text.length > MAX_LENGTH) {
    view.showNotice(`Not sent: a message may have ${MAX_LENGTH} characters, and this has ${text.length}`);
  } else {
    setOutbox([...outbox, { id: TAB + randomId(), name: self.name, text, time: Date.now() }]);
    view.textInput.value = "";
    sendOutbox();
    setTyping(false);
  }
  view.scrollToEnd();
});

view.nameInput.value = sessionStorage.name ?? localStorage.name ?? NAMES[Math.floor(Math.random() * NAMES.length)];
saveName();
setOutbox(JSON.parse(sessionStorage.outbox ?? "[]"));
connect();
