import assert from "node:assert/strict";

import { Gateway } from "../harness/gateway.js";
import { inBothEncodings, received } from "../harness/sdk.js";
import { sign } from "../harness/tokens.js";

inBothEncodings("transports", {
  async "a client on an HTTP stream chats, and recovers after a restart"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.connect(gateway, { over: "http_stream", token: await sign({ sub: "ann" }) });
    const room = await ann.subscribe("room");
    await room.sdk.publish(sdk.encode("hello"));
    assert.deepEqual(await received(room), ["hello"]);
    const { connections } = await gateway.call("connections", { user: "ann" });
    assert.match(JSON.stringify(connections), /"transport":"http_stream"/);

    await gateway.stop("SIGTERM");
    assert.equal((await ann.events.connecting.next()).code, 3001);
    await gateway.start();
    await gateway.publish("room", "later");
    assert.equal((await room.events.subscribed.next()).recovered, true);
    assert.deepEqual(await received(room), ["later"]);
  },

  async "posted pongs keep a stream open"(t, sdk) {
    const gateway = await Gateway.start(t, { clients: { ping_interval: "1s", pong_timeout: "3s" } });
    const ann = await sdk.connect(gateway, { over: "http_stream", token: await sign({ sub: "ann" }) });
    // A client that never answers is closed after at most 4 s, and the second one is sure to be later.
    for (let round = 0; round < 2; round++) {
      const body = JSON.stringify({ id: 1, connect: { token: await sign({ sub: "bob" }) } });
      const mute = await fetch(`${gateway.chatUrl}connection/http_stream`, { method: "POST", body });
      assert.match(await mute.text(), /"code":3012/);
    }
    ann.assertUndisturbed();
  },

  async "compression is agreed on only when it is set, and shortens a publication"(t, sdk) {
    const text = "the same words again ".repeat(2000);
    for (const compression of [true, false]) {
      const gateway = await Gateway.start(t, { clients: { compression } });
      const ann = await sdk.login(gateway, "ann");
      const bob = await sdk.connect(gateway, {
        token: await sign({ sub: "bob" }),
        socket: { perMessageDeflate: false },
      });
      const rooms = [await ann.subscribe("room"), await bob.subscribe("room")];
      await rooms[0].sdk.publish(sdk.encode(text));
      for (const room of rooms) assert.deepEqual(await received(room), [text]);
      assert.equal(ann.wire.extensions.includes("permessage-deflate"), compression);
      assert.equal(ann.wire.bytesRead < 5000, compression);
      assert.ok(bob.wire.bytesRead > text.length);
    }
  },
});
