// Clients made with the official SDK, whose events a test can await.

import { Centrifuge } from "centrifuge";
import WebSocket from "ws";

import { Inbox } from "./inbox.js";

/**
 * Connects a client, which is disconnected when the test ends.
 * @param {import("node:test").TestContext} test
 * @param {string} url
 * @param {Partial<import("centrifuge").Options>} [options]
 */
export async function connect(test, url, options = {}) {
  const client = new Centrifuge(url, { websocket: WebSocket, ...options });
  test.after(() => client.disconnect());
  const events = record(client, ["connecting", "connected", "disconnected"]);
  client.connect();
  await events.connecting.next();
  const { client: id } = await events.connected.next();
  return { client, id, ...events };
}

/**
 * @param {Centrifuge} client
 * @param {string} channel
 */
export async function subscribe(client, channel) {
  const subscription = client.newSubscription(channel);
  const events = record(subscription, ["subscribed", "publication"]);
  subscription.subscribe();
  await events.subscribed.next();
  return { subscription, ...events };
}

/**
 * @template {string} Name
 * @param {{ on(name: any, listener: (event: any) => void): unknown }} emitter
 * @param {Name[]} names
 * @returns {Record<Name, Inbox<any>>}
 */
function record(emitter, names) {
  const inboxes = names.map((name) => {
    const inbox = new Inbox(`the SDK's "${name}" event`);
    emitter.on(name, (event) => inbox.push(event));
    return [name, inbox];
  });
  return Object.fromEntries(inboxes);
}
