// Plays the same steps against Centrifugo and the gateway, and compares all that comes back.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { sign } from "../harness/tokens.js";
import { isDocumented, normal } from "./differences.js";
import { answer, configuration, steps, USERS } from "./script.js";
import { startBoth } from "./servers.js";
import { Wire } from "./wire.js";

class Player {
  /** @type {Map<string, Wire>} */
  clients = new Map();
  /** @type {Map<string, string>} The user of each client id. */
  users = new Map();

  /** @param {import("./servers.js").Server} server */
  constructor(server) {
    this.server = server;
  }

  /**
   * Returns the step's answer, and what each client has been pushed since the step before.
   * @param {any} step
   */
  async play(step) {
    const { user, reconnect, command, method, request } = await this.#withEpoch(step);
    /** @type {Record<string, any>} */
    const outcome = {};
    if (reconnect) {
      await this.#leave(user);
      const wire = new Wire(this.server.address, reconnect);
      this.clients.set(user, wire);
      [outcome.answer] = await wire.ask({ connect: { token: await sign({ sub: user }) } });
      this.users.set(outcome.answer.connect.client, `client of ${user}`);
    } else if (method) {
      outcome.answer = await this.server.call(method, request);
    } else {
      outcome[user] = (await this.clients.get(user)?.ask(command)) ?? [];
      outcome.answer = outcome[user].pop();
    }
    // A command returns once it has passed all earlier publications, and this one closes nobody.
    if (method || command?.publish) {
      for (const user of USERS.filter(Boolean)) await this.server.call("disconnect", { user, client: "nobody" });
    }
    for (const [name, wire] of this.clients) {
      const arrived = await wire.ask({ presence_stats: { channel: "closed:a" } });
      outcome[name] = [...(outcome[name] ?? []), ...arrived.slice(0, -1)];
    }
    return normal(outcome, this.users);
  }

  /**
   * Presence must be gone before the next step, which a mere close would not ensure.
   * @param {string} user
   */
  async #leave(user) {
    const wire = this.clients.get(user);
    for (const channel of ["chat:a", "members:a", "members:a#ann,bob"]) await wire?.ask({ unsubscribe: { channel } });
    wire?.close();
  }

  /** @param {any} step */
  async #withEpoch(step) {
    const text = JSON.stringify(step);
    if (!text.includes("CURRENT")) return step;
    const { channel } = step.request ?? Object.values(step.command)[0];
    const { result } = await this.server.call("history", { channel });
    return JSON.parse(text.replace("CURRENT", result?.epoch ?? "none"));
  }
}

for (const seed of [1, 2, 3, 4, 5]) {
  test(`Centrifugo and the gateway answer alike (seed ${seed})`, async (t) => {
    const backend = createServer(async (request, response) => {
      const [status, body] = answer(/** @type {any} */ (await json(request)));
      response.writeHead(status).end(JSON.stringify(body));
    }).listen(0, "127.0.0.1");
    t.after(() => backend.close().closeAllConnections());
    await once(backend, "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (backend.address());
    const { centrifugo, neap } = await startBoth(t, configuration(`http://127.0.0.1:${port}/`));
    const players = [new Player(centrifugo), new Player(neap)];
    t.after(() => players.forEach((player) => player.clients.forEach((wire) => wire.close())));

    const differences = [];
    for (const step of steps(seed, 400)) {
      const [theirs, ours] = await Promise.all(players.map((player) => player.play(step)));
      if (!isDocumented(step, theirs, ours)) differences.push(JSON.stringify({ step, theirs, ours }));
    }
    assert.equal(differences.length, 0, differences.slice(0, 12).join("\n"));
  });
}
