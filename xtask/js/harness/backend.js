// An application's backend, on loopback.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { Webhook } from "standardwebhooks";

import { Inbox } from "./inbox.js";

/** @typedef {Record<string, (request: any) => unknown>} Handlers The reply to each call, by name. */

/** Answers the gateway's calls, and fails the test if one is not signed. */
export class Backend {
  /** While set, calls are taken and never answered. */
  hanging = false;
  /** @type {Record<string, Inbox<any>>} Each request with its `headers`, by the call's name. */
  calls = {};
  /** @type {Inbox<any>} What the batches of `events` held. */
  events = new Inbox("an event at the backend");
  #handlers;
  #secret = `whsec_${randomBytes(24).toString("base64")}`;
  #port = 0;
  #server = createServer((request, response) => {
    // The gateway may hang up in mid-request. Any other rejection is left to fail the test.
    text(request).then(
      (body) => this.#answer(request, body, response),
      () => {},
    );
  });

  /**
   * @param {import("node:test").TestContext} test
   * @param {Handlers} handlers
   */
  static async start(test, handlers) {
    const backend = new Backend(handlers);
    test.after(() => backend.stop());
    await backend.start();
    return backend;
  }

  /** @param {Handlers} handlers */
  constructor(handlers) {
    this.#handlers = handlers;
    for (const name in handlers) this.calls[name] = new Inbox(`the backend's "${name}" call`);
  }

  /** The gateway's `[backend]` table. */
  get settings() {
    const urls = Object.keys(this.#handlers).map((name) => [name, this.url(name)]);
    return { ...Object.fromEntries(urls), secret: this.#secret, timeout: "30s" };
  }

  /** @param {string} name */
  url(name) {
    return `http://127.0.0.1:${this.#port}/${name}`;
  }

  /** Listens. After `stop`, it comes back on the same port. */
  async start() {
    await once(this.#server.listen(this.#port, "127.0.0.1"), "listening");
    this.#port = /** @type {import("node:net").AddressInfo} */ (this.#server.address()).port;
  }

  stop() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  /**
   * @param {import("node:http").IncomingMessage} request
   * @param {string} body
   * @param {import("node:http").ServerResponse} response
   */
  async #answer({ method, url = "", headers }, body, response) {
    const name = url.slice(1);
    const signed = /** @type {Record<string, string>} */ (headers);
    /** @type {any} A `GET`, as for a key set, has nothing to sign. */
    const call = method === "GET" ? {} : new Webhook(this.#secret).verify(body, signed);
    this.calls[name].push({ ...call, headers });
    if (this.hanging) return;
    for (const event of call.events ?? []) this.events.push(event);
    const reply = await this.#handlers[name](call);
    response.setHeader("Content-Type", "application/json").end(JSON.stringify(reply));
  }
}
