import assert from "node:assert/strict";
import { test } from "node:test";

import { PHONE, assertFitsWidth, screenshot, shown } from "../harness/browser.js";
import { openDashboard, submit } from "../harness/dashboard.js";
import { Gateway } from "../harness/gateway.js";
import { Redis } from "../harness/redis.js";
import { Sdk } from "../harness/sdk.js";

test("while Redis is down, the banner, the state and each error name it", async (t) => {
  const redis = await Redis.start(t);
  const page = await openDashboard(t, await Gateway.start(t, { engine: redis.settings }));

  await redis.stop();
  await shown(page, "#alerts", "This node cannot reach Redis.");
  await shown(page, "#state", "no Redis");
  await submit(page, "Name or pattern", "room");
  await submit(page, "User id", "ann");
  await submit(page, "Channel", "room");
  await submit(page, "Id or name", "ann");
  for (const area of ["#channel-result", "#user-result", "#publish-result", "#trace-problem", "#nodes-problem"]) {
    await shown(page, area, "This node cannot reach Redis");
  }
  // The page has scrolled down to the last form.
  assert.equal((await page.locator("#alerts").boundingBox())?.y, 0);
  await screenshot(page, "dashboard-no-redis");

  await redis.start();
  await shown(page, "#state", "serving");
  assert.equal(await page.locator("#alerts").textContent(), "");
});

test("a frozen node is named, also when the cluster has given it up", async (t) => {
  const engine = (await Redis.start(t)).settings;
  const [north, south] = [await Gateway.start(t, { engine, node: "north" }), await Gateway.start(t, { engine, node: "south" })];
  await new Sdk(t, "json").login(south, "ann");
  const page = await openDashboard(t, north);
  await shown(page, "#nodes td", "south");

  await south.frozen(async () => {
    await submit(page, "User id", "ann");
    await shown(page, "#user-result", "ann has 0 connections on the nodes that answer.");
    await shown(page, "#user-result .problem", "The node “south” does not answer.");
    await shown(page, "#alerts", "The node “south” does not answer.");
    await shown(page, "#nodes td", "south does not answer");
    await screenshot(page, "dashboard-frozen-node");

    // Each call waits for the frozen node, until that counts as dead.
    while (Object(await north.call("info", {})).missing_nodes);
    await submit(page, "User id", "bob");
    await shown(page, "#user-result", /bob has 0 connections.*“south” does not answer/);
  });
  await page.locator("#alerts").waitFor({ state: "hidden" });
});

test("the queues show their state and lag", async (t) => {
  const queue = await Redis.start(t);
  // While another node seems to hold the stream's lease, the messages wait.
  queue.command("SET", "commands:lease:neap", "another node");
  for (let sent = 0; sent < 3; sent++) {
    queue.command("XADD", "commands", "*", "method", "publish", "payload", '{"channel":"room","data":1}');
  }
  const gateway = await Gateway.start(t, {
    queues: { mq: queue.settings },
    backend: { events_queue: "mq:events" },
    consumers: [{ from: "mq:commands", group: "neap" }],
  });
  const page = await openDashboard(t, gateway);
  await shown(page, "#queues tr", /^mq:eventsproducerup–$/);
  await shown(page, "#queues tr", /^mq:commandsconsumer in “neap”up3 messages$/);
  queue.command("DEL", "commands:lease:neap");
  await shown(page, "#queues tr", /^mq:commands.*up0 messages$/);

  await queue.stop();
  await shown(page, "#queues tr", /^mq:commands.*down: .+–$/);
  await shown(page, "#alerts", /This node cannot use .*“mq:commands”/);
  await screenshot(page, "dashboard-queues");
  await page.setViewportSize(PHONE.viewport);
  await assertFitsWidth(page);
  await screenshot(page, "dashboard-queues-phone");
});
