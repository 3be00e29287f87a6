// @ts-check
// The chat page of `--dev`. It speaks the protocol itself, so that it needs no SDK and no internet.

/**
 * @typedef {{ data: unknown, offset?: number, info?: { client: string } }} Publication
 * @typedef {object} Subscribed
 * @property {string} [epoch]
 * @property {number} [offset]
 * @property {boolean} [recovered]
 * @property {Publication[]} [publications]
 *
 * @typedef {object} Outgoing
 * @property {{ id: string, name: string, text: string }} data
 * @property {number} [command] The id of the last command that carried it.
 *
 * @typedef {object} Reply
 * @property {number} [id]
 * @property {{ message: string }} [error]
 * @property {Subscribed} [subscribe]
 * @property {{ pub?: Publication }} [push]
 */

const CHANNEL = "chat";
const NAMES = ["Auk", "Crab", "Gull", "Heron", "Limpet", "Otter", "Puffin", "Seal", "Tern", "Whelk"];
const MAX_ENTRIES = 500;
const [TOO_LARGE, SHUTDOWN] = [1009, 3001];
/** It begins the id of each message, since a tab's client id changes with every connection. */
const TAB = `${Math.random().toString(36).slice(2)}-`;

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

const statusLine = byId("status", HTMLElement);
const log = byId("log", HTMLElement);
const waiting = byId("waiting", HTMLElement);
const nameInput = byId("name", HTMLInputElement);
const textInput = byId("text", HTMLInputElement);
const sendButton = byId("send", HTMLButtonElement);

/** @type {WebSocket | undefined} */
let socket;
let isConnected = false;
let lastId = 0;
let lastMessage = 0;
let attempts = 0;
/**
 * The last publication seen, from which the next connection recovers.
 * @type {{ epoch: string, offset: number } | undefined}
 */
let position;
/**
 * What the gateway has not confirmed, by message id. The next connection sends it again.
 * @type {Map<string, Outgoing>}
 */
const outbox = new Map();

/**
 * Strings become text nodes, so nothing that a user types is read as HTML.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {HTMLElement} entry */
function show(entry) {
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.append(entry);
  if (log.childElementCount > MAX_ENTRIES) log.firstElementChild?.remove();
  if (following || entry.classList.contains("own")) log.scrollTop = log.scrollHeight;
}

/** @param {string} text */
function showNotice(text) {
  show(element("p", "notice", text));
}

/** @param {number} count */
function messages(count) {
  return `${count} ${count === 1 ? "message" : "messages"}`;
}

/**
 * @param {Publication} publication
 * @param {boolean} isRecovered
 */
function showPublication({ data, offset, info }, isRecovered) {
  if (position && offset) position.offset = offset;
  /** @type {{ id?: unknown, name?: unknown, text?: unknown }} */
  const { id, name, text } = typeof data === "object" && data !== null ? data : {};
  const isOwn = typeof id === "string" && id.startsWith(TAB);
  // Its reply may have been lost with the connection.
  if (isOwn) outbox.delete(id);
  const sender = typeof name === "string" && name ? name : info ? "anonymous" : "API";
  const time = new Date().toLocaleTimeString([], { timeStyle: "short" });
  show(
    element(
      "div",
      isOwn ? "message own" : "message",
      element("b", "", sender),
      element("time", "", time),
      isRecovered ? element("mark", "", "recovered") : "",
      element("p", "", typeof text === "string" ? text : JSON.stringify(data)),
    ),
  );
}

/** @param {"connected" | "reconnecting" | "disconnected"} state */
function setState(state) {
  isConnected = state === "connected";
  statusLine.dataset.state = state;
  if (statusLine.textContent !== state) statusLine.textContent = state;
  sendButton.disabled = state === "disconnected";
  showOutbox();
}

function showOutbox() {
  waiting.hidden = isConnected || outbox.size === 0;
  const texts = [...outbox.values()].map(({ data }) => data.text);
  waiting.textContent = `${messages(outbox.size)} not sent yet: ${texts.join(" · ")}`;
}

/**
 * @param {object} command
 * @returns {number} the command's id
 */
function send(command) {
  socket?.send(JSON.stringify({ id: ++lastId, ...command }));
  return lastId;
}

/** @param {Outgoing} message */
function publish(message) {
  message.command = send({ publish: { channel: CHANNEL, data: message.data } });
}

/** @param {Subscribed} result */
function subscribed({ epoch, offset = 0, recovered, publications = [] }) {
  if (position) {
    const outcome = publications.length ? `Recovered ${messages(publications.length)}` : "Nothing was missed";
    showNotice(`Connected again. ${recovered ? outcome : "Messages may be missing"}`);
  }
  position = epoch ? { epoch, offset } : undefined;
  for (const publication of publications) showPublication(publication, true);
  attempts = 0;
  setState("connected");
  outbox.forEach(publish);
}

/** @param {Reply} reply */
function handle(reply) {
  if (reply.push) {
    if (reply.push.pub) showPublication(reply.push.pub, false);
    return;
  }
  if (!reply.id) {
    socket?.send("{}"); // An empty reply is a ping.
    return;
  }
  const answered = [...outbox.values()].find(({ command }) => command === reply.id)?.data;
  if (answered) outbox.delete(answered.id);
  if (reply.error) {
    const what = answered ? ` “${answered.text.slice(0, 200)}”` : "";
    showNotice(`The gateway refused${what}: ${reply.error.message}`);
    textInput.value ||= answered?.text ?? "";
  } else if (reply.subscribe) {
    subscribed(reply.subscribe);
  }
}

/** @param {CloseEvent} event */
function closed({ code, reason }) {
  if (attempts === 0) {
    const why = code === SHUTDOWN ? "The gateway is stopping" : "The connection ended";
    showNotice(`${why} (${`${code} ${reason}`.trim()})`);
  }
  // Sent again, it would end every connection.
  if (code === TOO_LARGE) {
    for (const { data } of outbox.values()) showNotice(`Not sent: ${data.text.slice(0, 200)}`);
    outbox.clear();
  }

  const terminal = code >= 3500 && code < 5000 && code % 1000 >= 500;
  setState(terminal ? "disconnected" : "reconnecting");
  if (!terminal) setTimeout(connect, Math.min(250 * 2 ** attempts++, 1500) * (1 + Math.random()));
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/connection/websocket`);
  socket.addEventListener("open", () => {
    send({ connect: { name: "neap-chat" } });
    send({ subscribe: { channel: CHANNEL, recover: position !== undefined, ...position } });
  });
  socket.addEventListener("message", (/** @type {MessageEvent<string>} */ event) => {
    for (const line of event.data.split("\n")) {
      /** @type {unknown} */
      const reply = JSON.parse(line);
      handle(/** @type {Reply} */ (reply));
    }
  });
  socket.addEventListener("close", closed);
}

byId("form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const text = textInput.value;
  if (!text.trim()) return;
  const message = { data: { id: `${TAB}${++lastMessage}`, name: nameInput.value.trim(), text } };
  outbox.set(message.data.id, message);
  if (isConnected) publish(message);
  showOutbox();
  textInput.value = "";
});

nameInput.value ||= NAMES[Math.floor(Math.random() * NAMES.length)] ?? "";
connect();
