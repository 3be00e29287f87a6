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

/** Opens a tab whose timers fire only when the test moves its clock. */
async function openPausedTab(/** @type {Parameters<typeof openTab>[0]} */ t, options = {}) {
  const page = await openTab(t, { locale: "en-GB", timezoneId: "UTC", ...options });
  await page.clock.install({ time: "2030-01-01T09:00Z" });
  await page.clock.pauseAt("2030-01-01T10:00Z");
  return page;
}

/** @type {(page: Page, ...names: string[]) => Promise<void>} */
const listed = (page, ...names) => shown(page, "#members", new RegExp(`^${names.join("").replace(/[()]/g, "\\$&")}$`));

/** Stops the process without closing its sockets. `stop` would wait for an exit. */
const freeze = (/** @type {Gateway} */ gateway) => void gateway.stop("SIGSTOP");
const thaw = (/** @type {Gateway} */ gateway) => void gateway.stop("SIGCONT");

test("two tabs chat across a restart, and each gets every message once", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const viewport = { width: 760, height: 720 };
  const [ann, bob] = [await openPausedTab(t, { viewport }), await openPausedTab(t, { viewport })];
  await ann.clock.resume();
  await join(ann, gateway, "Ann");
  await join(bob, gateway, "Bob");
  await say(ann, "Before the restart");
  await shown(bob, ".message", "Before the restart");

  // While its clock stands still Bob's tab cannot reconnect, and so misses what follows.
  assert.equal(await gateway.stop("SIGINT"), 0);
  for (const page of [ann, bob]) await inState(page, "reconnecting");
  await say(ann, "While it is down");
  await shown(ann, ".pending", "While it is down");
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

test("a reload and a later tab show the history once, with the times of sending and the same name", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openPausedTab(t);
  await page.goto(gateway.chatUrl);
  await inState(page, "connected");
  const name = await page.getByLabel("Your name").inputValue();
  for (const text of ["first", "second"]) {
    await say(page, text);
    await shown(page, ".message", text);
    await page.clock.setSystemTime("2030-01-01T10:20Z");
  }
  await gateway.publish("chat", { text: "no time" });
  await page.clock.setSystemTime("2030-01-01T10:40Z");

  await page.reload();
  const later = await page.context().newPage();
  await later.goto(gateway.chatUrl);
  for (const tab of [page, later]) {
    await inState(tab, "connected");
    assert.deepEqual(await texts(tab), ["first", "second", "no time"]);
    assert.deepEqual(await tab.locator("time").allTextContents(), ["10:00", "10:20"]);
    assert.equal(await tab.getByLabel("Your name").inputValue(), name);
  }
  assert.deepEqual(await texts(page, ".own"), ["first", "second"]);
  assert.deepEqual(await texts(later, ".own"), []);

  await page.getByLabel("Your name").fill("Ann");
  await later.getByLabel("Your name").fill("Bob");
  await page.reload();
  await listed(page, "Ann (you)", "Bob");
});

test("after a crash, the page says that messages may be missing, and loads the new history", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openPausedTab(t);
  await join(page, gateway, "Ann");
  await gateway.publish("chat", { text: "before" });
  await shown(page, ".message", "before");

  await gateway.stop("SIGKILL");
  await inState(page, "reconnecting");
  await gateway.start();
  await gateway.publish("chat", { text: "meanwhile" });
  await page.clock.resume();
  await shown(page, ".notice", "Messages may be missing");
  await gateway.publish("chat", { text: "after" });
  await shown(page, ".message", "after");
  assert.deepEqual(await texts(page), ["before", "meanwhile", "after"]);
});

test("a tab that joins during a stream of messages shows each once and in order", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openPausedTab(t);
  /** @type {string[]} */
  const sent = [];
  // Each command is held back until another message has been published.
  await page.routeWebSocket(/websocket/, (socket) => {
    const server = socket.connectToServer();
    socket.onMessage(async (command) => {
      const text = `message ${sent.length}`;
      sent.push(text);
      await gateway.publish("chat", { text });
      server.send(command);
    });
  });
  await page.goto(gateway.chatUrl);
  await shown(page, ".message", "message 5");
  assert.deepEqual(await texts(page), sent);
});

test("of a history that is too large for one reply, the newest part is shown", async (t) => {
  const gateway = await Gateway.start(t, { dev: true, clients: { max_queue: "16KiB" } });
  const sent = ["a", "b", "c", "d", "e", "f", "g"].map((letter) => letter.repeat(3000));
  await gateway.publish("chat", ...sent.map((text) => ({ text })));
  const page = await openTab(t);
  await join(page, gateway, "Ann");
  await shown(page, ".notice", "Earlier messages are not shown");
  assert.deepEqual(await texts(page), sent.slice(-3));
});

test("tabs show who is there and who is typing", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const [ann, bob] = [await openPausedTab(t), await openPausedTab(t)];
  await join(ann, gateway, "Ann");
  await join(bob, gateway, "Bob");
  await listed(ann, "Ann (you)", "Bob");
  await listed(bob, "Bob (you)", "Ann");

  await bob.getByPlaceholder("Message").fill("Hel");
  await shown(ann, "#typing", "Bob is typing");
  assert.equal(await bob.locator("#typing").textContent(), "");
  await say(bob, "Hello, Ann");
  await shown(ann, "#typing", /^$/);
  await say(ann, "Hello, Bob");
  await shown(ann, ".own", "Hello, Bob");

  await bob.getByPlaceholder("Message").fill("How");
  await shown(ann, "#typing", "Bob is typing");
  await screenshot(ann, "chat-typing");
  await bob.clock.runFor(3000);
  await shown(ann, "#typing", /^$/);

  await bob.close();
  await listed(ann, "Ann (you)");
});

test("a message to a frozen gateway is pending, and shows once when it is back", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const [ann, bob] = [await openPausedTab(t), await openPausedTab(t)];
  await join(ann, gateway, "Ann");
  await join(bob, gateway, "Bob");
  await listed(ann, "Ann (you)", "Bob");

  freeze(gateway);
  await say(ann, "Anybody there?");
  await shown(ann, ".pending", "Anybody there?");
  await ann.clock.runFor(5000);
  await inState(ann, "reconnecting");
  // Bob sends nothing, so only the missing ping tells him.
  await bob.clock.runFor(30_000);
  await inState(bob, "reconnecting");

  thaw(gateway);
  for (const page of [ann, bob]) await page.clock.resume();
  await say(ann, "Yes");
  for (const page of [ann, bob]) {
    await shown(page, ".message", "Yes");
    assert.deepEqual(await texts(page), ["Anybody there?", "Yes"]);
  }
  assert.deepEqual(await texts(ann, ".pending"), []);
});

test("a message that was published twice shows once", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openPausedTab(t);
  await page.routeWebSocket(/websocket/, (socket) => {
    const server = socket.connectToServer();
    socket.onMessage((command) => {
      server.send(command);
      if (command.includes("twice")) server.send(command);
    });
  });
  await join(page, gateway, "Ann");
  await say(page, "twice");
  await say(page, "once");
  await shown(page, ".message", "once");
  assert.deepEqual(await texts(page), ["twice", "once"]);
});

test("messages that are sent while the gateway is down outlast a reload", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openPausedTab(t);
  await join(page, gateway, "Ann");
  await gateway.stop("SIGINT");
  await inState(page, "reconnecting");
  await say(page, "one");
  await say(page, "two");
  assert.deepEqual(await texts(page, ".pending"), ["one", "two"]);

  await page.goto("about:blank");
  await gateway.start();
  await page.goto(gateway.chatUrl);
  await shown(page, ".message", "two");
  assert.deepEqual(await texts(page, ".own"), ["one", "two"]);
  assert.deepEqual(await texts(page, ".pending"), []);
});

test("a long paste is sent whole, or stays in the field with a notice", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openTab(t);
  await join(page, gateway, "Ann");
  const field = page.getByPlaceholder("Message");
  const [long, tooLong] = [`${"word ".repeat(600)}the end`, "x".repeat(10_001)];
  for (const text of [long, tooLong]) {
    await field.focus();
    await page.keyboard.insertText(text);
    await page.keyboard.press("Enter");
  }
  await shown(page, ".notice", "a message may have 10000 characters, and this has 10001");
  await shown(page, ".message", "the end");
  assert.deepEqual(await texts(page), [long]);
  assert.equal(await field.inputValue(), tooLong);
});

test("a message that the gateway refuses is marked, and holds up no other", async (t) => {
  const channels = { default: { max_publication: "512B" } };
  const gateway = await Gateway.start(t, { dev: true, clients: { max_message: "1KiB" }, channels });
  const page = await openTab(t);
  await join(page, gateway, "Ann");
  const refused = ["x".repeat(1500), "y".repeat(600)];
  for (const text of [...refused, "short"]) await say(page, text);
  await shown(page, ".message", "short");
  assert.deepEqual(await texts(page, ".refused"), refused);
  const labels = await page.locator(".refused mark").allTextContents();
  assert.deepEqual(labels, ["not sent: too large", "not sent: limit exceeded"]);
  await screenshot(page, "chat-refused");
});

test("Hebrew runs from right to left, in the field and in the message", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const page = await openTab(t, PHONE);
  await join(page, gateway, "דנה");
  await page.getByPlaceholder("Message").fill("שלום, יש לי iPhone חדש!");
  await page.locator("#text:dir(rtl)").waitFor();
  await page.keyboard.press("Enter");
  await page.locator(".message p:dir(rtl)").waitFor();
  await say(page, "A new iPhone, שלום!");
  await page.locator(".message p:dir(ltr)").waitFor();
  await screenshot(page, "chat-hebrew");
});

test("a tab that the API unsubscribes says so, and the others see it leave", async (t) => {
  const gateway = await Gateway.start(t, { dev: true });
  const [ann, bob] = [await openTab(t), await openTab(t, PHONE)];
  await join(bob, gateway, "Bob");
  const { presence } = Object(await gateway.call("presence", { channel: "chat" }));
  await join(ann, gateway, "Ann");
  await listed(ann, "Ann (you)", "Bob");

  await gateway.call("unsubscribe", { user: "", client: Object.keys(presence)[0], channel: "chat" });
  await shown(bob, ".notice", /unsubscribed this tab from “chat”.*Reload to join again/);
  await inState(bob, "disconnected");
  assert.ok(await bob.getByRole("button", { name: "Send" }).isDisabled());
  await listed(ann, "Ann (you)");
  await screenshot(bob, "chat-unsubscribed");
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
  assert.equal(await page.locator(".own bdi").textContent(), MARKUP);
  assert.equal(await page.locator("img").count(), 0);
  await assertFitsWidth(page);
  await screenshot(page, "chat-phone");
});
