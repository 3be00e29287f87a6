// A Redis that a test can stop, and start again on the same port.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import { freePort } from "./balancer.js";
import { Inbox } from "./inbox.js";

export class Redis {
  #port;
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {import("node:test").TestContext} test */
  static async start(test) {
    const redis = new Redis(await freePort());
    test.after(() => redis.stop());
    await redis.start();
    return redis;
  }

  /** @param {number} port */
  constructor(port) {
    this.#port = String(port);
  }

  /** The gateway's table for an engine or a queue. */
  get settings() {
    return { kind: "redis", url: `redis://127.0.0.1:${this.#port}` };
  }

  async start() {
    const child = spawn("redis-server", ["--bind", "127.0.0.1", "--port", this.#port, "--save", ""]);
    this.#process = child;
    /** @type {Inbox<string>} */
    const log = new Inbox("Redis to start");
    createInterface({ input: child.stdout }).on("line", (line) => log.push(line));
    await log.find((line) => line.includes("Ready to accept connections"));
  }

  async stop() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "close");
  }

  /** @param {...string} words */
  command(...words) {
    execFileSync("redis-cli", ["-p", this.#port, ...words]);
  }
}
