import assert from "node:assert/strict";

import { Backend } from "../harness/backend.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { inSeconds } from "../harness/tokens.js";

inBothEncodings("an outage of the backend", {
  async "while it is down and then hangs, clients keep receiving and none gives up"(t, sdk) {
    const backend = await Backend.start(t, {
      connect: ({ data }) => ({ result: { user: data, expire_at: inSeconds(3600) } }),
      refresh: () => ({ result: { expire_at: inSeconds(3600), info: "refreshed" } }),
      subscribe: ({ channel }) => ({ result: channel === "brief" ? { expire_at: inSeconds(2) } : {} }),
      sub_refresh: () => ({ result: { expire_at: inSeconds(2) } }),
      rpc: () => ({ result: {} }),
      events: () => ({}),
    });
    const proxied = { subscribe_proxy_enabled: true, sub_refresh_proxy_enabled: true };
    const gateway = await Gateway.start(t, {
      backend: { ...backend.settings, timeout: "1s" },
      channels: { default: { ...OPEN, ...proxied } },
    });
    const [ann, bob] = await Promise.all(["ann", "bob"].map((data) => sdk.connect(gateway, { data })));
    const brief = await ann.subscribe("brief");

    /** Lets Ann's connection expire, so that the gateway has to ask the backend. */
    const expireSoon = () => gateway.call("refresh", { user: "ann", expire_at: inSeconds(2) });
    const assertReceiving = async (message) => {
      await gateway.call("broadcast", { channels: ["#ann", "brief"], data: message });
      assert.deepEqual([await received(ann), await received(brief)], [[message], [message]]);
    };

    backend.stop();
    const newcomer = sdk.dial(gateway, { data: "cat" });
    const room = bob.request("room");
    const assertRetrying = async () => {
      for (const { events } of [newcomer, room]) events.error.take();
      for (const { events } of [newcomer, room]) {
        for (const { error } of await events.error.several(2)) assert.equal(error.temporary, true);
      }
      await assert.rejects(ann.sdk.rpc("any", sdk.encode({})), { temporary: true });
    };
    await ann.sdk.send(sdk.encode("sent in the outage"));
    await assertRetrying();
    await assertReceiving("down");

    backend.hanging = true;
    await backend.start();
    await expireSoon();
    await backend.calls.refresh.next();
    await assertRetrying();
    await assertReceiving("hanging");

    backend.hanging = false;
    await newcomer.events.connected.next();
    await room.events.subscribed.next();
    // After a failed refresh, the next would be a minute away.
    await expireSoon();
    await backend.calls.refresh.next();
    await ann.sdk.rpc("any", sdk.encode({}));
    await assertReceiving("back");
    await bob.sdk.publish("room", sdk.encode("hello"));
    assert.deepEqual(await received(room), ["hello"]);

    const message = await backend.events.find(({ type }) => type === "message");
    assert.equal(message.data, "sent in the outage");
    for (const client of [ann, bob]) client.assertUndisturbed();
    assert.deepEqual([brief.events.subscribing.take(), newcomer.events.disconnected.take()], [[], []]);
  },
});
