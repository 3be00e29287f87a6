// Runs the browser client of docs/gateway.md against the tutorial's own backend, page and settings.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cp, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { parse } from "smol-toml";

import { MARKUP, openTab, screenshot, shown } from "../harness/browser.js";
import { Gateway } from "../harness/gateway.js";
import { Inbox } from "../harness/inbox.js";
import { SECRET } from "../harness/tokens.js";
import { browserClient } from "../harness/tutorial.js";

/**
 * @typedef {import("node:test").TestContext} TestContext
 * @typedef {import("playwright-core").Page} Page
 */

const FILES = new URL("../../../docs/tutorial", import.meta.url);
const PACKAGES = new URL("../node_modules", import.meta.url);
const BACKEND_SECRET = `whsec_${randomBytes(32).toString("base64")}`;

/**
 * Runs `backend.py` in a copy of the tutorial's files, on a free port.
 * @param {TestContext} t
 */
async function startBackend(t) {
  const home = await mkdtemp(join(tmpdir(), "neap-"));
  await cp(FILES, home, { recursive: true });
  await symlink(PACKAGES, join(home, "node_modules"));
  const env = { PATH: process.env.PATH, NEAP_AUTH__HMAC_SECRET: SECRET, NEAP_BACKEND__SECRET: BACKEND_SECRET };
  const child = spawn("python3", ["backend.py", "0"], { cwd: home, env, stdio: ["ignore", "pipe", "inherit"] });
  t.after(async () => {
    if (child.kill("SIGKILL")) await once(child, "close");
    await rm(home, { recursive: true });
  });
  /** @type {Inbox<string>} */
  const output = new Inbox("a line from backend.py");
  createInterface({ input: child.stdout }).on("line", (line) => output.push(line));
  await once(child, "spawn");
  return { home, output, url: (await output.next()).replace("backend listening on ", "") };
}

/**
 * Starts the backend and the gateway, and saves `chat.js` as a reader does. Only the ports differ.
 * @param {TestContext} t
 */
async function startTutorial(t) {
  const { home, url } = await startBackend(t);
  const file = await readFile(join(home, "neap.toml"), "utf8");
  const tables = parse(file.replaceAll("http://127.0.0.1:3000", url));
  // Python answers slowly on a busy machine.
  const backend = Object.assign(tables.backend, { secret: BACKEND_SECRET, timeout: "30s" });
  const gateway = await Gateway.start(t, { ...tables, backend, api: {} });
  const client = await browserClient();
  await writeFile(join(home, "chat.js"), client.replace("ws://127.0.0.1:8000/connection/websocket", gateway.url));

  async function open() {
    const page = await openTab(t);
    await page.goto(url);
    return page;
  }
  return { gateway, open };
}

/**
 * @param {Page} page
 * @param {string} user
 * @param {string} password
 */
async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.getByRole("button", { name: "Log in" }).click();
}

/**
 * Logs in, and waits for the subscription.
 * @param {Page} page
 * @param {string} user
 * @param {string} password
 */
async function enter(page, user, password) {
  await logIn(page, user, password);
  await shown(page, "p", "* in chat:lobby");
  return page;
}

/**
 * @param {Page} page
 * @param {string} text
 */
async function say(page, text) {
  await page.getByLabel("Message").fill(text);
  await page.getByRole("button", { name: "Send" }).click();
}

test("two users chat, and their text stays text", async (t) => {
  const { open } = await startTutorial(t);
  const alice = await enter(await open(), "alice", "wonderland");
  const bob = await enter(await open(), "bob", "builder");

  await say(alice, "hello");
  for (const page of [alice, bob]) await shown(page, "p", "alice: hello");
  assert.equal(await alice.getByLabel("Message").inputValue(), "");
  await say(bob, MARKUP);
  await shown(alice, "p", `bob: ${MARKUP}`);
  await screenshot(alice, "tutorial");
});

test("a wrong password is refused, and the right one then works", async (t) => {
  const { open } = await startTutorial(t);
  const page = await open();
  await logIn(page, "bob", "guess");
  await shown(page, "p", "* disconnected (unauthorized)");
  await enter(page, "bob", "builder");
});

test("the next user of a tab does not get the token of the last", async (t) => {
  const { gateway, open } = await startTutorial(t);
  const page = await enter(await open(), "alice", "wonderland");
  await gateway.call("disconnect", { user: "alice" });
  await logIn(page, "bob", "builder");
  await say(page, "hello");
  await shown(page, "p", "bob: hello");
});

test("the page shows whatever the API publishes", async (t) => {
  const { gateway, open } = await startTutorial(t);
  const bob = await enter(await open(), "bob", "builder");

  await gateway.publish("#bob", "your order shipped");
  await shown(bob, "p", `* just for you: "your order shipped"`);
  for (const data of [{ text: "hello" }, "a string", null]) {
    await gateway.publish("chat:lobby", data);
    await shown(bob, "p", `* to the room: ${JSON.stringify(data)}`);
  }
});

test("the page says when a message was not sent", async (t) => {
  const { gateway, open } = await startTutorial(t);
  const bob = await enter(await open(), "bob", "builder");
  await gateway.call("unsubscribe", { user: "bob", channel: "chat:lobby" });
  await shown(bob, "p", "* out of the room");
  await say(bob, "hello");
  await shown(bob, "p", "* not sent");
});

test("the page recovers after a restart, and reports the gap after a crash", async (t) => {
  const { gateway, open } = await startTutorial(t);
  const bob = await enter(await open(), "bob", "builder");

  // The SDK's clock stands still, so that it cannot come back before the publication.
  await bob.clock.install({ time: 0 });
  await bob.clock.pauseAt(60_000);
  assert.equal(await gateway.stop("SIGTERM"), 0);
  await shown(bob, "p", "* connecting (shutdown)");
  await gateway.start();
  await gateway.publish("chat:lobby", { from: "alice", text: "meanwhile" });
  await bob.clock.resume();
  await shown(bob, "p", "alice: meanwhile");
  assert.equal(await bob.getByText("messages may be missing").count(), 0);

  await gateway.stop("SIGKILL");
  await gateway.start();
  await shown(bob, "p", "* messages may be missing");
});

test("the backend names a file of the web app that the reader has not saved", async (t) => {
  const { output, url } = await startBackend(t);
  const page = await openTab(t);
  await page.goto(url);
  assert.equal(await output.next(), "the web app needs chat.js, which is missing");
});
