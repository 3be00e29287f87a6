import assert from "node:assert/strict";
import { test } from "node:test";

import { MARKUP, screenshot, shown } from "../harness/browser.js";
import { openDashboard, submit } from "../harness/dashboard.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { Redis } from "../harness/redis.js";
import { Sdk, received } from "../harness/sdk.js";
import { sign } from "../harness/tokens.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {(page: Page, name: string) => Promise<void>} */
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/**
 * Presses `forward` until the last page, and returns the texts of `selector` on all pages.
 * @type {(page: Page, list: string, forward: string, selector: string) => Promise<string[][]>}
 */
async function readPages(page, list, forward, selector) {
  const group = page.getByRole("group", { name: list });
  const button = group.getByRole("button", { name: forward });
  for (const pages = []; ; await button.click()) {
    await group.getByText(`Page ${pages.length + 1}`, { exact: true }).waitFor();
    pages.push(await group.locator(selector).allTextContents());
    if (await button.isDisabled()) return pages;
  }
}

test("lookups and publishing work, and markup in names and messages stays text", async (t) => {
  const gateway = await Gateway.start(t);
  const [channel, user, device] = ["channel", "user", "device"].map((it) => it + MARKUP);
  const room = await (await new Sdk(t, "json").login(gateway, user, { device })).subscribe(channel);
  await room.sdk.publish({ text: MARKUP });
  const page = await openDashboard(t, gateway);
  const publish = async (/** @type {string} */ to, /** @type {string} */ data) => {
    await page.getByLabel("Data, as JSON").fill(data);
    await submit(page, "Channel", to);
  };

  await publish(channel, '1,"channel":"other"');
  await shown(page, "#publish-result", "The data is not JSON");
  await publish("nowhere:a", "1");
  await shown(page, "#publish-result", "Unknown channel");
  await publish(channel, '"hello"');
  await shown(page, "#publish-result", `Published to ${channel} at offset 2`);
  assert.deepEqual(await received(room, 2), [{ text: MARKUP }, "hello"]);
  await publish(channel, "12345678901234567891");
  await shown(page, "#publish-result", "offset 3");

  await submit(page, "Name or pattern", "chan*");
  await page.locator("#channel-result").getByRole("button", { name: channel }).click();
  await shown(page, "#channel-result", `${channel} has 1 subscriber.`);
  const payloads = await page.locator("#channel-result code").allTextContents();
  assert.deepEqual(payloads, ["12345678901234567891", '"hello"', JSON.stringify({ text: MARKUP })]);

  await page.locator("#channel-result").getByRole("button", { name: user }).click();
  await shown(page, "#user-result", `${user} has 1 connection.`);
  await shown(page, "#user-result dd", device);
  await shown(page, "#user-result button", channel);
  assert.equal(await page.locator("img").count(), 0);
  await screenshot(page, "dashboard-lookups");

  await submit(page, "User id", "nobody");
  await shown(page, "#user-result", "nobody has 0 connections.");
});

for (const kind of ["memory", "redis"]) {
  test(`300 members and 105 publications come in pages (${kind})`, async (t) => {
    const gateway = await Gateway.start(t, {
      engine: kind === "redis" ? (await Redis.start(t)).settings : { kind },
      channels: { default: { ...OPEN, join_leave: false } },
    });
    const sdk = new Sdk(t, "json");
    const users = Array.from({ length: 300 }, (_, index) => `user${index}`);
    await Promise.all(users.map((user) => sdk.login(gateway, user, { channels: ["room"] })));
    const messages = Array.from({ length: 105 }, (_, index) => index + 1);
    await gateway.publish("room", ...messages);
    const page = await openDashboard(t, gateway);

    await submit(page, "Name or pattern", "room");
    await shown(page, "#channel-result", "300 users on 300 connections");
    await shown(page, "#channel-result", "Offsets 105 to 96. The newest is 105");
    await screenshot(page, "dashboard-pages");
    assert.deepEqual((await readPages(page, "Presence", "Next", ".link")).flat().sort(), users.sort());
    const history = await readPages(page, "History", "Older", "code");
    assert.deepEqual(history.flat().map(Number), messages.reverse());
    await press(page, "Newer");
    await shown(page, "#channel-result", "Offsets 15 to 6.");
  });
}

test("history shows payloads as they were spelled", async (t) => {
  const gateway = await Gateway.start(t);
  const payloads = [
    '{ "b": 1.50, "2": 1e3,\n  "1": "\\u00e9", "b": 12345678901234567891 }',
    '{"data":{"data":["}", "\\"data\\":", "\\\\"]}}',
    " [ \"é\" ] ",
    "null",
    JSON.stringify("x".repeat(3000)),
  ];
  for (const payload of [...payloads, "not JSON"]) {
    await gateway.call("publish", { channel: "room", b64data: Buffer.from(payload).toString("base64"), tags: { data: "a" } });
  }
  const page = await openDashboard(t, gateway);

  await submit(page, "Name or pattern", "room");
  await press(page, "Show all 3,002 characters");
  const shownPayloads = await page.locator("#channel-result code").allTextContents();
  assert.deepEqual(shownPayloads.reverse(), [...payloads, `Base64: ${btoa("not JSON")}`]);
});

test("a double click publishes once, and a space around the name needs a confirmation", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);
  const publish = page.getByRole("button", { name: "Publish", exact: true });
  const top = async (/** @type {string} */ channel) => Object(await gateway.call("history", { channel })).offset;

  // The first click is answered before the second.
  await page.getByRole("textbox", { name: "Channel", exact: true }).fill("news");
  await publish.click();
  await shown(page, "#publish-result", "offset 1");
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  // The first is not answered before the second.
  await gateway.frozen(async () => {
    await publish.press("Enter");
    await publish.press("Enter");
  });
  await shown(page, "#publish-result", "Published");

  await submit(page, "Channel", "news ");
  await shown(page, "#consequence", "begins or ends with a space, so it is not the same as “news”");
  await screenshot(page, "dashboard-space");
  await press(page, "Cancel");
  await publish.click();
  await press(page, "Publish anyway");
  await shown(page, "#publish-result", "offset 1");
  assert.deepEqual([await top("news"), await top("news ")], [2, 1]);

  await submit(page, "Name or pattern", "news ");
  await shown(page, "#channel-result .warning", "begins or ends with a space");
});

test("a user is disconnected, blocked and unblocked, each only when confirmed", async (t) => {
  const gateway = await Gateway.start(t);
  const sdk = new Sdk(t, "json");
  const [ann, bob] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
  const page = await openDashboard(t, gateway);

  await submit(page, "User id", "ann");
  await press(page, "Block…");
  await page.keyboard.press("Escape");
  await press(page, "Disconnect…");
  await shown(page, "#question", "Disconnect “ann”?");
  await press(page, "Cancel");
  await ann.subscribe("room");
  ann.assertUndisturbed();

  await press(page, "Disconnect…");
  await press(page, "Disconnect");
  assert.equal((await ann.events.disconnected.next()).code, 3503);
  await shown(page, "#user-result", "Disconnected “ann”.");

  const returned = await sdk.login(gateway, "ann");
  await press(page, "Block…");
  await page.getByLabel("How long").selectOption("for 1 h");
  await screenshot(page, "dashboard-block");
  await press(page, "Block");
  await shown(page, "#user-result", "Blocked “ann” for 1 h.");
  assert.equal((await returned.events.disconnected.next()).code, 3503);
  const refused = sdk.dial(gateway, { token: await sign({ sub: "ann" }) });
  assert.equal((await refused.events.disconnected.next()).code, 3503);
  const [block] = Object(await gateway.call("blocks", {})).blocks;
  assert.equal(Math.round((block.expire_at - Date.now() / 1000) / 600), 6);

  await press(page, "Unblock…");
  await press(page, "Unblock");
  await shown(page, "#user-result", "Unblocked “ann”.");
  await sdk.login(gateway, "ann");
  bob.assertUndisturbed();
});

test("a user's look-up has each subscription's position, and the queued bytes", async (t) => {
  const gateway = await Gateway.start(t, { clients: { max_queue: "64MiB" } });
  const ann = await new Sdk(t, "json").login(gateway, "ann");
  const room = await ann.subscribe("room");
  await gateway.publish("room", 1, 2, 3);
  await received(room, 3);
  const page = await openDashboard(t, gateway);

  await submit(page, "User id", "ann");
  await shown(page, "#user-result dl", "Queued0 B");
  const cells = await page.locator("#user-result tr", { hasText: "room" }).locator("td").allTextContents();
  assert.deepEqual(cells, ["room", "3", room.result.streamPosition.epoch]);

  await ann.stalled(async () => {
    // This is more than the sockets' buffers hold.
    await gateway.publish("room", ...Array(20).fill("x".repeat(1_000_000)));
    await submit(page, "User id", "ann");
    await shown(page, "#user-result dl", /Queued[\d.]+ MB/);
  });
});
