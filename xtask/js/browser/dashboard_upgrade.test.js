import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFile, mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { screenshot, shown } from "../harness/browser.js";
import { openDashboard } from "../harness/dashboard.js";
import { Gateway } from "../harness/gateway.js";
import { Sdk } from "../harness/sdk.js";
import { sign } from "../harness/tokens.js";

/** @param {import("node:test").TestContext} t */
async function certificate(t) {
  const cwd = await mkdtemp(join(tmpdir(), "neap-"));
  t.after(() => rm(cwd, { recursive: true }));
  const words = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=neap -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", words.split(" "), { cwd, stdio: "ignore" });
  return { cert: await readFile(join(cwd, "cert"), "utf8"), key: await readFile(join(cwd, "key"), "utf8") };
}

test("an upgrade says what moved, and the page goes on with the new process", async (t) => {
  const gateway = await Gateway.start(t);
  const sdk = new Sdk(t, "json");
  for (const user of ["ann", "bob", "cyd"]) await sdk.login(gateway, user);
  const page = await openDashboard(t, gateway);
  assert.equal(await page.locator("#upgrade").isVisible(), false);

  await gateway.upgrade();
  await shown(page, "#upgrade-summary", /^Upgraded .*: 3 connections moved to the new process/);
  await shown(page, "#old-process", "The old process had nothing left to drain.");
  assert.equal(await gateway.exited(), 0);

  await sdk.login(gateway, "dan");
  await gateway.upgrade();
  await shown(page, "#upgrade-summary", "4 connections moved");
  assert.deepEqual(await page.locator("#state, #drain-summary").allTextContents(), ["serving", "None is running."]);
});

test("it shows what the old process still drains", async (t) => {
  const files = await certificate(t);
  const settings = { listener: { tls: { cert: "cert", key: "key" } }, drain: { announce: "0s", grace: "10m", deadline: "1h" } };
  const gateway = await Gateway.start(t, settings, files);
  // A TLS connection does not move, unless its listener says so.
  const ann = await new Sdk(t, "json").connect(gateway, { token: await sign({ sub: "ann" }), socket: { ca: files.cert } });
  const page = await openDashboard(t, gateway);

  await ann.stalled(async () => {
    await gateway.upgrade();
    await shown(page, "#upgrade-summary", "0 connections moved");
    await shown(page, "#old-process", "still draining 1 connection that could not move, in the phase “force”");
    await shown(page, "#state", "serving");
    await screenshot(page, "dashboard-upgrade");
  });
  await shown(page, "#old-process", "The old process has drained 1 connection");
});

test("a failed upgrade says why, also after a reload", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);

  await appendFile(join(gateway.home, "neap.toml"), "\n[misspelt]\nkey = 1\n");
  assert.equal((await gateway.upgrade()).outcome, "failed");
  await shown(page, "#upgrade-failure", /An upgrade failed .* went on serving.*misspelt/s);
  await screenshot(page, "dashboard-upgrade-failed");
  await page.reload();
  await shown(page, "#upgrade-failure", "misspelt");
});
