import assert from "node:assert/strict";
import { test } from "node:test";

import { MARKUP, screenshot, shown } from "../harness/browser.js";
import { openDashboard, submit } from "../harness/dashboard.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { Redis } from "../harness/redis.js";
import { Sdk, received } from "../harness/sdk.js";

const channels = { default: OPEN, namespaces: { closed: {} } };

test("a trace shows what happens to a user on another node, and payloads only on request", async (t) => {
  const engine = (await Redis.start(t)).settings;
  const north = await Gateway.start(t, { engine, channels, node: "north" });
  const south = await Gateway.start(t, { engine, channels, node: "south" });
  const page = await openDashboard(t, north);

  await submit(page, "User id", "ann");
  await page.getByRole("button", { name: "Trace", exact: true }).click();
  await shown(page, "#trace-summary", "Tracing the user “ann”");
  const ann = await new Sdk(t, "json").login(south, "ann");
  await ann.refusal(`closed:${MARKUP}`);
  await ann.subscribe("room");
  await north.publish("room", "private");
  await shown(page, "#trace-lines [data-kind=login]", /user ann .* node south/);
  await shown(page, "#trace-lines [data-kind=refusal]", "allow_subscribe_for_client");
  await shown(page, "#trace-lines [data-kind=refusal]", MARKUP);
  await shown(page, "#trace-lines [data-kind=delivery]", "channel room");
  assert.doesNotMatch(await page.locator("#trace-lines").innerText(), /private/);
  await screenshot(page, "dashboard-trace");

  await page.getByLabel("Follow").selectOption("channel");
  await page.getByLabel("Show payloads").check();
  await submit(page, "Id or name", "room");
  await shown(page, "#trace-summary", "Tracing the channel “room”");
  await north.publish("room", "wanted");
  await shown(page, "#trace-lines code", '"wanted"');
  assert.equal(await page.locator("#trace-lines [data-kind=login], img").count(), 0);

  await south.frozen(() => shown(page, "#trace-problem", "The node “south” does not answer."));
  await shown(page, "#trace-gaps", "lines may be missing");
  await page.getByRole("button", { name: "Stop" }).click();
  await shown(page, "#trace-summary", "The trace has stopped.");
});

test("a flood of deliveries is counted as lost, and does not push a refusal out", async (t) => {
  const gateway = await Gateway.start(t, { channels });
  const ann = await new Sdk(t, "json").login(gateway, "ann");
  const room = await ann.subscribe("room");
  const page = await openDashboard(t, gateway);

  await submit(page, "Id or name", "ann");
  await shown(page, "#trace-summary", "Tracing");
  await ann.refusal("closed:a");
  await shown(page, "#trace-lines li", "refusal");

  // The page's next call is held back until the flood is over.
  /** @type {import("playwright-core").Route} */
  const held = await new Promise((resolve) => page.route("**/admin/trace", resolve, { times: 1 }));
  await gateway.call("batch", { commands: Array(800).fill({ publish: { channel: "room", data: 1 } }) });
  await received(room, 800);
  await held.continue();

  await shown(page, "#trace-gaps", /has lost 300 lines.*the latest 200 lines of each kind/);
  assert.equal(await page.locator("#trace-lines [data-kind=delivery]").count(), 200);
  assert.equal(await page.locator("#trace-lines [data-kind=refusal]").count(), 1);
});
