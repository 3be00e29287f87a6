import assert from "node:assert/strict";

import { Gateway, OPEN } from "../harness/gateway.js";
import { inBothEncodings, received } from "../harness/sdk.js";

const serve = (t, options) => Gateway.start(t, { channels: { default: { ...OPEN, ...options } } });

const state = (number) => ({ before: "é€😀".repeat(40), number: `é${number}😀`, after: "text ".repeat(40) });

inBothEncodings("deltas, filters and history for new subscribers", {
  async "every delta applies, through a recovery and a publication without history"(t, sdk) {
    const gateway = await serve(t, { allowed_delta_types: ["fossil"] });
    const [ann, bob] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
    const [room, plain] = [await ann.subscribe("room", { delta: "fossil" }), await bob.subscribe("room")];
    await gateway.publish("room", state(1), state(2));
    await gateway.call("publish", { channel: "room", data: state(3), skip_history: true });
    await gateway.publish("room", state(4));
    assert.deepEqual(await received(room, 4), [1, 2, 3, 4].map(state));
    await ann.offline(() => gateway.publish("room", state(5), state(6)));
    await room.events.subscribed.next();
    await gateway.publish("room", state(7));
    assert.deepEqual(await received(room, 3), [5, 6, 7].map(state));
    assert.deepEqual(await received(plain, 7), [1, 2, 3, 4, 5, 6, 7].map(state));
    assert.equal(room.sdk.deltaStats().numDeltaPayloads, 3);
  },

  async "a filter picks live and recovered publications, and a bad one is refused"(t, sdk) {
    const gateway = await serve(t, { allow_tags_filter: true });
    const publish = async (...numbers) => {
      for (const data of numbers) await gateway.call("publish", { channel: "room", data, tags: { n: `${data}` } });
    };
    const [ann, bob] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
    assert.equal(await ann.refusal("room", { tagsFilter: { key: "n", cmp: "eq" } }), 107);
    const high = await ann.subscribe("room", { tagsFilter: { key: "n", cmp: "gt", val: "9" } });
    const low = await bob.subscribe("room", { tagsFilter: { key: "n", cmp: "lte", val: "9" } });
    await publish(1, 10, 2, 11);
    assert.deepEqual(await received(high, 2), [10, 11]);
    await ann.offline(() => publish(3, 12, 4));
    assert.equal((await high.events.subscribed.next()).recovered, true);
    await publish(13);
    assert.deepEqual(await received(high, 2), [12, 13]);
    assert.deepEqual(await received(low, 4), [1, 2, 3, 4]);
  },

  async "with compaction, publications and joins reach the right subscription, also as deltas"(t, sdk) {
    const options = { allow_channel_compaction: true, allowed_delta_types: ["fossil"], join_leave: true, force_push_join_leave: true };
    const gateway = await serve(t, options);
    const ann = await sdk.login(gateway, "ann");
    const [hall, room] = [await ann.subscribe("hall"), await ann.subscribe("room", { delta: "fossil" })];
    // The SDK does not say in public whether it was given a number.
    assert.equal(hall.sdk._id > 0 && room.sdk._id > 0, sdk.encoding === "json");
    assert.equal((await room.events.join.next()).info.user, "ann");
    await gateway.publish("room", state(1), state(2));
    await ann.offline(() => gateway.publish("hall", 1));
    await Promise.all([hall, room].map((it) => it.events.subscribed.next()));
    await gateway.publish("hall", 2);
    assert.deepEqual(await received(room, 2), [1, 2].map(state));
    assert.deepEqual(await received(hall, 2), [1, 2]);
  },

  async "cache recovery gives only the newest publication, and only once"(t, sdk) {
    const gateway = await serve(t, { force_recovery_mode: "cache", auto_cache_recover: true });
    await gateway.publish("room", 1, 2);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");
    assert.deepEqual([room.result.recovered, await received(room)], [true, [2]]);
    for (const missed of [[3, 4], []]) {
      await ann.offline(() => gateway.publish("room", ...missed));
      assert.equal((await room.events.subscribed.next()).recovered, true);
    }
    await gateway.publish("room", 5);
    assert.deepEqual(await received(room, 2), [4, 5]);
  },

  async "a filtered subscriber gets the newest state, though all of history would not fit its queue"(t, sdk) {
    const options = { ...OPEN, force_recovery_mode: "cache", auto_cache_recover: true, allow_tags_filter: true };
    const gateway = await Gateway.start(t, { clients: { max_queue: "16KiB" }, channels: { default: options } });
    const large = [..."0123456789"].map((digit) => digit.repeat(3000));
    await gateway.publish("room", ...large);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room", { tagsFilter: { key: "n", cmp: "nex" } });
    assert.deepEqual(await received(room), large.slice(-1));
  },

  async "rewind gives a first subscribe the last publications, and a later one only what it missed"(t, sdk) {
    const gateway = await serve(t, { rewind: 2 });
    await gateway.publish("room", 1, 2, 3);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");
    assert.deepEqual(await received(room, 2), [2, 3]);
    await ann.offline(() => gateway.publish("room", 4));
    await room.events.subscribed.next();
    await gateway.publish("room", 5);
    assert.deepEqual(await received(room, 2), [4, 5]);
  },

  async "a pattern limits the names of clients, and not those of the API"(t, sdk) {
    const gateway = await serve(t, { channel_regex: "^\\p{L}+$" });
    const ann = await sdk.login(gateway, "ann");
    assert.equal(await ann.refusal("room-1"), 107);
    await assert.rejects(ann.sdk.publish("room-1", sdk.encode(1)), { code: 107 });
    const room = await ann.subscribe("küche");
    await gateway.publish("room-1", 1);
    await gateway.publish("küche", 2);
    assert.deepEqual(await received(room), [2]);
  },
});
