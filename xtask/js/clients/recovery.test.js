import assert from "node:assert/strict";

import { Gateway, OPEN } from "../harness/gateway.js";
import { inBothEncodings, plain, received } from "../harness/sdk.js";

const numbers = (count) => Array.from({ length: count }, (_, index) => index + 1);

async function outcome({ events }) {
  const { wasRecovering, recovered } = await events.subscribed.next();
  assert.equal(wasRecovering, true);
  return recovered ? "recovered" : "lost";
}

inBothEncodings("history and recovery", {
  async "drops under a steady stream cause no gap and no duplicate"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");

    let [published, drops] = [0, 0];
    const publish = async () => {
      // History holds 1,000.
      while (drops < 5 && published < 1000) await gateway.publish("room", ++published);
    };
    const drop = async () => {
      for (; drops < 5; drops++) {
        await ann.offline(async () => {});
        assert.equal(await outcome(room), "recovered");
      }
    };
    await Promise.all([publish(), drop()]);

    await gateway.publish("room", "end");
    assert.deepEqual(await received(room, published + 1), [...numbers(published), "end"]);
  },

  async "what was missed is recovered, on the personal channel too"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");
    await ann.events.subscribed.next();

    for (const [channel, receiver] of [["room", room], ["#ann", ann]]) {
      await gateway.publish(channel, 1);
      assert.deepEqual(await received(receiver), [1]);
      await ann.offline(() => gateway.publish(channel, 2, 3));
      assert.deepEqual([await outcome(room), await outcome(ann)], ["recovered", "recovered"]);
      await gateway.publish(channel, 4);
      assert.deepEqual(await received(receiver, 3), [2, 3, 4]);
    }
  },

  async "one publication more than history holds is reported as not recovered"(t, sdk) {
    const gateway = await Gateway.start(t, { channels: { default: { ...OPEN, history_size: 3 } } });
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");

    await ann.offline(() => gateway.publish("room", 1, 2, 3));
    assert.equal(await outcome(room), "recovered");
    await ann.offline(() => gateway.publish("room", 4, 5, 6, 7));
    assert.equal(await outcome(room), "lost");
    await gateway.publish("room", 8);
    assert.deepEqual(await received(room, 4), [1, 2, 3, 8]);
  },

  async "more than max_queue is reported as not recovered"(t, sdk) {
    const gateway = await Gateway.start(t, { clients: { max_queue: "64KiB" } });
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");

    await ann.offline(() => gateway.publish("room", ...Array(10).fill("x".repeat(10_000))));
    assert.equal(await outcome(room), "lost");
    await gateway.publish("room", "live");
    assert.deepEqual(await received(room), ["live"]);
  },

  async "a restart is recovered from"(t, sdk) {
    const gateway = await Gateway.start(t);
    const room = await (await sdk.login(gateway, "ann")).subscribe("room");

    await gateway.publish("room", 1);
    assert.equal(await gateway.stop("SIGTERM"), 0);
    await gateway.start();
    await gateway.publish("room", 2);
    assert.equal(await outcome(room), "recovered");
    assert.deepEqual(await received(room, 2), [1, 2]);
  },

  async "a crash is reported as not recovered"(t, sdk) {
    const gateway = await Gateway.start(t);
    const room = await (await sdk.login(gateway, "ann")).subscribe("room");

    await gateway.stop("SIGKILL");
    await gateway.start();
    assert.equal(await outcome(room), "lost");
  },

  async "a new client resumes from a stored position"(t, sdk) {
    const gateway = await Gateway.start(t);
    const since = await gateway.call("publish", { channel: "room", data: 1 });
    await gateway.publish("room", 2, 3);

    const room = await (await sdk.login(gateway, "ann")).subscribe("room", { since });
    assert.equal(room.result.recovered, true);
    assert.deepEqual(await received(room, 2), [2, 3]);
  },

  async "history is read in pages, in either direction"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    await gateway.publish("room", ...numbers(5));
    const read = async (options) => plain(await ann.sdk.history("room", options));
    const page = async (options) => (await read(options)).publications.map(({ data }) => data);

    const { epoch, ...top } = await read({});
    assert.deepEqual(top, { offset: 5, publications: [] });
    assert.deepEqual(await page({ limit: -1 }), numbers(5));
    assert.deepEqual(await page({ limit: 2, since: { offset: 1, epoch } }), [2, 3]);
    assert.deepEqual(await page({ limit: 2, reverse: true }), [5, 4]);
    await assert.rejects(page({ limit: 2, since: { offset: 1, epoch: "other" } }), { code: 112 });

    await gateway.call("history_remove", { channel: "room" });
    assert.deepEqual(await read({ limit: -1 }), { epoch, offset: 5, publications: [] });
  },

  async "a reader that stalls is dropped, comes back, and has no silent gap"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");
    const padding = "x".repeat(100_000);

    // Only the kernel knows how much its buffers hold.
    let published = 0;
    await ann.stalled(async () => {
      while ((await gateway.call("presence_stats", { channel: "room" })).num_clients > 0) {
        assert.ok(published < 500, "the reader was never dropped");
        await gateway.publish("room", [++published, padding]);
      }
    });

    const result = await outcome(room);
    await gateway.publish("room", ["end"]);
    const got = [];
    await room.events.publication.find(({ data: [mark] }) => mark === "end" || !got.push(mark));
    assert.deepEqual(got, numbers(result === "recovered" ? published : got.length));
    assert.deepEqual(ann.events.disconnected.take(), []);
  },

  async "recovery and positions that are not forced go to those who ask"(t, sdk) {
    const options = { allow_subscribe_for_client: true, force_recovery: false };
    const namespaces = { asked: { ...options, allow_recovery: true, allow_positioning: true } };
    const gateway = await Gateway.start(t, { channels: { default: options, namespaces } });
    const ann = await sdk.login(gateway, "ann");

    for (const [channel, request, expected] of [
      ["asked:a", {}, [false, false]],
      ["asked:b", { positioned: true }, [true, false]],
      ["asked:c", { recoverable: true }, [true, true]],
      ["room", { positioned: true, recoverable: true }, [false, false]],
    ]) {
      const { positioned, recoverable } = (await ann.subscribe(channel, request)).result;
      assert.deepEqual([positioned, recoverable], expected, channel);
    }
  },
});
