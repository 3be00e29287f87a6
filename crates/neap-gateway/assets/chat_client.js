// @ts-check
// One connection in the gateway's JSON protocol. It stands in for an SDK, so that the chat page
// needs no internet.

/**
 * @typedef {{ client: string }} ClientInfo
 * @typedef {{ data: unknown, offset?: number, info?: ClientInfo }} Publication
 *
 * @typedef {object} Push
 * @property {string} [channel]
 * @property {Publication} [pub]
 * @property {{ info: ClientInfo }} [join]
 * @property {{ info: ClientInfo }} [leave]
 * @property {{ code: number, reason: string }} [unsubscribe]
 *
 * @typedef {object} Result The fields of every command's result. The gateway omits empty ones.
 * @property {string} [client]
 * @property {number} [ping] The seconds between the gateway's pings.
 * @property {string} [epoch]
 * @property {number} [offset]
 * @property {boolean} [recovered]
 * @property {Publication[]} [publications]
 * @property {Record<string, ClientInfo>} [presence]
 *
 * @typedef {"connect" | "subscribe" | "publish" | "history" | "presence"} Method
 * @typedef {{ id?: number, push?: Push, error?: { message: string } } & { [M in Method]?: Result }} Reply
 * @typedef {{ why: string, isFinal?: boolean, code?: number }} Ending
 */

export const TOO_LARGE = 1009;
const SHUTDOWN = 3001;
const FIRST_RESUBSCRIBE_CODE = 2500;
/** How long a reply may take, and how late a ping may be. */
const TIMEOUT_MS = 5000;

export class Client {
  /** The id by which presence knows this connection. */
  id = "";
  #socket = new WebSocket(`${location.origin.replace("http", "ws")}/connection/websocket`);
  #listening = new AbortController();
  #onPush;
  #onEnd;
  #lastId = 0;
  /** @type {Map<number, (reply: Reply) => void>} */
  #calls = new Map();
  #pingMs = 0;
  #timer = 0;

  /**
   * @param {(push: Push) => void} onPush
   * @param {(ending: Ending) => void} onEnd Called once. Calls that still wait then never settle.
   */
  constructor(onPush, onEnd) {
    this.#onPush = onPush;
    this.#onEnd = onEnd;
    const { signal } = this.#listening;
    this.#socket.addEventListener("message", ({ data }) => this.#receive(data), { signal });
    this.#socket.addEventListener("close", (event) => this.#closed(event), { signal });
    this.#restartTimer();
  }

  async logIn() {
    await new Promise((resolve) => this.#socket.addEventListener("open", resolve));
    const { client = "", ping = 0 } = await this.call("connect", { name: "neap-chat" });
    this.id = client;
    this.#pingMs = ping * 1000;
    this.#restartTimer();
  }

  /**
   * Sends a command, and throws if the gateway refuses it.
   * @param {Method} method
   * @param {object} request
   * @returns {Promise<Result>}
   */
  async call(method, request) {
    const id = ++this.#lastId;
    /** @type {Reply} */
    const reply = await new Promise((resolve) => {
      this.#calls.set(id, resolve);
      if (this.#calls.size === 1) this.#restartTimer();
      this.#socket.send(JSON.stringify({ id, [method]: request }));
    });
    // The frame that brought the reply may also have ended the connection.
    if (this.#listening.signal.aborted) return new Promise(() => {});
    if (reply.error) throw new Error(reply.error.message);
    return reply[method] ?? {};
  }

  /** @param {Ending} ending */
  end(ending) {
    if (this.#listening.signal.aborted) return;
    // A frozen gateway never confirms the close, so this does not wait for the socket's event.
    this.#listening.abort();
    clearTimeout(this.#timer);
    this.#socket.close();
    this.#onEnd(ending);
  }

  /** A socket stays open when the gateway freezes or the network goes. Only silence shows that. */
  #restartTimer() {
    clearTimeout(this.#timer);
    if (this.#listening.signal.aborted) return;
    const limit = TIMEOUT_MS + (this.#calls.size ? 0 : this.#pingMs);
    this.#timer = setTimeout(() => this.end({ why: "The gateway does not answer" }), limit);
  }

  /** @param {string} lines */
  #receive(lines) {
    for (const line of lines.split("\n")) {
      const { id, push, ...reply } = /** @type {Reply} */ (JSON.parse(line));
      if (id) {
        this.#calls.get(id)?.(reply);
        this.#calls.delete(id);
      } else if (push?.unsubscribe) {
        const { code, reason } = push.unsubscribe;
        const why = `The gateway unsubscribed this tab from “${push.channel}” (${code} ${reason})`;
        return this.end({ why, isFinal: code < FIRST_RESUBSCRIBE_CODE });
      } else if (push) {
        this.#onPush(push);
      } else {
        this.#socket.send("{}"); // An empty reply is a ping.
      }
    }
    this.#restartTimer();
  }

  /** @param {CloseEvent} event */
  #closed({ code, reason }) {
    const what = code === SHUTDOWN ? "The gateway is stopping" : "The connection ended";
    // The protocol reserves 3500 to 3999 and 4500 to 4999 for clients that should stay away.
    const isFinal = code >= 3500 && code % 1000 >= 500;
    this.end({ why: `${what} (${`${code} ${reason}`.trim()})`, isFinal, code });
  }
}
