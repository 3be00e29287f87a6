import assert from "node:assert/strict";

import { Gateway, OPEN } from "../harness/gateway.js";
import { inBothEncodings, plain, received } from "../harness/sdk.js";
import { SECRET } from "../harness/tokens.js";

inBothEncodings("channels", {
  async "a namespace allows only what its options say"(t, sdk) {
    const namespaces = {
      news: { presence: true, allow_subscribe_for_client: true },
      bare: { ...OPEN, presence: false, history_size: 0 },
    };
    const gateway = await Gateway.start(t, { channels: { namespaces } });
    const ann = await sdk.login(gateway, "ann");
    assert.equal(await ann.refusal("room"), 103);
    assert.equal(await ann.refusal("unknown:room"), 102);

    const { sdk: news } = await ann.subscribe("news:today");
    await assert.rejects(news.publish(sdk.encode("mine")), { code: 103 });
    for (const read of ["history", "presence", "presenceStats"]) {
      await assert.rejects(news[read]({}), { code: 103 });
      await assert.rejects(ann.sdk[read]("bare:room"), { code: 108 });
    }
    ann.assertUndisturbed();
  },

  async "what subscribers may do takes a subscription"(t, sdk) {
    const options = {
      presence: true,
      allow_subscribe_for_client: true,
      allow_publish_for_subscriber: true,
      allow_presence_for_subscriber: true,
      allow_history_for_subscriber: true,
    };
    const gateway = await Gateway.start(t, { channels: { default: options } });
    const ann = await sdk.login(gateway, "ann");
    const commands = [
      () => ann.sdk.publish("room", sdk.encode("hello")),
      () => ann.sdk.presence("room"),
      () => ann.sdk.history("room"),
    ];

    for (const command of commands) await assert.rejects(command, { code: 103 });
    await ann.subscribe("room");
    for (const command of commands) await command();
  },

  async "an anonymous client needs options of its own"(t, sdk) {
    const namespaces = { public: { ...OPEN, allow_subscribe_for_anonymous: true } };
    const auth = { hmac_secret: SECRET, allow_anonymous: true };
    const gateway = await Gateway.start(t, { auth, channels: { default: OPEN, namespaces } });
    const guest = await sdk.connect(gateway);

    assert.equal(await guest.refusal("room"), 103);
    const room = await guest.subscribe("public:room");
    await assert.rejects(room.sdk.publish(sdk.encode("hello")), { code: 103 });
    assert.deepEqual(guest.events.subscribed.take(), []);
  },

  async "a user-limited channel admits the users that it names"(t, sdk) {
    const channels = { default: { ...OPEN, allow_user_limited_channels: true } };
    const gateway = await Gateway.start(t, { channels });

    for (const user of ["ann", "bob"]) await (await sdk.login(gateway, user)).subscribe("dm#ann,bob");
    assert.equal(await (await sdk.login(gateway, "an")).refusal("dm#ann,bob"), 103);
  },

  async "a personal channel is its owner's alone, whatever the user id"(t, sdk) {
    const channels = { default: { ...OPEN, allow_user_limited_channels: true } };
    const gateway = await Gateway.start(t, { channels });
    const bob = await sdk.login(gateway, "bob");

    for (const user of ["ann", "org:ann", "ann,bob", "ann#bob", "Åsa 世界"]) {
      const [owner, channel] = [await sdk.login(gateway, user), `#${user}`];
      assert.equal(await bob.refusal(channel), 103, channel);
      await assert.rejects(bob.sdk.publish(channel, sdk.encode("from bob")), { code: 103 });
      await assert.rejects(bob.sdk.history(channel), { code: 103 });
      await assert.rejects(bob.sdk.presence(channel), { code: 103 });

      await gateway.publish(channel, "private");
      const publication = await owner.events.publication.next();
      assert.deepEqual([publication.channel, publication.data], [channel, "private"]);
    }
    assert.deepEqual(bob.events.publication.take(), []);
  },

  async "a token's channels are subscribed by the server"(t, sdk) {
    const gateway = await Gateway.start(t, { channels: {}, clients: { personal_channel: false } });
    const ann = await sdk.login(gateway, "ann", { channels: ["team"] });
    const bob = await sdk.login(gateway, "bob", { subs: { team: { data: "welcome" } } });
    await gateway.publish("team", "hello");

    for (const [user, greeting] of [[ann], [bob, "welcome"]]) {
      assert.deepEqual(await received(user), ["hello"]);
      const subscribed = user.events.subscribed.take().map(({ channel, data }) => [channel, data]);
      assert.deepEqual(subscribed, [["team", greeting]]);
    }
  },

  async "a subscription beyond max_channels is refused"(t, sdk) {
    const clients = { max_channels: 1, personal_channel: false };
    const ann = await sdk.login(await Gateway.start(t, { clients }), "ann");

    await ann.subscribe("first");
    assert.equal(await ann.refusal("second"), 106);
  },

  async "the default limits let a client subscribe to all its channels at once"(t, sdk) {
    const ann = await sdk.login(await Gateway.start(t), "ann");

    const rooms = Array.from({ length: 127 }, (_, number) => ann.subscribe(`room${number}`));
    for (const room of await Promise.all(rooms)) assert.deepEqual(room.events.error.take(), []);
    ann.assertUndisturbed();
  },

  async "presence follows who joins and who leaves"(t, sdk) {
    const gateway = await Gateway.start(t);
    const ann = await sdk.login(gateway, "ann");
    const room = await ann.subscribe("room", { joinLeave: true });
    const phone = await sdk.login(gateway, "bob", { info: { name: "Bob" } });
    const laptop = await sdk.login(gateway, "bob");
    const [onPhone, onLaptop] = [await phone.subscribe("room"), await laptop.subscribe("room")];

    const { info } = await room.events.join.find(({ info }) => info.client === phone.id);
    assert.deepEqual([info.user, info.connInfo], ["bob", { name: "Bob" }]);
    assert.equal((await room.events.join.next()).info.client, laptop.id);
    const { clients } = plain(await room.sdk.presence());
    assert.deepEqual(Object.keys(clients).sort(), [ann.id, phone.id, laptop.id].sort());
    const { user, client, connInfo } = clients[phone.id];
    assert.deepEqual([user, client, connInfo], ["bob", phone.id, { name: "Bob" }]);
    assert.deepEqual(await room.sdk.presenceStats(), { numClients: 3, numUsers: 2 });

    onPhone.sdk.unsubscribe();
    assert.equal((await room.events.leave.next()).info.client, phone.id);
    assert.deepEqual(await onLaptop.sdk.presenceStats(), { numClients: 2, numUsers: 2 });
    assert.deepEqual(onLaptop.events.leave.take(), [], "it did not ask for joins and leaves");
    laptop.sdk.disconnect();
    assert.equal((await room.events.leave.next()).info.client, laptop.id);
    assert.deepEqual(await room.sdk.presenceStats(), { numClients: 1, numUsers: 1 });
  },

  async "a namespace or a token can push joins to those who did not ask"(t, sdk) {
    const namespaces = { loud: { ...OPEN, force_push_join_leave: true } };
    const gateway = await Gateway.start(t, { channels: { default: OPEN, namespaces } });
    const override = { force_push_join_leave: { value: true } };
    const ann = await sdk.login(gateway, "ann", { subs: { team: { override } } });
    const bob = await sdk.login(gateway, "bob");

    for (const [channel, receiver] of [["team", ann], ["loud:room", await ann.subscribe("loud:room")]]) {
      await bob.subscribe(channel);
      const join = await receiver.events.join.find(({ info }) => info.user === "bob");
      assert.deepEqual([join.channel, join.info.client], [channel, bob.id]);
    }
  },

  async "the personal channel can be in a namespace"(t, sdk) {
    const [clients, channels] = [{ personal_channel: "me" }, { namespaces: { me: OPEN } }];
    const gateway = await Gateway.start(t, { clients, channels });
    const ann = await sdk.login(gateway, "ann");

    await gateway.publish("me:#ann", "private");
    assert.deepEqual(await received(ann), ["private"]);
    assert.equal(await ann.refusal("me:#bob"), 103);
  },
});
