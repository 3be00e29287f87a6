// Runs the real gateway for a test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

import { stringify } from "smol-toml";

import { Inbox } from "./inbox.js";
import { SECRET } from "./tokens.js";

const BINARY = process.env.GATEWAY_BINARY ?? assert.fail("run this with `cargo xtask ci`");
export const API_KEY = "the tests' API key";

/** The options of a namespace in which every user may do everything. */
export const OPEN = {
  presence: true,
  join_leave: true,
  allow_subscribe_for_client: true,
  allow_publish_for_client: true,
  allow_presence_for_client: true,
  allow_history_for_client: true,
};

/**
 * The tables of the settings file, each of which replaces the harness's own. `listener` adds to
 * the one entry of `listeners`, `api` adds to its table, and `dev` is the flag.
 * @typedef {{ dev?: boolean, listener?: { tls?: object }, api?: object, [table: string]: unknown }} Settings
 */

/** `neap-gateway serve` on free ports, killed when the test ends. */
export class Gateway {
  /** @type {Inbox<string>} */
  log = new Inbox("a line of the gateway's log");
  #test;
  #home;
  #settings;
  #listener = "127.0.0.1:0";
  #api = "127.0.0.1:0";
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  /** @type {number[]} The ids of the processes that upgrades have started. */
  #successors = [];

  /**
   * @param {import("node:test").TestContext} test
   * @param {Settings} [settings]
   * @param {Record<string, string>} [files] What to write beside the settings file, by name.
   */
  static async start(test, settings = {}, files = {}) {
    const home = await mkdtemp(join(tmpdir(), "neap-"));
    const gateway = new Gateway(test, home, settings);
    test.after(async () => {
      for (const id of gateway.#successors) process.kill(id, "SIGKILL");
      await gateway.stop("SIGKILL");
      await rm(home, { recursive: true });
    });
    await gateway.#writeFiles(files);
    await gateway.start();
    return gateway;
  }

  /**
   * @param {import("node:test").TestContext} test
   * @param {string} home
   * @param {Settings} settings
   */
  constructor(test, home, settings) {
    this.#test = test;
    this.#home = home;
    this.#settings = settings;
  }

  get url() {
    const scheme = this.#settings.listener?.tls ? "wss" : "ws";
    return `${scheme}://${this.#listener}/connection/websocket`;
  }

  /** Where `dev` has the chat page. */
  get chatUrl() {
    return `http://${this.#listener}/`;
  }

  get dashboardUrl() {
    return `http://${this.#api}/`;
  }

  /** The directory with the settings file, in which the process runs. */
  get home() {
    return this.#home;
  }

  /** Starts the process. After `stop`, it comes back on the same ports and directory. */
  async start() {
    await this.#writeSettings();
    const child = this.#spawn("serve");
    this.#process = child;
    const [forListener, forApi] = ["websocket", "api"].map((name) => {
      return { name, addresses: new Inbox(`the ${name} address in the gateway's log`) };
    });
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        this.#test.diagnostic(line);
        this.log.push(line);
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
   * Changes the settings and the files beside them, and has the running process read them again.
   * @param {Settings} settings
   * @param {Record<string, string>} [files]
   */
  async reload(settings, files = {}) {
    Object.assign(this.#settings, settings);
    await this.#writeSettings();
    await this.#writeFiles(files);
    this.#process?.kill("SIGHUP");
    assert.match(await this.log.find((line) => line.includes("reload")), /reloaded/);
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
   * Keeps the process from running until `meanwhile` is done.
   * @param {() => Promise<unknown>} meanwhile
   */
  async frozen(meanwhile) {
    this.#process?.kill("SIGSTOP");
    await meanwhile();
    this.#process?.kill("SIGCONT");
  }

  /** Returns the exit code of a process that ends by itself. */
  async exited() {
    const child = this.#process;
    if (child?.exitCode === null && child.signalCode === null) await once(child, "exit");
    return child?.exitCode;
  }

  /**
   * Upgrades in place, and returns the answer. The new process runs until the test ends, and the
   * methods that send signals do not reach it.
   */
  async upgrade() {
    const answer = await this.admin("upgrade", {});
    if (answer.process) this.#successors.push(answer.process);
    return answer;
  }

  /**
   * Posts to a route below `/admin`, and returns its answer.
   * @param {string} route
   * @param {object} request
   */
  admin(route, request) {
    return this.#post(`admin/${route}`, request);
  }

  /**
   * Calls the HTTP API, and returns the result of a call that succeeded.
   * @param {string} method
   * @param {object} request
   * @returns {Promise<unknown>}
   */
  async call(method, request) {
    const { result, error } = await this.#post(`api/${method}`, request);
    assert.equal(error, undefined);
    return result;
  }

  /**
   * Publishes each of `messages` in turn.
   * @param {string} channel
   * @param {...unknown} messages
   */
  async publish(channel, ...messages) {
    for (const data of messages) await this.call("publish", { channel, data });
  }

  /**
   * Runs another command of the binary with the same settings, and returns what it printed.
   * @param {...string} words
   */
  async run(...words) {
    return (await text(this.#spawn(...words).stdout)).trim();
  }

  /**
   * @param {string} path
   * @param {object} request
   * @returns {Promise<any>}
   */
  async #post(path, request) {
    const response = await fetch(`http://${this.#api}/${path}`, {
      method: "POST",
      headers: { "X-API-Key": API_KEY, "Content-Type": "application/json" },
      body: JSON.stringify(request),
    });
    assert.equal(response.status, 200);
    return response.json();
  }

  async #writeSettings() {
    const { dev, listener, api, ...tables } = this.#settings;
    const base = { auth: { hmac_secret: SECRET }, channels: { default: OPEN } };
    const file = stringify({
      threads: 2,
      drain: { announce: "0s" },
      ...(dev ? {} : base),
      ...tables,
      listeners: [{ address: this.#listener, ...listener }],
      api: { address: this.#api, key: API_KEY, ...api },
    });
    await this.#writeFiles({ "neap.toml": file });
  }

  /** @param {Record<string, string>} files */
  async #writeFiles(files) {
    for (const [name, body] of Object.entries(files)) await writeFile(join(this.#home, name), body);
  }

  /** @param {...string} words */
  #spawn(...words) {
    const flags = ["--config", "neap.toml", ...(this.#settings.dev ? ["--dev"] : [])];
    // The caller's own `NEAP_` variables would override the file.
    return spawn(BINARY, [...words, ...flags], { cwd: this.#home, env: {} });
  }
}
