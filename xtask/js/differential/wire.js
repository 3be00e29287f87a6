// A client that sends single commands over any transport, and keeps all that comes back.

import assert from "node:assert/strict";
import { once } from "node:events";

import { Centrifuge } from "centrifuge/build/protobuf";
import WebSocket from "ws";

import { Inbox } from "../harness/inbox.js";
import { plain } from "../harness/sdk.js";

/** The SDK exports its Protobuf codec only as a part of a client. */
const PROTOBUF = /** @type {any} */ (new Centrifuge("ws://unused"))._codec;

export const KINDS = ["websocket json", "websocket protobuf", "http_stream json", "http_stream protobuf", "sse json"];

export class Wire {
  /** @type {Inbox<any>} A close comes as a `disconnect` push on every transport. */
  #replies = new Inbox("a reply");
  #abort = new AbortController();
  #unread = Buffer.alloc(0);
  #id = 0;
  /** @type {{ session?: string, node?: string }} */
  #terms = {};
  /** @type {WebSocket | undefined} */
  #socket;

  /**
   * @param {string} address
   * @param {string} kind One of KINDS.
   */
  constructor(address, kind) {
    this.address = address;
    this.transport = kind.split(" ")[0];
    this.isProtobuf = kind.endsWith("protobuf");
  }

  /**
   * Returns all that arrives up to the reply or the disconnect.
   * @param {Record<string, any>} command
   */
  async ask(command) {
    const id = ++this.#id;
    await (id === 1 ? this.#open(this.#encode({ id, ...command })) : this.#send(this.#encode({ id, ...command })));
    const arrived = [];
    for (;;) {
      const { id: answered, ...reply } = await this.#replies.next();
      if (reply.connect) this.#terms = reply.connect;
      arrived.push(reply);
      if (answered === id || reply.push?.disconnect) return arrived;
    }
  }

  close() {
    this.#abort.abort();
    this.#socket?.terminate();
  }

  /**
   * @param {Record<string, any>} command
   * @returns {string | Uint8Array<ArrayBuffer>}
   */
  #encode(command) {
    if (!this.isProtobuf) return JSON.stringify(command);
    const withBytes = (/** @type {any} */ it) => (it?.data ? { ...it, data: Buffer.from(JSON.stringify(it.data)) } : it);
    return PROTOBUF.encodeCommands([Object.fromEntries(Object.entries(command).map(([key, it]) => [key, withBytes(it)]))]);
  }

  /** @param {string | Uint8Array<ArrayBuffer>} body */
  async #open(body) {
    const url = `${this.address}/connection/${this.transport}`;
    if (this.transport === "websocket") {
      this.#socket = new WebSocket(`ws://${url}`, this.isProtobuf ? "centrifuge-protobuf" : [])
        .on("message", (/** @type {Buffer} */ bytes) => this.#receive(this.isProtobuf ? bytes : Buffer.from(`${bytes}\n`)))
        .on("close", (code, reason) => this.#replies.push({ push: { disconnect: { code, reason: `${reason}` } } }));
      await once(this.#socket, "open");
      return this.#socket.send(body);
    }
    const response = await this.#post(url, body);
    assert.equal(response.status, 200);
    const sink = new WritableStream({ write: (bytes) => this.#receive(bytes) });
    // The stream ends with an error when the test closes it.
    response.body?.pipeTo(sink).catch(() => {});
  }

  /** @param {string | Uint8Array<ArrayBuffer>} data */
  async #send(data) {
    if (this.#socket) return this.#socket.send(data);
    const request = { session: this.#terms.session, node: this.#terms.node, data };
    const body = this.isProtobuf ? PROTOBUF.encodeEmulationRequest(request) : JSON.stringify(request);
    assert.equal((await this.#post(`${this.address}/emulation`, body)).status, 204);
  }

  /**
   * @param {string} url
   * @param {string | Uint8Array<ArrayBuffer>} body
   */
  #post(url, body) {
    const headers = { "Content-Type": this.isProtobuf ? "application/octet-stream" : "application/json" };
    return fetch(`http://${url}`, { method: "POST", headers, body, signal: this.#abort.signal });
  }

  /** @param {Uint8Array} bytes */
  #receive(bytes) {
    this.#unread = Buffer.concat([this.#unread, bytes]);
    while (this.isProtobuf && this.#unread.length > 0) {
      const { ok, pos } = PROTOBUF.decodeReply(this.#unread);
      if (!ok) return;
      this.#replies.push(plain(PROTOBUF.decodeReplies(this.#unread.subarray(0, pos))[0]));
      this.#unread = this.#unread.subarray(pos);
    }
    for (let end; !this.isProtobuf && (end = this.#unread.indexOf("\n")) >= 0; ) {
      const line = `${this.#unread.subarray(0, end)}`.replace(/^data: /, "").trim();
      if (line) this.#replies.push(JSON.parse(line));
      this.#unread = this.#unread.subarray(end + 1);
    }
  }
}
