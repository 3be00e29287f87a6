import assert from "node:assert/strict";
import { test } from "node:test";

import { Gateway } from "../harness/gateway.js";
import { connect, subscribe } from "../harness/sdk.js";

test("on SIGTERM a client sees 3001, and it reconnects once the gateway is back", async (t) => {
  const gateway = await Gateway.start(t);
  const user = await connect(t, gateway.url);
  const room = await subscribe(user.client, "room");

  assert.equal(await gateway.stop("SIGTERM"), 0);
  assert.deepEqual(await user.connecting.next(), { code: 3001, reason: "shutdown" });

  await gateway.start();
  await user.connected.next();
  await room.subscribed.next();
  await room.subscription.publish({ text: "back" });
  assert.deepEqual((await room.publication.next()).data, { text: "back" });
  assert.deepEqual(user.disconnected.take(), []);
});
