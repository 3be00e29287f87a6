import assert from "node:assert/strict";

import { Gateway } from "../harness/gateway.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { sign } from "../harness/tokens.js";

async function assertStillServed(gateway, user, client) {
  await gateway.publish(`#${user}`, "still here");
  assert.deepEqual(await received(client), ["still here"]);
  client.assertUndisturbed();
}

inBothEncodings("control through the API, and devices", {
  async "the API subscribes and unsubscribes a user"(t, sdk) {
    const gateway = await Gateway.start(t, { channels: {} });
    const ann = await sdk.login(gateway, "ann");
    await ann.events.subscribed.next();

    await gateway.call("subscribe", { user: "ann", channel: "team", data: "welcome" });
    await gateway.publish("team", "hello");
    const { channel, data } = await ann.events.subscribed.next();
    assert.deepEqual([channel, data], ["team", "welcome"]);
    assert.deepEqual(await received(ann), ["hello"]);

    await gateway.call("unsubscribe", { user: "ann", channel: "team" });
    await gateway.publish("team", "too late");
    assert.equal((await ann.events.unsubscribed.next()).channel, "team");
    await assertStillServed(gateway, "ann", ann);
  },

  async "the API ends a client's own subscription for good"(t, sdk) {
    const gateway = await Gateway.start(t);
    const room = await (await sdk.login(gateway, "ann")).subscribe("room");

    await gateway.call("unsubscribe", { user: "ann", channel: "room" });
    assert.equal((await room.events.unsubscribed.next()).code, 2000);
  },

  async "a disconnect spares the whitelist, and carries its code"(t, sdk) {
    const gateway = await Gateway.start(t);
    const [spared, kicked] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "ann")];

    await gateway.call("disconnect", { user: "ann", whitelist: [spared.id] });
    assert.equal((await kicked.events.disconnected.next()).code, 3503);
    await assertStillServed(gateway, "ann", spared);

    const disconnect = { code: 4000, reason: "come back" };
    await gateway.call("disconnect", { user: "ann", disconnect });
    assert.deepEqual(await spared.events.connecting.next(), disconnect);
    await spared.events.connected.next();
  },

  async "a block keeps out a device, or all of a user"(t, sdk) {
    const gateway = await Gateway.start(t);
    const assertRefused = async (device) => {
      const { events } = sdk.dial(gateway, { token: await sign({ sub: "ann", device }) });
      assert.equal((await events.disconnected.next()).code, 3503);
      assert.deepEqual(events.connected.take(), []);
    };
    const phone = await sdk.login(gateway, "ann", { device: "phone" });
    const laptop = await sdk.login(gateway, "ann", { device: "laptop" });

    await gateway.call("disconnect", { user: "ann", device: "phone", block_for: 3600 });
    assert.equal((await phone.events.disconnected.next()).code, 3503);
    await assertRefused("phone");
    await assertStillServed(gateway, "ann", laptop);

    await gateway.call("disconnect", { user: "ann", block_for: 3600 });
    await assertRefused("tablet");
    await sdk.login(gateway, "bob", { device: "phone" });
  },

  async "the later connection of a device replaces the earlier"(t, sdk) {
    const gateway = await Gateway.start(t);
    const earlier = await sdk.login(gateway, "ann", { device: "phone" });
    const laptop = await sdk.login(gateway, "ann", { device: "laptop" });
    const bob = await sdk.login(gateway, "bob", { device: "phone" });
    const later = await sdk.login(gateway, "ann", { device: "phone" });

    assert.equal((await earlier.events.disconnected.next()).code, 3504);
    await assertStillServed(gateway, "ann", later);
    await assertStillServed(gateway, "ann", laptop);
    await assertStillServed(gateway, "bob", bob);
  },

  async "a connection that the API expires comes back"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.connect(gateway, { getToken: () => sign({ sub: "ann" }) });

    await gateway.call("refresh", { user: "ann", expired: true });
    assert.equal((await ann.events.connecting.next()).code, 3005);
    await ann.events.connected.next();
  },

  async "the API subscribes one device, until its connection ends"(t, sdk) {
    const gateway = await Gateway.start(t, { channels: {} });
    const phone = await sdk.login(gateway, "ann", { device: "phone" });
    const laptop = await sdk.login(gateway, "ann", { device: "laptop" });

    await gateway.call("subscribe", { user: "ann", device: "phone", channel: "team" });
    await gateway.publish("team", "hello");
    assert.deepEqual(await received(phone), ["hello"]);
    await assertStillServed(gateway, "ann", laptop);

    await phone.offline(async () => {});
    assert.equal((await phone.events.unsubscribed.next()).channel, "team");
  },
});
