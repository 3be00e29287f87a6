// Clients made with the official SDK, whose events a test can await.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { Centrifuge } from "centrifuge";
import { Centrifuge as ProtobufCentrifuge } from "centrifuge/build/protobuf";
import { EventSource } from "eventsource";
import WebSocket from "ws";

import { Inbox, PATIENCE_MS } from "./inbox.js";
import { sign } from "./tokens.js";

/**
 * @typedef {import("node:test").TestContext} TestContext
 * @typedef {Partial<import("centrifuge").Options> & { socket?: WebSocket.ClientOptions, over?: "websocket" | "http_stream" | "sse" }} Options
 * @typedef {{ url: string }} Server
 */

/** What both a subscription and, for server-side subscriptions, a client report. */
const CHANNEL_EVENTS = /** @type {const} */ ([
  "subscribing",
  "subscribed",
  "unsubscribed",
  "publication",
  "join",
  "leave",
  "error",
]);

/**
 * Declares tests that run side by side, each once in JSON and once in Protobuf.
 * @param {string} subject
 * @param {Record<string, (test: TestContext, sdk: Sdk) => Promise<void>>} tests By name.
 */
export function inBothEncodings(subject, tests) {
  describe(subject, { concurrency: 8 }, () => {
    for (const [name, body] of Object.entries(tests)) {
      for (const encoding of /** @type {const} */ (["json", "protobuf"])) {
        test(`${name} (${encoding})`, (context) => body(context, new Sdk(context, encoding)));
      }
    }
  });
}

/** One build of the SDK. Its clients are disconnected when the test ends. */
export class Sdk {
  /**
   * @param {TestContext} test
   * @param {"json" | "protobuf"} encoding
   */
  constructor(test, encoding) {
    this.test = test;
    this.encoding = encoding;
  }

  /**
   * A payload in the form that this build takes.
   * @param {unknown} value
   */
  encode(value) {
    return this.encoding === "json" ? value : Buffer.from(JSON.stringify(value));
  }

  /**
   * Starts to connect.
   * @param {Server} server
   * @param {Options} [options]
   */
  dial(server, options = {}) {
    return new Client(this, server.url, options);
  }

  /**
   * @param {Server} server
   * @param {Options} [options]
   */
  async connect(server, options) {
    const client = this.dial(server, options);
    const { client: id, data } = await client.events.connected.next();
    // Attempts before the first success are of no interest.
    client.events.connecting.take();
    return Object.assign(client, { id, data });
  }

  /**
   * Connects with a token for `user`.
   * @param {Server} server
   * @param {string} user
   * @param {object} [claims]
   */
  async login(server, user, claims = {}) {
    return this.connect(server, { token: await sign({ sub: user, ...claims }) });
  }
}

class Client {
  /** @type {Inbox<void>} The SDK has no event for these. */
  pings = new Inbox("a ping");
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Promise<unknown>} Connecting waits for this. */
  #online = Promise.resolve();

  /**
   * @param {Sdk} sdk
   * @param {string} url
   * @param {Options} options
   */
  constructor(sdk, url, { socket, over = "websocket", data, ...options }) {
    const ping = Buffer.from(sdk.encoding === "json" ? "{}" : "\0");
    const watch = (/** @type {WebSocket} */ opened) => {
      this.#socket = opened.on("message", (/** @type {ArrayBuffer} */ message) => {
        if (ping.equals(Buffer.from(message))) this.pings.push();
      });
    };
    const Build = /** @type {typeof Centrifuge} */ (
      sdk.encoding === "json" ? Centrifuge : /** @type {unknown} */ (ProtobufCentrifuge)
    );
    const base = url.replace(/^ws/, "http").replace("/connection/websocket", "");
    const stream = { transport: over, endpoint: `${base}/connection/${over}` };
    this.sdk = new Build(over === "websocket" ? url : [stream], {
      eventsource: EventSource,
      emulationEndpoint: `${base}/emulation`,
      websocket: class extends WebSocket {
        constructor(/** @type {string} */ address, /** @type {string=} */ protocol) {
          super(address, protocol, socket);
          watch(this);
        }
      },
      getData: () => this.#online.then(() => data && sdk.encode(data)),
      timeout: PATIENCE_MS,
      minReconnectDelay: 50,
      maxReconnectDelay: 500,
      ...options,
    });
    this.events = record(this.sdk, ["connecting", "connected", "disconnected", "message", ...CHANNEL_EVENTS]);
    sdk.test.after(() => this.sdk.disconnect());
    this.sdk.connect();
    this.events.connecting.take();
  }

  /**
   * Starts to subscribe.
   * @param {string} channel
   * @param {import("centrifuge").SubscriptionOptions} [options]
   */
  request(channel, options = {}) {
    const delays = { minResubscribeDelay: 50, maxResubscribeDelay: 500 };
    const sdk = this.sdk.newSubscription(channel, { ...delays, ...options });
    const events = record(sdk, CHANNEL_EVENTS);
    sdk.subscribe();
    events.subscribing.take();
    return { sdk, events };
  }

  /**
   * @param {string} channel
   * @param {import("centrifuge").SubscriptionOptions} [options]
   */
  async subscribe(channel, options) {
    const subscription = this.request(channel, options);
    return { ...subscription, result: await subscription.events.subscribed.next() };
  }

  /**
   * Returns the code with which a subscription is refused for good.
   * @param {string} channel
   * @param {import("centrifuge").SubscriptionOptions} [options]
   */
  async refusal(channel, options) {
    const { sdk, events } = this.request(channel, options);
    const { code } = await events.unsubscribed.next();
    assert.deepEqual(events.subscribed.take(), []);
    this.sdk.removeSubscription(sdk);
    return code;
  }

  /**
   * Cuts the connection as a network would, and lets the SDK return once `meanwhile` is done.
   * @param {() => Promise<unknown>} meanwhile
   */
  async offline(meanwhile) {
    this.#online = this.events.connecting.next().then(meanwhile);
    this.#socket?.terminate();
    await this.#online;
    await this.events.connected.next();
  }

  /**
   * Reads nothing from the socket until `meanwhile` is done.
   * @param {() => Promise<unknown>} meanwhile
   */
  async stalled(meanwhile) {
    this.#socket?.pause();
    await meanwhile();
    this.#socket?.resume();
  }

  /** The WebSocket's extensions, and how many bytes it has read. */
  get wire() {
    const socket = /** @type {any} */ (this.#socket);
    return { extensions: String(socket.extensions), bytesRead: Number(socket._socket.bytesRead) };
  }

  /** Fails if the connection has ended since it was made. */
  assertUndisturbed() {
    assert.deepEqual([...this.events.connecting.take(), ...this.events.disconnected.take()], []);
  }
}

/**
 * The payloads of the next `count` publications.
 * @param {{ events: { publication: Inbox<{ data: unknown }> } }} receiver
 * @param {number} [count]
 */
export async function received({ events }, count = 1) {
  return (await events.publication.several(count)).map(({ data }) => data);
}

/**
 * What the SDK gave, in the same form for both builds: payloads parsed, and offsets as numbers.
 * @param {any} value
 * @returns {any}
 */
export function plain(value) {
  if (value instanceof Uint8Array) {
    return value.length > 0 ? JSON.parse(Buffer.from(value).toString()) : undefined;
  }
  if (typeof value !== "object" || value === null) return value;
  if (typeof value.toNumber === "function") return value.toNumber();
  if (Array.isArray(value)) return value.map(plain);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, plain(item)]));
}

/**
 * @template {string} Name
 * @param {{ on(name: any, listener: (event: any) => void): unknown }} emitter
 * @param {readonly Name[]} names
 * @returns {Record<Name, Inbox<any>>}
 */
function record(emitter, names) {
  const inboxes = names.map((name) => {
    const inbox = new Inbox(`the SDK's "${name}" event`);
    emitter.on(name, (event) => inbox.push(plain(event)));
    return [name, inbox];
  });
  return Object.fromEntries(inboxes);
}
