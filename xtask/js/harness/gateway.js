// Runs the real gateway for a test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { Inbox } from "./inbox.js";

const BINARY = process.env.GATEWAY_BINARY ?? assert.fail("run this with `cargo xtask ci js-clients`");

/** `neap-gateway serve --dev` on free ports, killed when the test ends. */
export class Gateway {
  #test;
  #home;
  #settings;
  #listener = "127.0.0.1:0";
  #api = "127.0.0.1:0";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /**
   * @param {import("node:test").TestContext} test
   * @param {string} [settings] TOML, without `listeners` and `api`.
   */
  static async start(test, settings = "") {
    const home = await mkdtemp(join(tmpdir(), "neap-"));
    const gateway = new Gateway(test, home, settings);
    test.after(async () => {
      await gateway.stop("SIGKILL");
      await rm(home, { recursive: true });
    });
    await gateway.start();
    return gateway;
  }

  /**
   * @param {import("node:test").TestContext} test
   * @param {string} home
   * @param {string} settings
   */
  constructor(test, home, settings) {
    this.#test = test;
    this.#home = home;
    this.#settings = settings;
  }

  get url() {
    return `ws://${this.#listener}/connection/websocket`;
  }

  /** Starts the process. After `stop`, it comes back on the same ports and directory. */
  async start() {
    const listeners = `[[listeners]]\naddress = "${this.#listener}"`;
    const api = `[api]\naddress = "${this.#api}"`;
    await writeFile(join(this.#home, "neap.toml"), [this.#settings, listeners, api].join("\n"));

    // The caller's own `NEAP_` variables would override the file.
    const options = { cwd: this.#home, env: {} };
    const child = spawn(BINARY, ["serve", "--dev", "--config", "neap.toml"], options);
    this.#process = child;
    const [forListener, forApi] = ["websocket", "api"].map((name) => {
      return { name, addresses: new Inbox(`the ${name} address in the gateway's log`) };
    });
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        this.#test.diagnostic(line);
        const address = line.match(/listening.*?(127\.0\.0\.1:\d+)/)?.[1];
        for (const { name, addresses } of [forListener, forApi]) {
          if (address && line.includes(name)) addresses.push(address);
        }
      });
    }
    await once(child, "spawn");
    this.#listener = await forListener.addresses.next();
    this.#api = await forApi.addresses.next();
  }

  /**
   * Signals the process, and returns its exit code once it has gone.
   * @param {NodeJS.Signals} signal
   */
  async stop(signal) {
    const child = this.#process;
    if (child?.kill(signal)) await once(child, "close");
    return child?.exitCode;
  }

  /**
   * Calls the HTTP API, and returns the result of a call that succeeded.
   * @param {string} method
   * @param {object} request
   * @returns {Promise<unknown>}
   */
  async call(method, request) {
    const response = await fetch(`http://${this.#api}/api/${method}`, {
      method: "POST",
      headers: { "X-API-Key": "neap-dev", "Content-Type": "application/json" },
      body: JSON.stringify(request),
    });
    assert.equal(response.status, 200);
    const { result, error } = await response.json();
    assert.equal(error, undefined);
    return result;
  }
}
