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
 * @typedef {object} Reply
 * @property {number} [id]
 * @property {{ message: string }} [error]
 * @property {{ client: string, ping: number }} [connect]
 * @property {Subscribed} [subscribe]
 * @property {{ pub?: Publication }} [push]
 */

const CHANNEL = "chat";
const NAMES = ["Auk", "Crab", "Gull", "Heron", "Limpet", "Otter", "Puffin", "Seal", "Tern", "Whelk"];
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

const statusLine = byId("status", HTMLElement);
const log = byId("log", HTMLElement);
const nameInput = byId("name", HTMLInputElement);
const textInput = byId("text", HTMLInputElement);
const sendButton = byId("send", HTMLButtonElement);

/** @type {WebSocket | undefined} */
let socket;
let client = "";
let lastId = 0;
let attempts = 0;
/**
 * The last publication seen, from which the next connection recovers.
 * @type {{ epoch: string, offset: number } | undefined}
 */
let position;
/**
 * The text of each publish that has no answer yet, by command id.
 * @type {Map<number, string>}
 */
const unanswered = new Map();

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

/** @param {Publication} publication */
function showPublication({ data, offset, info }) {
  if (position && offset) position.offset = offset;
  /** @type {{ name?: unknown, text?: unknown }} */
  const { name, text } = typeof data === "object" && data !== null ? data : {};
  const sender = typeof name === "string" && name ? name : info ? "anonymous" : "API";
  const time = new Date().toLocaleTimeString([], { timeStyle: "short" });
  show(
    element(
      "div",
      info?.client === client ? "message own" : "message",
      element("b", "", sender),
      element("time", "", time),
      element("p", "", typeof text === "string" ? text : JSON.stringify(data)),
    ),
  );
}

/** @param {"connected" | "reconnecting" | "disconnected"} state */
function setState(state) {
  statusLine.textContent = state;
  statusLine.classList.toggle("online", state === "connected");
  sendButton.disabled = state !== "connected";
}

/**
 * @param {object} command
 * @returns {number} the command's id
 */
function send(command) {
  socket?.send(JSON.stringify({ id: ++lastId, ...command }));
  return lastId;
}

/** @param {Reply} reply */
function handle(reply) {
  if (reply.push) {
    if (reply.push.pub) showPublication(reply.push.pub);
    return;
  }
  if (!reply.id) {
    socket?.send("{}"); // An empty reply is a ping.
    return;
  }
  const text = unanswered.get(reply.id);
  unanswered.delete(reply.id);
  if (reply.error) {
    showNotice(`The gateway refused: ${reply.error.message}`);
    textInput.value ||= text ?? "";
  } else if (reply.connect) {
    client = reply.connect.client;
  } else if (reply.subscribe) {
    const { epoch, offset = 0, recovered, publications = [] } = reply.subscribe;
    if (attempts > 0) showNotice(`Connected again${recovered ? "" : ". Messages may be missing"}`);
    position = epoch ? { epoch, offset } : undefined;
    publications.forEach(showPublication);
    attempts = 0;
    setState("connected");
  }
}

/** @param {CloseEvent} event */
function closed({ code, reason }) {
  if (attempts === 0) {
    const why = code === 3001 ? "The gateway is stopping" : "The connection ended";
    showNotice(`${why} (${`${code} ${reason}`.trim()})`);
  }
  for (const text of unanswered.values()) showNotice(`Not confirmed: ${text.slice(0, 200)}`);
  unanswered.clear();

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
  const data = { name: nameInput.value.trim(), text };
  unanswered.set(send({ publish: { channel: CHANNEL, data } }), text);
  textInput.value = "";
});

nameInput.value ||= NAMES[Math.floor(Math.random() * NAMES.length)] ?? "";
connect();
