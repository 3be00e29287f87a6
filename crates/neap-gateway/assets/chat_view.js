// @ts-check
// Draws the chat page.

/**
 * @typedef {{ id: string, name: string, text: string, time?: number }} Message
 * @typedef {{ name: string, isTyping: boolean }} Member
 */

const MAX_ENTRIES = 500;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

export const form = byId("form", HTMLFormElement);
export const nameInput = byId("name", HTMLInputElement);
export const textInput = byId("text", HTMLInputElement);
const sendButton = byId("send", HTMLButtonElement);
const statusLine = byId("status", HTMLElement);
const memberList = byId("members", HTMLElement);
const typingLine = byId("typing", HTMLElement);
const scroller = byId("scroller", HTMLElement);
const log = byId("log", HTMLElement);
const outbox = byId("outbox", HTMLElement);

/**
 * Strings become text nodes, so nothing that a user types is read as HTML.
 * @param {string} tag
 * @param {object} properties
 * @param {...(Node | string)} children
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @param {Message} message
 * @param {string} className
 * @param {string} label
 */
function bubble({ name, text, time }, className, label) {
  const sent = new Date(time ?? NaN);
  const dateTime = sent.toJSON();
  return element(
    "div",
    { className },
    element("bdi", {}, name || "anonymous"),
    dateTime ? element("time", { dateTime }, sent.toLocaleTimeString([], { timeStyle: "short" })) : "",
    label && element("mark", {}, label),
    element("p", { dir: "auto" }, text),
  );
}

/**
 * Keeps the newest entry in view through `change`, unless the reader has scrolled up.
 * @param {() => void} change
 */
function follow(change) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (isAtEnd) scrollToEnd();
}

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

/** @param {HTMLElement} entry */
function append(entry) {
  follow(() => log.append(entry));
  if (log.childElementCount > MAX_ENTRIES) log.firstElementChild?.remove();
}

/** @param {string} text */
export function showNotice(text) {
  append(element("p", { className: "notice" }, text));
}

/**
 * @param {Message} message
 * @param {boolean} isOwn
 * @param {boolean} isRecovered
 */
export function showMessage(message, isOwn, isRecovered) {
  append(bubble(message, isOwn ? "message own" : "message", isRecovered ? "recovered" : ""));
}

/**
 * @param {Message} message
 * @param {string} why
 */
export function showRefused(message, why) {
  append(bubble(message, "refused", `not sent: ${why}`));
}

/** @param {Message[]} messages */
export function showOutbox(messages) {
  follow(() => outbox.replaceChildren(...messages.map((it) => bubble(it, "pending", "pending"))));
}

/**
 * @param {Member[]} members
 * @param {Member} self
 */
export function showMembers(members, self) {
  const nameOf = (/** @type {Member} */ { name }) => element("bdi", {}, name || "anonymous");
  const items = members.map((it) => element("li", {}, nameOf(it), it === self ? " (you)" : ""));
  follow(() => memberList.replaceChildren(...items));
  const typing = members.filter((it) => it.isTyping && it !== self);
  const names = typing.flatMap((it) => [", ", nameOf(it)]).slice(1);
  const verb = typing.length > 1 ? "are" : "is";
  typingLine.replaceChildren(...names, typing.length ? ` ${verb} typing…` : "");
}

/** @param {"connected" | "reconnecting" | "disconnected"} state */
export function showState(state) {
  // A screen reader would repeat the same word at every attempt.
  if (statusLine.textContent !== state) statusLine.textContent = statusLine.dataset.state = state;
  sendButton.disabled = state === "disconnected";
}
