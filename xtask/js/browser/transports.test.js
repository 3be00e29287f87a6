import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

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
  await room.publish("hello ".repeat(100));
  return [(await connected).transport, (await heard).data];
}

for (const [transports, fallback, expected] of /** @type {const} */ ([
  [["http_stream"], "http_stream", "http_stream"],
  [["sse"], "sse", "sse"],
  [["websocket", "sse"], "sse", "websocket"],
])) {
  test(`a page of another origin chats over ${expected}`, { timeout: 60_000 }, async (t) => {
    const site = createServer((_, response) => response.end("<!doctype html>")).listen(0, "127.0.0.1");
    t.after(() => site.close());
    await once(site, "listening");
    const origin = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`;
    const clients = { transports, compression: true, allowed_origins: [origin] };
    const gateway = await Gateway.start(t, { clients });
    const page = await openTab(t);
    await page.goto(origin);
    await page.addScriptTag({ path: SDK });
    const result = await page.evaluate(chat, { base: gateway.chatUrl, fallback, token: await sign({ sub: "ann" }) });
    assert.deepEqual(result, [expected, "hello ".repeat(100)]);
  });
}
