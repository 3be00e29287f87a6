// A chat on two nodes behind a load balancer, which both Node and Chromium play over each transport.

import assert from "node:assert/strict";
import { test } from "node:test";

import { startBalancer, startRedis } from "./balancer.js";
import { Gateway } from "./gateway.js";
import { PATIENCE_MS } from "./inbox.js";
import { sign } from "./tokens.js";

/**
 * @typedef {{ base: string, fallback: string, tokens: string[], text: string, timeout: number }} Plan
 * @typedef {{ origins: string[], play(plan: Plan): Promise<unknown> }} Player
 */

// Unless it is told to, nginx passes no WebSocket on. Behind the others, the gateways refuse it instead.
const CASES = /** @type {const} */ ([
  ["haproxy", ["websocket", "sse"], "sse", "websocket"],
  ["haproxy", ["http_stream"], "http_stream", "http_stream"],
  ["haproxy", ["sse"], "sse", "sse"],
  ["nginx", ["websocket", "http_stream"], "http_stream", "http_stream"],
  ["nginx", ["websocket", "sse"], "sse", "sse"],
  ["nginx with upgrades", ["websocket", "sse"], "sse", "websocket"],
]);

/**
 * Declares a test for each balancer and transport.
 * @param {string} subject
 * @param {(test: import("node:test").TestContext) => Promise<Player>} prepare
 */
export function behindEachBalancer(subject, prepare) {
  for (const [balancer, transports, fallback, transport] of CASES) {
    test(`${subject} chats over ${transport} with two nodes behind ${balancer}`, { timeout: PATIENCE_MS }, async (t) => {
      const [{ origins, play }, engine] = [await prepare(t), await startRedis(t)];
      const settings = { engine, clients: { transports, compression: true, allowed_origins: origins } };
      const gateways = [await Gateway.start(t, settings), await Gateway.start(t, settings)];
      const base = `http://${await startBalancer(t, balancer, gateways)}/`;
      const [tokens, text] = [[await sign({ sub: "ann" }), await sign({ sub: "bob" })], "hello ".repeat(100)];
      const each = { transport, heard: text, present: 2 };
      assert.deepEqual(await play({ base, fallback, tokens, text, timeout: PATIENCE_MS }), [each, each]);
    });
  }
}

/**
 * Returns, for each user, the transport that the SDK ends up on and what it learns of the room.
 * A page gets only this function's text, so it can use nothing else of this file.
 * @param {Plan} plan
 * @param {(endpoints: any[], options: object) => any} [newClient]
 */
export async function chat(
  { base, fallback, tokens, text, timeout },
  newClient = (endpoints, options) => new (/** @type {any} */ (globalThis).Centrifuge)(endpoints, options),
) {
  const endpoints = [
    { transport: "websocket", endpoint: `${base.replace("http", "ws")}connection/websocket` },
    { transport: fallback, endpoint: `${base}connection/${fallback}` },
  ];
  const users = [];
  for (const token of tokens) {
    const client = newClient(endpoints, { token, timeout, emulationEndpoint: `${base}emulation` });
    const room = client.newSubscription("room");
    const connected = new Promise((resolve) => client.once("connected", resolve));
    const heard = new Promise((resolve) => room.once("publication", resolve));
    room.subscribe();
    client.connect();
    await room.ready();
    // Of several posts in a row, some reach the node that does not have the stream.
    for (let round = 0; round < 4; round++) await room.presenceStats();
    users.push({ room, connected, heard });
  }
  await users[0].room.publish(text);
  return Promise.all(
    users.map(async ({ room, connected, heard }) => ({
      transport: (await connected).transport,
      heard: (await heard).data,
      present: (await room.presenceStats()).numUsers,
    })),
  );
}
