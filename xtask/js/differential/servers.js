// Centrifugo and the gateway, started from one configuration.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { freePort } from "../harness/balancer.js";
import { PATIENCE_MS } from "../harness/inbox.js";

/**
 * @typedef {import("node:test").TestContext} TestContext
 * @typedef {{ address: string, call(method: string, request: object): Promise<any> }} Server
 */

const HINT = "run this with `cargo xtask ci differential`";
const GATEWAY = process.env.GATEWAY_BINARY ?? assert.fail(HINT);
const CENTRIFUGO = process.env.CENTRIFUGO ?? assert.fail(HINT);

/**
 * @param {TestContext} test
 * @param {{ http_api: { key: string } }} config
 * @returns {Promise<{ centrifugo: Server, neap: Server }>}
 */
export async function startBoth(test, config) {
  const cwd = await mkdtemp(join(tmpdir(), "neap-"));
  /** @type {import("node:child_process").ChildProcess[]} */
  const children = [];
  test.after(async () => {
    for (const child of children) if (child.kill("SIGKILL")) await once(child, "close");
    await rm(cwd, { recursive: true });
  });
  await writeFile(join(cwd, "config.json"), JSON.stringify(config));

  /** @param {(variables: Record<string, string>) => Promise<import("node:child_process").ChildProcess>} launch */
  const start = async (launch) => {
    const port = await freePort();
    const child = await launch({ CENTRIFUGO_HTTP_SERVER_ADDRESS: "127.0.0.1", CENTRIFUGO_HTTP_SERVER_PORT: `${port}` });
    children.push(child);
    return ready(`127.0.0.1:${port}`, config.http_api.key, child);
  };
  const stdio = /** @type {["ignore", "inherit", "inherit"]} */ (["ignore", "inherit", "inherit"]);
  return {
    centrifugo: await start(async (env) => spawn(CENTRIFUGO, ["--config", "config.json"], { cwd, env: { ...env, CENTRIFUGO_LOG_LEVEL: "fatal" }, stdio })),
    neap: await start(async (env) => {
      await writeFile(join(cwd, "neap.toml"), execFileSync(GATEWAY, ["import", "config.json"], { cwd, env }));
      return spawn(GATEWAY, ["serve", "--config", "neap.toml"], { cwd, env: { NEAP_API__ADDRESS: "127.0.0.1:0" }, stdio });
    }),
  };
}

/**
 * @param {string} address
 * @param {string} key
 * @param {import("node:child_process").ChildProcess} child
 * @returns {Promise<Server>}
 */
async function ready(address, key, child) {
  /** @type {Server["call"]} */
  const call = async (method, request) => {
    const options = { method: "POST", headers: { "X-API-Key": key }, body: JSON.stringify(request) };
    return (await fetch(`http://${address}/api/${method}`, options)).json();
  };
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await call("info", {}).catch(() => undefined))) {
    assert.ok(child.exitCode === null && Date.now() < deadline, `${child.spawnfile} did not start`);
    await setTimeout(20);
  }
  return { address, call };
}
