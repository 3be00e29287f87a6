import assert from "node:assert/strict";

import { Backend } from "../harness/backend.js";
import { startRedis } from "../harness/balancer.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { Inbox } from "../harness/inbox.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { inSeconds, sign } from "../harness/tokens.js";

/** Each returns the node that the client under test uses, and the one that takes the API's calls. */
const ENGINES = {
  async "one node"(t, settings) {
    const gateway = await Gateway.start(t, settings);
    return [gateway, gateway];
  },
  async "two nodes with Redis"(t, settings) {
    const engine = await startRedis(t);
    return [await Gateway.start(t, { ...settings, engine }), await Gateway.start(t, { ...settings, engine })];
  },
};

/** A `getToken` that gives out the `jti`s in turn, and a record of its calls. */
function issuer(claims, ...jtis) {
  const issued = new Inbox("a call of getToken");
  const getToken = () => {
    const jti = jtis.shift();
    issued.push(jti);
    return sign({ ...claims, jti });
  };
  return { issued, getToken };
}

for (const [engine, start] of Object.entries(ENGINES)) {
  inBothEncodings(`statuses, confirmations, moderation and rooms on ${engine}`, {
    async "statuses arrive as messages, and in full after a reconnect"(t, sdk) {
      const [near, far] = await start(t, { status: { enabled: true, offline_after: "1s" } });
      const ann = await sdk.login(near, "ann", { watch: ["bob"] });
      const assertPush = async (full, online) => {
        const { data } = await ann.events.message.next();
        const statuses = data.statuses.map((status) => [status.user, status.online]);
        assert.deepEqual([data.type, data.full, statuses], ["status", full, [["bob", online]]]);
      };
      await assertPush(true, false);

      const bob = await sdk.login(far, "bob");
      await assertPush(false, true);
      await ann.offline(async () => {});
      await assertPush(true, true);
      bob.sdk.disconnect();
      await assertPush(false, false);
    },

    async "the SDK's pong confirms a publication over each transport"(t, sdk) {
      const backend = await Backend.start(t, { events: () => ({}) });
      // No regular ping comes within the test, so only the early one can confirm.
      const settings = { backend: backend.settings, clients: { ping_interval: "1h" }, status: { confirm_within: "30s" } };
      const [near, far] = await start(t, settings);

      for (const over of ["websocket", "http_stream", ...(sdk.encoding === "json" ? ["sse"] : [])]) {
        const client = await sdk.connect(near, { over, token: await sign({ sub: over }) });
        for (const data of [1, 2]) {
          const position = await far.call("publish", { channel: `#${over}`, data, confirm: true });
          const { type, user, offset, epoch } = await backend.events.find(({ type }) => type.endsWith("delivered"));
          assert.deepEqual({ type, user, offset, epoch }, { type: "delivered", user: over, ...position });
        }
        assert.deepEqual(await received(client, 2), [1, 2]);
        client.assertUndisturbed();
      }
    },

    async "the SDK replaces a revoked connection token"(t, sdk) {
      const [near, far] = await start(t, {});
      const { issued, getToken } = issuer({ sub: "ann" }, "old", "new");
      const ann = await sdk.connect(near, { getToken });

      await far.call("revoke_token", { uid: "old", expire_at: inSeconds(3600) });
      assert.equal((await ann.events.connecting.next()).code, 3005);
      await ann.events.connected.next();
      assert.deepEqual(issued.take(), ["old", "new"]);
    },

    async "the SDK replaces a revoked subscription token, and keeps its connection"(t, sdk) {
      const [near, far] = await start(t, {});
      const ann = await sdk.login(near, "ann");
      const { issued, getToken } = issuer({ sub: "ann", channel: "$room" }, "old", "new");
      const room = await ann.subscribe("$room", { getToken });

      await far.call("revoke_token", { uid: "old", user: "ann", expire_at: inSeconds(3600) });
      await far.publish("$room", "meanwhile");
      assert.equal((await room.events.subscribing.next()).code, 2501);
      await room.events.subscribed.next();
      assert.deepEqual(issued.take(), ["old", "new"]);
      assert.deepEqual(await received(room), ["meanwhile"]);
      ann.assertUndisturbed();
    },

    async "a ban stops the SDK until it is lifted"(t, sdk) {
      const [near, far] = await start(t, {});
      const eve = await sdk.login(near, "eve");

      await far.call("block_user", { user: "eve" });
      assert.equal((await eve.events.disconnected.next()).code, 3503);
      eve.sdk.connect();
      assert.equal((await eve.events.disconnected.next()).code, 3503);
      assert.deepEqual([eve.sdk.state, eve.events.connected.take()], ["disconnected", []]);

      await far.call("unblock_user", { user: "eve" });
      eve.sdk.connect();
      await eve.events.connected.next();
    },

    async "a sender without echo sees no gap, and its deltas still apply"(t, sdk) {
      const [near, far] = await start(t, { channels: { default: { ...OPEN, echo: false, allowed_delta_types: ["fossil"] } } });
      const state = (step) => ({ step, text: "the same words again ".repeat(20) });

      for (const [channel, options] of [["whole", {}], ["deltas", { delta: "fossil" }]]) {
        const [laptop, phone] = [await sdk.login(near, "ann"), await sdk.login(far, "ann")];
        const [own, other] = [await laptop.subscribe(channel, options), await phone.subscribe(channel, options)];
        await far.publish(channel, state(1));
        // Its length differs, so a delta against it would not fit the publication before.
        await own.sdk.publish(sdk.encode({ own: true, ...state(2) }));
        await far.publish(channel, state(3));
        await far.call("publish", { channel, data: { own: true, ...state(4) }, exclude_client: laptop.id });
        await far.publish(channel, state(5), state(6));

        assert.deepEqual(await received(own, 4), [1, 3, 5, 6].map(state));
        assert.deepEqual((await received(other, 6)).map(({ step }) => step), [1, 2, 3, 4, 5, 6]);
        assert.equal(own.sdk.deltaStats().numDeltaPayloads > 0, channel === "deltas");
        assert.deepEqual([...own.events.subscribing.take(), ...own.events.error.take()], []);
        laptop.assertUndisturbed();
      }
    },

    async "a member's new state arrives as a join"(t, sdk) {
      const [near, far] = await start(t, {});
      const bob = await sdk.login(far, "bob");
      await bob.subscribe("room");
      const room = await (await sdk.login(near, "ann")).subscribe("room", { joinLeave: true });

      await far.call("update_presence", { channel: "room", user: "bob", info: { muted: true } });
      const { info } = await room.events.join.find(({ info }) => info.chanInfo);
      assert.deepEqual([info.user, info.client, info.chanInfo], ["bob", bob.id, { muted: true }]);
      assert.deepEqual(room.events.leave.take(), []);
    },
  });
}
