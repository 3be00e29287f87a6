import assert from "node:assert/strict";
import { test } from "node:test";

import { MARKUP, PHONE, assertFitsWidth, openTab, screenshot, shown } from "../harness/browser.js";
import { API_KEY, Gateway } from "../harness/gateway.js";
import { Sdk, received } from "../harness/sdk.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {(page: Page, gateway: Gateway) => Promise<Page>} */
async function signIn(page, gateway) {
  await page.goto(gateway.dashboardUrl);
  await page.locator("#key:focus").waitFor();
  await page.keyboard.insertText(API_KEY);
  await page.keyboard.press("Enter");
  await shown(page, "#state", "serving");
  return page;
}

/** @type {(page: Page, label: string, text: string) => Promise<void>} */
async function submit(page, label, text) {
  await page.getByRole("textbox", { name: label, exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** @type {(page: Page, selector: string) => Promise<void>} */
async function tabTo(page, selector) {
  for (let presses = 0; presses < 20; presses++) {
    await page.keyboard.press("Tab");
    if (await page.locator(`${selector}:focus`).count()) return;
  }
  assert.fail(`Tab does not lead to ${selector}`);
}

/** @type {(page: Page) => Promise<string[]>} */
const phasesPassed = (page) => page.locator("#phases .passed b").allTextContents();

/** @type {(page: Page, phase: string) => Promise<void>} */
const inPhase = (page, phase) => shown(page, "#phases [aria-current] b", phase);

test("it asks for the key, keeps it out of URLs, and forgets it", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openTab(t);
  /** @type {string[]} */
  const urls = [];
  page.on("request", (request) => urls.push(request.url()));

  await page.goto(gateway.dashboardUrl);
  await page.getByLabel("API key").fill("ключ");
  await page.keyboard.press("Enter");
  await shown(page, "[role=alert]", "does not accept this key");
  assert.equal(await page.locator("#board").isVisible(), false);
  await screenshot(page, "dashboard-key");

  await signIn(page, gateway);
  await page.reload();
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("API key").waitFor();
  assert.equal(await page.evaluate("sessionStorage.length + localStorage.length"), 0);
  const isPlain = (/** @type {string} */ url) => /^[\w./]*$/.test(url.replace(gateway.dashboardUrl, ""));
  assert.deepEqual(urls.filter((url) => !isPlain(url)), []);
});

test("the nodes and the charts show what clients do", async (t) => {
  const gateway = await Gateway.start(t, { node: "north" });
  const sdk = new Sdk(t, "json");
  for (const user of ["ann", "ann", "bob"]) await (await sdk.login(gateway, user)).subscribe("room");
  const page = await signIn(await openTab(t), gateway);

  await shown(page, "#nodes td", "north this node");
  assert.deepEqual((await page.locator("#nodes td").allTextContents()).slice(1, 5), ["3", "2", "3", "6"]);
  await shown(page, ".legend", /^3 open$/);

  // A rate shows only while something happens, so something does until all have shown.
  const moving = ["delivered", "published", "sent", "received", "opened", "closed"];
  let haveShown = false;
  const traffic = async () => {
    while (!haveShown) {
      const client = await sdk.login(gateway, "cyd");
      await client.sdk.publish("room", "hello");
      client.sdk.disconnect();
    }
  };
  const watched = moving.map((name) => shown(page, ".legend", new RegExp(`[1-9].* ${name}$`)));
  await Promise.all([traffic(), Promise.all(watched).finally(() => (haveShown = true))]);
  assert.match((await page.locator(".plot path[class=series-0]").first().getAttribute("d")) ?? "", /^M[\d.,]+L/);
});

test("a drain starts only when confirmed, and is followed to its end", async (t) => {
  const drain = { announce: "0s", grace: "10m", deadline: "1h" };
  const gateway = await Gateway.start(t, { node: "north", drain });
  const sdk = new Sdk(t, "json");
  const [ann] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
  const page = await signIn(await openTab(t), gateway);
  const ask = page.getByRole("button", { name: "Drain this node" });

  await ask.click();
  await shown(page, "dialog", "Drain north and its 2 connections?");
  await screenshot(page, "dashboard-question");
  await page.getByRole("button", { name: "Cancel" }).click();
  await ask.click();
  await submit(page, "Deadline", "soon");
  await shown(page, "dialog [role=alert]", "deadline");
  assert.equal((await fetch(`${gateway.dashboardUrl}readyz`)).status, 200);

  // A client that does not read its notice holds the drain in one phase.
  await ann.stalled(async () => {
    await submit(page, "Deadline", "30m");
    await inPhase(page, "force");
    await shown(page, "#state", "draining");
    await shown(page, "#drain-counts", /Gone1 of 2.*Notified2.*of 30 min/);
    assert.deepEqual(await phasesPassed(page), ["announce", "unbind", "notify"]);
    await screenshot(page, "dashboard-drain");
  });
  await shown(page, "#drain-summary", "The drain finished");
  await shown(page, "#drain-counts", /Gone2 of 2.*Forced0/);
  assert.equal((await phasesPassed(page)).length, 7);
  await shown(page, "#state", "unreachable");
  await screenshot(page, "dashboard-drained");
});

test("a drain that a signal began is followed, and a crash does not pass for its end", async (t) => {
  const gateway = await Gateway.start(t, { drain: { announce: "10m", deadline: "1h" } });
  const page = await signIn(await openTab(t), gateway);

  const stopped = gateway.stop("SIGTERM");
  await inPhase(page, "announce");
  await page.getByRole("button", { name: "Drain this node", disabled: true }).waitFor();
  await Promise.all([stopped, gateway.stop("SIGKILL")]);
  await shown(page, "#drain-summary", "last seen in the phase “announce”");
  assert.deepEqual(await phasesPassed(page), []);

  await gateway.start();
  await page.getByRole("button", { name: "Drain this node", disabled: false }).waitFor();
  const watched = page.waitForResponse(/drain-end/);
  await Promise.all([gateway.stop("SIGTERM"), watched.then(() => gateway.stop("SIGINT"))]);
  await shown(page, "#drain-summary", "The drain finished");
});

test("a drain that is over at once is shown as finished", async (t) => {
  const page = await signIn(await openTab(t), await Gateway.start(t));
  await page.getByRole("button", { name: "Drain this node" }).click();
  await page.getByRole("button", { name: "Start the drain" }).click();
  await shown(page, "#drain-summary", "The drain finished");
  await page.locator("dialog").waitFor({ state: "hidden" });
});

test("lookups and publishing work, and markup in names and messages stays text", async (t) => {
  const gateway = await Gateway.start(t);
  const [channel, user, device] = ["channel", "user", "device"].map((it) => it + MARKUP);
  const room = await (await new Sdk(t, "json").login(gateway, user, { device })).subscribe(channel);
  await room.sdk.publish({ text: MARKUP });
  const page = await signIn(await openTab(t), gateway);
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

test("it fits a phone, and the keyboard alone does everything", async (t) => {
  const long = "w".repeat(60);
  const gateway = await Gateway.start(t, { node: long, drain: { announce: "10m", deadline: "1h" } });
  const room = await (await new Sdk(t, "json").login(gateway, long)).subscribe(long);
  const page = await signIn(await openTab(t, { ...PHONE, colorScheme: "dark" }), gateway);
  const enter = async (/** @type {string} */ selector, /** @type {string} */ text) => {
    await tabTo(page, selector);
    await page.keyboard.insertText(text);
    await page.keyboard.press("Enter");
  };

  await enter("#publish-channel", long);
  assert.deepEqual(await received(room), [{ text: "hello" }]);
  await enter("#channel", "w*");
  await shown(page, "#channel-result button", long);
  await assertFitsWidth(page);
  await enter("#channel-result button", "");
  await shown(page, "#channel-result code", "hello");
  await enter("#user", long);
  await shown(page, "#user-result", "has 1 connection");

  // The question opens on Cancel, so Enter twice starts nothing.
  await enter("#ask-drain", "");
  await page.locator("#cancel-drain:focus").waitFor();
  await assertFitsWidth(page);
  await page.keyboard.press("Enter");
  await page.locator("#ask-drain:focus").waitFor();
  await page.keyboard.press("Enter");
  await enter("dialog .primary", "");
  await inPhase(page, "announce");
  await shown(page, "#nodes td", long);
  await assertFitsWidth(page);
  await screenshot(page, "dashboard-phone");
});
