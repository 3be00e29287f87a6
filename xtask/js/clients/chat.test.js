import assert from "node:assert/strict";
import { test } from "node:test";

import { Gateway } from "../harness/gateway.js";
import { connect, subscribe } from "../harness/sdk.js";

test("a client's publication reaches every subscriber, and names its sender", async (t) => {
  const gateway = await Gateway.start(t);
  const sender = await connect(t, gateway.url);
  const other = await connect(t, gateway.url);
  const rooms = [await subscribe(sender.client, "room"), await subscribe(other.client, "room")];

  const message = { text: 'Grüße, 世界 👋\n"<b>"' };
  await rooms[0].subscription.publish(message);

  for (const room of rooms) {
    const { channel, data, info } = await room.publication.next();
    assert.deepEqual([channel, data, info.client], ["room", message, sender.id]);
  }
});

test("the API's publications arrive in order, on their own channel alone", async (t) => {
  const gateway = await Gateway.start(t);
  const { client } = await connect(t, gateway.url);
  const news = await subscribe(client, "news");
  const sport = await subscribe(client, "sport");

  for (let number = 0; number < 20; number++) {
    await gateway.call("publish", { channel: "news", data: { number } });
  }

  for (let number = 0; number < 20; number++) {
    assert.deepEqual((await news.publication.next()).data, { number });
  }
  assert.deepEqual(sport.publication.take(), []);
});
