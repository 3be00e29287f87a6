// The manual's recipes for nginx, with only their addresses, paths and numbers of processes changed.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Centrifuge } from "centrifuge";
import { EventSource } from "eventsource";
import WebSocket from "ws";

import { chat } from "../harness/balanced.js";
import { freePort, startRedis } from "../harness/balancer.js";
import { Gateway } from "../harness/gateway.js";
import { PATIENCE_MS } from "../harness/inbox.js";
import { sign } from "../harness/tokens.js";

// The certificate is made for each test, and `fetch` cannot be given an authority.
process.env.NODE_TLS_REJECT_UNAUTHORIZED = "0";

/** The gateways' addresses in each recipe. */
const RECIPES = {
  "one-machine": ["127.0.0.1:8000"],
  cluster: ["192.0.2.1:8000", "192.0.2.2:8000", "192.0.2.3:8000"],
};

for (const recipe of Object.keys(RECIPES)) {
  for (const transport of ["websocket", "http_stream", "sse"]) {
    test(`the SDK chats over ${transport} behind the nginx of ${recipe}`, { timeout: PATIENCE_MS }, async (t) => {
      const { base } = await start(t, recipe);
      const newClient = (_, options) => client(t, base, transport, options);
      const tokens = [await sign({ sub: "ann" }), await sign({ sub: "bob" })];
      const each = { transport, heard: "hello", present: 2 };
      assert.deepEqual(await chat({ base, fallback: transport, tokens, text: "hello", timeout: PATIENCE_MS }, newClient), [each, each]);
    });
  }

  test(`behind the nginx of ${recipe}, a page of the same host and port may connect`, { timeout: PATIENCE_MS }, async (t) => {
    const { base } = await start(t, recipe);
    const socket = new WebSocket(`${base}connection/websocket`, { origin: new URL(base).origin });
    await once(socket, "open");
    socket.terminate();
  });
}

for (const transport of ["websocket", "http_stream", "sse"]) {
  test(`a client on ${transport} moves to another node behind nginx when its own drains`, { timeout: PATIENCE_MS }, async (t) => {
    const { base, gateways } = await start(t, "cluster");
    const ann = client(t, base, transport, { token: await sign({ sub: "ann" }), emulationEndpoint: `${base}emulation` });
    const room = ann.newSubscription("room");
    room.subscribe();
    ann.connect();
    await room.ready();

    // nginx takes the nodes in order, so the last one is not the client's.
    const [left, heard] = [once(ann, "connecting"), once(room, "publication")];
    await Promise.all(gateways.slice(0, -1).map((gateway) => gateway.stop("SIGTERM")));
    assert.equal((await left)[0].code, 3001);
    await gateways.at(-1).publish("room", "later");
    assert.equal((await heard)[0].data, "later");
  });
}

function client(t, base, transport, options) {
  const endpoint = `${transport === "websocket" ? base.replace("http", "ws") : base}connection/${transport}`;
  const sdk = new Centrifuge([{ transport, endpoint }], { ...options, websocket: WebSocket, eventsource: EventSource });
  t.after(() => sdk.disconnect());
  return sdk;
}

/** Starts the recipe's gateways and its nginx. */
async function start(t, recipe) {
  const settings = recipe === "cluster" ? { engine: await startRedis(t) } : {};
  const [gateways, address] = [[], `127.0.0.1:${await freePort()}`];
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path .;`);
  let config = (await readFile(new URL(`../../../docs/${recipe}/nginx.conf`, import.meta.url), "utf8"))
    .replace(/^user .*|^worker_rlimit_nofile .*|listen \[::\].*|\/etc\/nginx\/|\/var\/log\/nginx\/|\/run\//gm, "")
    .replace(/worker_connections \d+/, "worker_connections 100")
    .replace("listen 443", `listen ${address}`)
    .replace("\nhttp {", `\nhttp { ${temporary.join(" ")}`);
  for (const node of RECIPES[recipe]) {
    gateways.push(await Gateway.start(t, settings));
    assert.ok(config.includes(node), `the recipe does not name ${node}`);
    config = config.replace(node, new URL(gateways.at(-1).url).host);
  }
  assert.doesNotMatch(config, /:8000\b/, "the recipe names a node that the test does not start");

  const cwd = await mkdtemp(join(tmpdir(), "neap-"));
  const request = "req -config /dev/null -x509 -noenc -keyout - -subj /CN=chat -newkey ec -pkeyopt ec_paramgen_curve:P-256";
  await writeFile(join(cwd, "chat.pem"), execFileSync("openssl", request.split(" "), { stdio: "pipe" }));
  await writeFile(join(cwd, "nginx.conf"), `daemon off; master_process off;\n${config}`);
  const nginx = spawn("nginx", ["-e", "stderr", "-p", cwd, "-c", "nginx.conf"], { stdio: ["ignore", "ignore", "inherit"] });
  t.after(async () => {
    if (nginx.kill("SIGKILL")) await once(nginx, "close");
    await rm(cwd, { recursive: true });
  });
  // nginx writes this file once it listens. A request would take the first node's turn.
  while (!(await readFile(join(cwd, "nginx.pid")).catch(() => false))) {
    assert.equal(nginx.exitCode, null, "nginx did not start");
    await setTimeout(20);
  }
  return { base: `https://${address}/`, gateways };
}
