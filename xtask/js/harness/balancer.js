// Redis, and the load balancers that stand in front of several gateways.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { PATIENCE_MS } from "./inbox.js";

/**
 * @typedef {import("node:test").TestContext} TestContext
 * @typedef {{ program: string, flags: string[], settings: string }} Setup
 */

/** @type {Record<string, (address: string, nodes: string[]) => Setup>} Each takes the nodes in turn, for every request. */
const BALANCERS = {
  haproxy: (address, nodes) => ({
    program: "haproxy",
    flags: ["-f", "settings"],
    settings: `defaults
      mode http
      timeout connect 1m
      timeout client 1m
      timeout server 1m
    listen clients
      bind ${address}
      balance roundrobin
      ${nodes.map((node, index) => `server node${index} ${node}`).join("\n")}\n`,
  }),
  nginx: (address, nodes) => nginx(address, nodes, ""),
  "nginx with upgrades": (address, nodes) =>
    nginx(address, nodes, "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;"),
};

/**
 * Whatever `directives` does not set has its default, such as the buffering and the HTTP version.
 * @param {string} address
 * @param {string[]} nodes
 * @param {string} directives
 * @returns {Setup}
 */
function nginx(address, nodes, directives) {
  return {
    program: "nginx",
    flags: ["-e", "stderr", "-p", ".", "-c", "settings"],
    settings: `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
    http {
      access_log off;
      ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path .;`).join(" ")}
      upstream nodes { ${nodes.map((node) => `server ${node};`).join(" ")} }
      server { listen ${address}; location / { proxy_pass http://nodes; ${directives} } }
    }`,
  };
}

/**
 * Returns the balancer's address.
 * @param {TestContext} test
 * @param {"haproxy" | "nginx" | "nginx with upgrades"} name
 * @param {{ url: string }[]} gateways
 */
export function startBalancer(test, name, gateways) {
  const nodes = gateways.map(({ url }) => new URL(url).host);
  return start(test, (port) => BALANCERS[name](`127.0.0.1:${port}`, nodes));
}

/**
 * Returns the gateway's `engine` table.
 * @param {TestContext} test
 */
export async function startRedis(test) {
  const setup = (/** @type {number} */ port) => ({ program: "redis-server", flags: ["settings"], settings: `bind 127.0.0.1\nport ${port}\nsave ""` });
  return { kind: "redis", url: `redis://${await start(test, setup)}` };
}

/** For a program that does not say which port it has got for port 0. */
export async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (probe.address());
  await once(probe.close(), "close");
  return port;
}

/**
 * @param {TestContext} test
 * @param {(port: number) => Setup} setup
 */
async function start(test, setup) {
  const [cwd, port] = [await mkdtemp(join(tmpdir(), "neap-")), await freePort()];
  const { program, flags, settings } = setup(port);
  await writeFile(join(cwd, "settings"), settings);
  const child = spawn(program, flags, { cwd, stdio: ["ignore", "ignore", "inherit"] });
  test.after(async () => {
    if (child.kill("SIGKILL")) await once(child, "close");
    await rm(cwd, { recursive: true });
  });
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const probe = connect(port, "127.0.0.1");
    if (await once(probe, "connect").then(() => probe.destroy(), () => false)) return `127.0.0.1:${port}`;
    if (child.exitCode !== null || Date.now() > deadline) throw new Error(`${program} did not start`);
    await setTimeout(20);
  }
}
