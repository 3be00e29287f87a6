import assert from "node:assert/strict";
import { test } from "node:test";

import { MARKUP, PHONE, assertFitsWidth, openTab, screenshot, shown } from "../harness/browser.js";
import { Gateway } from "../harness/gateway.js";

/** @typedef {import("playwright-core").Page} Page */

/**
 * @param {Page} page
 * @param {Gateway} gateway
 * @param {string} name
 */
async function join(page, gateway, name) {
  await page.goto(gateway.chatUrl);
  await page.getByLabel("Your name").fill(name);
  await inState(page, "connected");
}

/** @type {(page: Page, state: string) => Promise<void>} */
const inState = (page, state) => shown(page, "#status", new RegExp(`^${state}$`));

/** @type {(page: Page, text: string) => Promise<void>} */
async function say(page, text) {
  await page.getByPlaceholder("Message").fill(text);
  await page.keyboard.press("Enter");
}

/** @type {(page: Page, selector?: string) => Promise<string[]>} */
const texts = (page, selector = ".message") => page.locator(`${selector} p`).allTextContents();

test("two tabs chat across a restart, and each gets every message once", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const viewport = { width: 760, height: 720 };
  const [ann, bob] = [await openTab(t, { viewport }), await openTab(t, { viewport })];
  await bob.clock.install();
  await join(ann, gateway, "Ann");
  await join(bob, gateway, "Bob");
  await say(ann, "Before the restart");
  await shown(bob, ".message", "Before the restart");

  // While its clock stands still Bob's tab cannot reconnect, and so misses what follows.
  await bob.clock.pauseAt(Date.now() + 3_600_000);
  assert.equal(await gateway.stop("SIGINT"), 0);
  for (const page of [ann, bob]) await inState(page, "reconnecting");
  await say(ann, "While it is down");
  await shown(ann, "#waiting", "1 message not sent yet");
  await screenshot(ann, "chat-down");

  await gateway.start();
  await inState(ann, "connected");
  await say(ann, "Before Bob is back");
  await shown(ann, ".message", "Before Bob is back");
  await bob.clock.resume();
  await shown(bob, ".notice", "Recovered 2 messages");
  await say(bob, "After the restart");

  const missed = ["While it is down", "Before Bob is back"];
  for (const page of [ann, bob]) {
    await shown(page, ".message", "After the restart");
    assert.deepEqual(await texts(page), ["Before the restart", ...missed, "After the restart"]);
  }
  assert.deepEqual(await texts(bob, ".message:has(mark)"), missed);
  assert.deepEqual(await texts(bob, ".own"), ["After the restart"]);
  assert.deepEqual(await texts(ann, ".message:has(mark)"), []);
  await screenshot(bob, "chat-recovered");
});

test("after a crash, the page says that messages may be missing", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openTab(t);
  await join(page, gateway, "Ann");
  await say(page, "hello");
  await shown(page, ".message", "hello");

  await gateway.stop("SIGKILL");
  await gateway.start();
  await shown(page, ".notice", "Messages may be missing");
});

test("a message that is too large is not sent again", async (t) => {
  const gateway = await Gateway.start(t, { dev: true, clients: { max_message: "1KiB" } });
  const page = await openTab(t);
  await join(page, gateway, "Ann");
  await say(page, "x".repeat(1500));
  await shown(page, ".notice", "Not sent: xxx");
  await say(page, "short");
  await shown(page, ".message", "short");
});

test("on a phone and by keyboard, markup stays text and a long word fits", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openTab(t, { ...PHONE, colorScheme: "dark" });
  await page.goto(gateway.chatUrl);
  await inState(page, "connected");
  await page.locator("#text:focus").waitFor();

  await page.keyboard.press("Shift+Tab");
  await page.keyboard.insertText(MARKUP);
  await page.keyboard.press("Tab");
  await page.keyboard.insertText(MARKUP);
  await page.keyboard.press("Enter");
  await shown(page, ".message", MARKUP);
  await gateway.publish("chat", { text: "w".repeat(100) }, [MARKUP]);
  await page.locator(".message").nth(2).waitFor();

  assert.deepEqual(await texts(page), [MARKUP, "w".repeat(100), JSON.stringify([MARKUP])]);
  assert.equal(await page.locator(".own b").textContent(), MARKUP);
  assert.equal(await page.locator("img").count(), 0);
  await assertFitsWidth(page);
  await screenshot(page, "chat-phone");
});
