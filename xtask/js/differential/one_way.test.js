// Compares what Centrifugo and the gateway push to clients of the one-way transports.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { test } from "node:test";

import WebSocket from "ws";

import { Inbox } from "../harness/inbox.js";
import { sign } from "../harness/tokens.js";
import { isDocumented, normal } from "./differences.js";
import { configuration, ONE_WAY } from "./script.js";
import { startBoth } from "./servers.js";

/**
 * Connects, and returns the pushes as they arrive.
 * @param {string} address
 * @param {string} transport
 * @param {object} request
 * @returns {Promise<Inbox<any>>}
 */
async function follow(address, transport, request) {
  const [pushes, url] = [new Inbox("a push"), `${address}/connection/${transport}`];
  if (transport === "uni_websocket") {
    const socket = new WebSocket(`ws://${url}`).on("message", (text) => pushes.push(JSON.parse(`${text}`)));
    await once(socket, "open");
    socket.send(JSON.stringify(request));
    return pushes;
  }
  const body = JSON.stringify(request);
  const response = await (transport === "uni_sse"
    ? fetch(`http://${url}?cf_connect=${encodeURIComponent(body)}`)
    : fetch(`http://${url}`, { method: "POST", body }));
  createInterface(Readable.fromWeb(/** @type {any} */ (response.body))).on("line", (line) => {
    const text = transport === "uni_sse" ? line.match(/^data: (.*)/)?.[1] : line;
    if (text) pushes.push(JSON.parse(text));
  });
  return pushes;
}

/**
 * Returns the pushes of one connection, in which each API call is followed by one.
 * @param {import("./servers.js").Server} server
 * @param {string} transport
 * @param {object} request
 * @param {any[]} calls Each is a method and its request.
 */
async function play(server, transport, request, calls) {
  const { epoch } = (await server.call("history", { channel: "chat:a" })).result;
  const pushes = await follow(server.address, transport, JSON.parse(JSON.stringify(request).replace("CURRENT", epoch)));
  const seen = [await pushes.next()];
  for (const [method, body] of seen[0].connect ? [...calls, ["disconnect", { user: "ann" }]] : []) {
    await server.call(method, body);
    seen.push(await pushes.next());
  }
  return normal({ answer: {}, pushes: seen }, new Map([[seen[0].connect?.client, "the client"]]));
}

/** @type {(channel: string) => [string, object]} */
const publish = (channel) => ["publish", { channel, data: { text: "é" }, tags: { n: "1" } }];

for (const transport of ONE_WAY) {
  test(`Centrifugo and the gateway push alike over ${transport}`, async (t) => {
    const { centrifugo, neap } = await startBoth(t, configuration("http://127.0.0.1:1/"));
    const token = await sign({ sub: "ann" });
    for (const server of [centrifugo, neap, centrifugo, neap]) await server.call(...publish("chat:a"));

    const cases = [
      [{}],
      [{ token: "wrong" }],
      [{ token: await sign({ sub: "ann", exp: 1 }) }],
      [{ token, subs: { "unknown:a": {} } }],
      [{ token, subs: { "closed:a": {}, plain: {} } }, publish("plain")],
      [{ token, subs: { "chat:a": { recover: true, epoch: "CURRENT", offset: 1 } } }, publish("chat:a")],
      [{ token, subs: { "chat:a": { recover: true, epoch: "other", offset: 1 } } }, publish("chat:a")],
      [
        { token: await sign({ sub: "ann", channels: ["closed:a"] }) },
        publish("closed:a"),
        ["subscribe", { user: "ann", channel: "chat:a", data: [1] }],
        publish("chat:a"),
        ["unsubscribe", { user: "ann", channel: "closed:a" }],
      ],
    ];
    for (const [request, ...calls] of cases) {
      const [theirs, ours] = await Promise.all([centrifugo, neap].map((it) => play(it, transport, request, calls)));
      assert.ok(isDocumented({}, theirs, ours), JSON.stringify({ request, theirs, ours }));
    }
  });
}
