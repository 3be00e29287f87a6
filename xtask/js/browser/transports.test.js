import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { startBalancer, startRedis } from "../harness/balancer.js";
import { openTab } from "../harness/browser.js";
import { Gateway } from "../harness/gateway.js";
import { sign } from "../harness/tokens.js";

const SDK = fileURLToPath(new URL("../node_modules/centrifuge/dist/centrifuge.js", import.meta.url));

/**
 * Runs in the page. Returns the transport that the SDK ends up on, and what it hears of its own publication.
 * @param {{ base: string, fallback: string, token: string }} options
 */
async function chat({ base, fallback, token }) {
  const endpoints = [
    { transport: "websocket", endpoint: `${base.replace("http", "ws")}connection/websocket` },
    { transport: fallback, endpoint: `${base}connection/${fallback}` },
  ];
  const client = new (/** @type {any} */ (globalThis).Centrifuge)(endpoints, { token, emulationEndpoint: `${base}emulation` });
  const room = client.newSubscription("room");
  const connected = new Promise((resolve) => client.once("connected", resolve));
  const heard = new Promise((resolve) => room.once("publication", resolve));
  room.subscribe();
  client.connect();
  await room.ready();
  // Of several posts in a row, some reach the node that does not have the stream.
  for (let round = 0; round < 4; round++) await room.presenceStats();
  await room.publish("hello ".repeat(100));
  return [(await connected).transport, (await heard).data];
}

/**
 * Returns the origin of an empty page.
 * @param {import("node:test").TestContext} test
 */
async function startSite(test) {
  const site = createServer((_, response) => response.end("<!doctype html>")).listen(0, "127.0.0.1");
  test.after(() => site.close());
  await once(site, "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`;
}

// Unless it is told to, nginx passes no WebSocket on. For HAProxy, the gateways refuse it instead.
for (const [balancer, transports, fallback, expected] of /** @type {const} */ ([
  ["haproxy", ["websocket", "sse"], "sse", "websocket"],
  ["haproxy", ["http_stream"], "http_stream", "http_stream"],
  ["haproxy", ["sse"], "sse", "sse"],
  ["nginx", ["websocket", "http_stream"], "http_stream", "http_stream"],
  ["nginx", ["websocket", "sse"], "sse", "sse"],
])) {
  test(`a page of another origin chats over ${expected} with two nodes behind ${balancer}`, { timeout: 60_000 }, async (t) => {
    const [origin, engine] = [await startSite(t), await startRedis(t)];
    const settings = { engine, clients: { transports, compression: true, allowed_origins: [origin] } };
    const gateways = [await Gateway.start(t, settings), await Gateway.start(t, settings)];
    const base = `http://${await startBalancer(t, balancer, gateways)}/`;
    const page = await openTab(t);
    await page.goto(origin);
    await page.addScriptTag({ path: SDK });
    const result = await page.evaluate(chat, { base, fallback, token: await sign({ sub: "ann" }) });
    assert.deepEqual(result, [expected, "hello ".repeat(100)]);
  });
}
