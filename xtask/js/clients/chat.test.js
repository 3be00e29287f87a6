import assert from "node:assert/strict";

import { Gateway } from "../harness/gateway.js";
import { Sdk, inBothEncodings, received } from "../harness/sdk.js";

inBothEncodings("publications", {
  async "one reaches subscribers of both encodings, and names its sender"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann", { info: { name: "Ann" } });
    const rooms = [await ann.subscribe("room")];
    for (const encoding of ["json", "protobuf"]) {
      rooms.push(await (await new Sdk(t, encoding).login(gateway, "bob")).subscribe("room"));
    }

    const message = { text: 'Grüße, 世界 👋\n"<b>"' };
    await rooms[0].sdk.publish(sdk.encode(message));

    for (const room of rooms) {
      const { channel, data, offset, info } = await room.events.publication.next();
      assert.deepEqual([channel, data, offset], ["room", message, 1]);
      assert.deepEqual([info.user, info.client, info.connInfo], ["ann", ann.id, { name: "Ann" }]);
    }
  },

  async "the API's arrive in order, on their own channel alone"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const [news, sport] = [await ann.subscribe("news"), await ann.subscribe("sport")];

    const messages = Array.from({ length: 20 }, (_, number) => ({ number }));
    await gateway.publish("news", ...messages);
    await gateway.call("broadcast", { channels: ["news", "sport"], data: "all", tags: { a: "b" } });

    assert.deepEqual(await received(news, 21), [...messages, "all"]);
    const { data, tags } = await sport.events.publication.next();
    assert.deepEqual([data, tags], ["all", { a: "b" }]);
  },

  async "a repeated idempotency key delivers nothing"(t, sdk) {
    const gateway = await Gateway.start(t);
    const room = await (await sdk.login(gateway, "ann")).subscribe("room");

    for (const key of ["a", "a", "b"]) {
      await gateway.call("publish", { channel: "room", data: key, idempotency_key: key });
    }
    assert.deepEqual(await received(room, 2), ["a", "b"]);
  },

  async "none is sent after an unsubscribe"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    (await ann.subscribe("room")).sdk.unsubscribe();
    await ann.subscribe("lobby");

    const { channels } = await gateway.call("channels", {});
    assert.deepEqual(Object.keys(channels).sort(), ["#ann", "lobby"]);
  },

  async "bytes that are not JSON reach Protobuf unchanged, and JSON as null"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room");
    const bytes = Buffer.from([0, 10, 255, 128]);
    // The harness's own listener would parse the payload.
    room.sdk.removeAllListeners("publication");
    const arrived = new Promise((resolve) => room.sdk.on("publication", resolve));

    await gateway.call("publish", { channel: "room", b64data: bytes.toString("base64") });

    if (sdk.encoding === "json") assert.equal((await arrived).data, null);
    else assert.deepEqual(Buffer.from((await arrived).data), bytes);
  },
});
