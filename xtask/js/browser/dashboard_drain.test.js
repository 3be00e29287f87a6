import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { screenshot, shown } from "../harness/browser.js";
import { inPhase, openDashboard, submit } from "../harness/dashboard.js";
import { Gateway } from "../harness/gateway.js";
import { Redis } from "../harness/redis.js";
import { Sdk } from "../harness/sdk.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {(page: Page) => Promise<string[]>} */
const phasesPassed = (page) => page.locator("#phases .passed b").allTextContents();

/** @type {(page: Page, deadline: string) => Promise<void>} */
async function startDrain(page, deadline) {
  await page.getByRole("button", { name: "Drain this node" }).click();
  await submit(page, "Deadline", deadline);
}

test("a drain starts only when confirmed, and is followed to its end", async (t) => {
  const drain = { announce: "0s", grace: "10m", deadline: "1h" };
  const gateway = await Gateway.start(t, { node: "north", drain });
  const sdk = new Sdk(t, "json");
  const [ann] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
  const page = await openDashboard(t, gateway);
  const ask = page.getByRole("button", { name: "Drain this node" });

  await ask.click();
  await shown(page, "#drain-question", "Drain north and its 2 connections?");
  await screenshot(page, "dashboard-question");
  await page.getByRole("button", { name: "Cancel" }).click();
  await ask.click();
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
  await shown(page, "#state", "stopped");
  assert.equal(await page.locator("#alerts").textContent(), "");
  await screenshot(page, "dashboard-drained");
});

test("a drain that a signal began is followed, and a crash does not pass for its end", async (t) => {
  const gateway = await Gateway.start(t, { drain: { announce: "10m", deadline: "1h" } });
  const page = await openDashboard(t, gateway);

  const stopped = gateway.stop("SIGTERM");
  await inPhase(page, "announce");
  await page.getByRole("button", { name: "Drain this node", disabled: true }).waitFor();
  await Promise.all([stopped, gateway.stop("SIGKILL")]);
  await shown(page, "#drain-summary", "last seen in the phase “announce”");
  assert.deepEqual(await phasesPassed(page), []);

  await gateway.start();
  await page.getByRole("button", { name: "Drain this node", disabled: false }).waitFor();
  await Promise.all([gateway.stop("SIGTERM"), inPhase(page, "announce").then(() => gateway.stop("SIGINT"))]);
  await shown(page, "#drain-summary", "The drain finished");
});

test("a drain that is over at once is shown as finished", async (t) => {
  const page = await openDashboard(t, await Gateway.start(t));
  await page.getByRole("button", { name: "Drain this node" }).click();
  await page.getByRole("button", { name: "Start the drain" }).dblclick();
  await shown(page, "#drain-summary", "The drain finished");
  await page.locator("#confirm-drain").waitFor({ state: "hidden" });
  assert.equal(await page.locator("#drain-notice").textContent(), "");
});

test("a short drain of 300 clients shows its outcome every time", async (t) => {
  const gateway = await Gateway.start(t);
  const sdk = new Sdk(t, "json");
  const page = await openDashboard(t, gateway);

  for (let run = 0; run < 8; run++) {
    const clients = await Promise.all(Array.from({ length: 300 }, (_, user) => sdk.login(gateway, `u${user}`)));
    for (const client of clients) client.sdk.once("connecting", () => client.sdk.disconnect());
    assert.equal(await gateway.stop("SIGTERM"), 0);
    await shown(page, "#state", /stopped|unreachable/);
    assert.match(await page.locator("#drain-summary").innerText(), /^The drain finished/);
    await shown(page, "#drain-counts", "300 of 300");
    await gateway.start();
    await shown(page, "#state", "serving");
  }
});

test("a drain that cannot write its snapshot has failed, and says why", async (t) => {
  const gateway = await Gateway.start(t);
  await gateway.publish("room", "to be saved");
  const page = await openDashboard(t, gateway);

  await mkdir(join(gateway.home, "neap-data", "snapshot.new"));
  await startDrain(page, "");
  await shown(page, "#drain-summary.problem", /The drain failed .* snapshot: .*directory/);
  assert.equal(await gateway.exited(), 1);
  assert.ok(!(await phasesPassed(page)).includes("stop dependencies"));
  await shown(page, "#alerts", "The drain failed.");
  await screenshot(page, "dashboard-drain-failed");
});

test("a drain while Redis is down has failed, and says why", async (t) => {
  const redis = await Redis.start(t);
  const gateway = await Gateway.start(t, { engine: redis.settings });
  const page = await openDashboard(t, gateway);

  await redis.stop();
  assert.equal(await gateway.stop("SIGTERM"), 1);
  await shown(page, "#drain-summary.problem", /The drain failed .*Redis/);
});

test("a drain with a deadline of 10 ms has failed, and says why", async (t) => {
  const gateway = await Gateway.start(t);
  // The snapshot of this much history takes longer than the deadline.
  await gateway.publish("room", ...Array(200).fill("x".repeat(200_000)));
  const page = await openDashboard(t, gateway);

  await startDrain(page, "10ms");
  assert.equal(await gateway.exited(), 1);
  await shown(page, "#drain-summary.problem", /The drain failed .* snapshot: .*(time|deadline)/);
});

test("after a restart and a crash, the old outcome is marked as the previous process's", async (t) => {
  const gateway = await Gateway.start(t);
  const page = await openDashboard(t, gateway);

  await gateway.stop("SIGTERM");
  await shown(page, "#drain-summary", "The drain finished");
  await gateway.start();
  await shown(page, "#state", "serving");
  await gateway.stop("SIGKILL");
  await shown(page, "#state", "unreachable");
  await shown(page, "#drain-summary", /^At .* the process stopped answering. No drain was seen.$/);
  await shown(page, "#previous-drain", /^Previous process: The drain finished/);
  assert.deepEqual(await phasesPassed(page), []);
  await screenshot(page, "dashboard-crashed");
});

test("a wrong deadline, and a drain that another has overtaken, are explained", async (t) => {
  const gateway = await Gateway.start(t, { drain: { announce: "10m", deadline: "1h" } });
  const page = await openDashboard(t, gateway);

  for (const deadline of ["10", "0s", "soon"]) {
    await startDrain(page, deadline);
    await shown(page, "#drain-problem", "a number above zero with a unit, such as 30s");
    await page.keyboard.press("Escape");
  }
  assert.equal((await fetch(`${gateway.dashboardUrl}readyz`)).status, 200);

  await page.getByRole("button", { name: "Drain this node" }).click();
  await gateway.admin("drain", { deadline: "2h" });
  await submit(page, "Deadline", "30m");
  await shown(page, "#drain-notice", "Another drain had already begun.");
  await shown(page, "#drain-counts", "of 2 h");
});
