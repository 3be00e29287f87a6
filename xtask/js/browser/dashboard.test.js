import assert from "node:assert/strict";
import { test } from "node:test";

import { PHONE, assertFitsWidth, openTab, screenshot, shown } from "../harness/browser.js";
import { inPhase, openDashboard, signIn } from "../harness/dashboard.js";
import { Gateway } from "../harness/gateway.js";
import { Sdk, received } from "../harness/sdk.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {(page: Page, selector: string) => Promise<void>} */
async function tabTo(page, selector) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if (await page.locator(`${selector}:focus`).count()) return;
  }
  assert.fail(`Tab does not lead to ${selector}`);
}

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

test("it keeps the key and tries again if the first requests after a reload fail", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);

  const isData = (/** @type {URL} */ url) => !/\/$|\.(js|css)$/.test(url.pathname);
  await page.route(isData, (route) => route.abort());
  await page.reload();
  await shown(page, "#alerts", "This node does not answer.");
  await page.unroute(isData);
  await shown(page, "#state", "serving");
  assert.equal(await page.locator("#alerts").textContent(), "");
});

test("it asks again for a key that the node no longer accepts", async (t) => {
  const page = await openDashboard(t, await Gateway.start(t));
  await page.evaluate("sessionStorage.setItem('neap-api-key', 'an old key')");
  await page.reload();
  await page.locator("#key:focus").waitFor();
});

test("a frozen node is unreachable until it goes on", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);
  await gateway.frozen(() => shown(page, "#state", "unreachable"));
  await shown(page, "#state", "serving");
  await shown(page, "#drain-summary", "None is running.");
  assert.equal(await page.locator("#previous-drain").textContent(), "");
});

test("plain HTTP requests are charted as closed, and not only as opened", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);

  let hasShown = false;
  const requests = async () => {
    while (!hasShown) await (await fetch(`${gateway.chatUrl}readyz`)).text();
  };
  await Promise.all([requests(), shown(page, ".legend", /[1-9].* closed$/).finally(() => (hasShown = true))]);
});

test("the busiest channels are ranked by each measure, and lead to their look-up", async (t) => {
  const gateway = await Gateway.start(t);
  const sdk = new Sdk(t, "json");
  for (const channel of ["large", ...Array(10).fill("crowded")]) {
    await (await sdk.login(gateway, "ann")).subscribe(channel);
  }
  await gateway.publish("frequent", 1, 2, 3, 4, 5);
  await gateway.publish("crowded", 1);
  await gateway.publish("large", "x".repeat(50_000));
  const page = await openDashboard(t, gateway);

  await shown(page, "#busiest th", "Bytes/s");
  const first = page.locator("#busiest tr:first-child button");
  assert.deepEqual(await first.allTextContents(), ["frequent", "crowded", "large"]);
  await first.nth(1).click();
  await shown(page, "#channel-result", "crowded has 10 subscribers.");
});

test("the nodes and the charts show what clients do", async (t) => {
  const gateway = await Gateway.start(t, { node: "north" });
  const sdk = new Sdk(t, "json");
  for (const user of ["ann", "ann", "bob"]) await (await sdk.login(gateway, user)).subscribe("room");
  const page = await openDashboard(t, gateway);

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

test("it fits a phone, and the keyboard alone does everything", async (t) => {
  const long = "w".repeat(60);
  const gateway = await Gateway.start(t, { node: long, drain: { announce: "10m", deadline: "1h" } });
  const room = await (await new Sdk(t, "json").login(gateway, long)).subscribe(long);
  const page = await openDashboard(t, gateway, { ...PHONE, colorScheme: "dark" });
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

  await enter("#trace-name", long);
  await shown(page, "#trace-summary", "Tracing");
  await gateway.publish(long, "traced");
  await shown(page, "#trace-lines li", "delivery");
  await shown(page, "#busiest button", long);
  await assertFitsWidth(page);

  // The question opens on Cancel, so Enter twice starts nothing.
  await enter("#ask-drain", "");
  await page.locator("#cancel-drain:focus").waitFor();
  await assertFitsWidth(page);
  await page.keyboard.press("Enter");
  await page.locator("#ask-drain:focus").waitFor();
  await page.keyboard.press("Enter");
  await enter("#confirm-drain .primary", "");
  await inPhase(page, "announce");
  await shown(page, "#nodes td", long);
  await assertFitsWidth(page);
  await screenshot(page, "dashboard-phone");
});
