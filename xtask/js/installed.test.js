// The main job, for `cargo xtask installs` to ask of each binary that it has installed.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Gateway } from "./harness/gateway.js";
import { received, Sdk } from "./harness/sdk.js";

const SHUTDOWN = 3001;

test("a subscriber gets a publication, and then SIGTERM drains", async (context) => {
  const gateway = await Gateway.start(context);
  const token = await gateway.run("token", "--user", "ann");
  const client = await new Sdk(context, "json").connect(gateway, { token });
  const news = await client.subscribe("news");

  await gateway.publish("news", { text: "hello" });
  assert.deepEqual(await received(news), [{ text: "hello" }]);

  assert.equal(await gateway.stop("SIGTERM"), 0);
  assert.equal((await client.events.connecting.next()).code, SHUTDOWN);
});
