import assert from "node:assert/strict";

import { Backend } from "../harness/backend.js";
import { Gateway, OPEN } from "../harness/gateway.js";
import { inBothEncodings, plain, received } from "../harness/sdk.js";
import { inSeconds } from "../harness/tokens.js";

async function start(t, handlers, { namespace, ...settings } = {}) {
  const backend = await Backend.start(t, handlers);
  const gateway = await Gateway.start(t, {
    backend: { ...backend.settings, ...settings },
    channels: { default: { ...OPEN, ...namespace } },
  });
  return { backend, gateway };
}

function assertHas(actual, expected) {
  assert.deepEqual(actual, { ...actual, ...expected });
}

inBothEncodings("backend calls", {
  async "the refresh calls extend a connection and a subscription, and then end them"(t, sdk) {
    let expired = false;
    const extend = () => ({ result: expired ? { expired } : { expire_at: inSeconds(2) } });
    const handlers = {
      connect: () => ({ result: { user: "ann", expire_at: inSeconds(2) } }),
      subscribe: () => ({ result: { expire_at: inSeconds(2) } }),
      refresh: extend,
      sub_refresh: () => ({ result: { expired: true } }),
    };
    const namespace = { subscribe_proxy_enabled: true, sub_refresh_proxy_enabled: true };
    const { backend, gateway } = await start(t, handlers, { namespace });
    const ann = await sdk.connect(gateway);
    const room = await ann.subscribe("room");

    assertHas(await backend.calls.sub_refresh.next(), { user: "ann", channel: "room" });
    assert.equal((await room.events.subscribing.next()).code, 2501);
    assertHas(await backend.calls.refresh.next(), { user: "ann", client: ann.id });
    ann.assertUndisturbed();
    expired = true;
    assertHas(await backend.calls.refresh.next(), { client: ann.id });
    assert.equal((await ann.events.connecting.next()).code, 3005);
  },

  async "the connect call sees the client, and decides who it is"(t, sdk) {
    const result = { user: "ann", device: "phone", data: "hi", channels: ["team"], meta: { plan: 1 } };
    const { backend, gateway } = await start(
      t,
      { connect: () => ({ result }), rpc: () => ({ result: {} }) },
      { forward_headers: ["Cookie", "x-app"], include_meta: true },
    );
    const ann = await sdk.connect(gateway, {
      data: { ticket: 7 },
      headers: { "X-App": "chat", "X-Other": "no" },
      socket: { headers: { Cookie: "session=1", Authorization: "no" } },
    });

    const { headers, ...call } = await backend.calls.connect.next();
    assertHas(call, { client: ann.id, name: "js", data: { ticket: 7 }, ip: "127.0.0.1" });
    assertHas(call, { transport: "websocket", protocol: sdk.encoding, encoding: "json" });
    assertHas(headers, { cookie: "session=1", "x-app": "chat" });
    assert.deepEqual([headers.authorization, headers["x-other"]], [undefined, undefined]);

    assert.equal(ann.data, "hi");
    const subscribed = await ann.events.subscribed.several(2);
    assert.deepEqual(subscribed.map(({ channel }) => channel).sort(), ["#ann", "team"]);
    await ann.sdk.rpc("plan", sdk.encode({}));
    assertHas(await backend.calls.rpc.next(), { user: "ann", device: "phone", meta: { plan: 1 } });
  },

  async "the connect call refuses with an error or a disconnect"(t, sdk) {
    const { gateway } = await start(t, { connect: ({ data }) => data });

    for (const [data, expected] of [
      [{ error: { code: 403, message: "no" } }, { code: 403, reason: "no" }],
      [{ disconnect: { code: 4501, reason: "banned" } }, { code: 4501, reason: "banned" }],
    ]) {
      assert.deepEqual(await sdk.dial(gateway, { data }).events.disconnected.next(), expected);
    }
  },

  async "the subscribe and publish calls approve, rewrite and refuse"(t, sdk) {
    const error = { code: 403, message: "no" };
    const handlers = {
      subscribe: ({ channel, data }) => (channel === "room" ? { result: { data } } : { error }),
      publish: ({ user, data }) => (data === "spam" ? { error } : { result: { data: { user, data } } }),
    };
    const namespace = { subscribe_proxy_enabled: true, publish_proxy_enabled: true };
    const { gateway } = await start(t, handlers, { namespace });
    const ann = await sdk.login(gateway, "ann");

    assert.equal(await ann.refusal("staff"), 403);
    const room = await ann.subscribe("room", { data: sdk.encode("knock") });
    assert.equal(room.result.data, "knock");
    await assert.rejects(room.sdk.publish(sdk.encode("spam")), error);
    await room.sdk.publish(sdk.encode("hello"));
    assert.deepEqual(await received(room), [{ user: "ann", data: "hello" }]);
  },

  async "an rpc returns the backend's result or error, and 104 without a backend"(t, sdk) {
    const error = { code: 404, message: "no such method" };
    const rpc = ({ method, data }) => (method === "double" ? { result: { data: data * 2 } } : { error });
    const ann = await sdk.login((await start(t, { rpc })).gateway, "ann");
    assert.deepEqual(plain(await ann.sdk.rpc("double", sdk.encode(21))), { data: 42 });
    await assert.rejects(ann.sdk.rpc("halve", sdk.encode(21)), error);

    const bob = await sdk.login(await Gateway.start(t), "bob");
    await assert.rejects(bob.sdk.rpc("double", sdk.encode(21)), { code: 104 });
  },

  async "with backend.binary, payloads travel in base64"(t, sdk) {
    const rpc = ({ b64data }) => ({ result: { b64data } });
    const { backend, gateway } = await start(t, { rpc }, { binary: true });
    const ann = await sdk.login(gateway, "ann");

    assert.deepEqual(plain(await ann.sdk.rpc("echo", sdk.encode([1]))), { data: [1] });
    assertHas(await backend.calls.rpc.next(), { encoding: "binary", b64data: btoa("[1]") });
  },

  async "a slow call holds up its own connection's commands, and nobody else's"(t, sdk) {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const rpc = ({ method }) => (method === "slow" ? released : { result: {} });
    const { backend, gateway } = await start(t, { rpc });
    const [ann, bob] = [await sdk.login(gateway, "ann"), await sdk.login(gateway, "bob")];
    const room = await ann.subscribe("room");

    const waiting = [ann.sdk.rpc("slow", sdk.encode({})), room.sdk.publish(sdk.encode("ann's"))];
    await backend.calls.rpc.next();
    await bob.sdk.rpc("quick", sdk.encode({}));
    await bob.sdk.publish("room", sdk.encode("bob's"));
    assert.deepEqual(await received(room), ["bob's"]);

    release({ result: {} });
    await Promise.all(waiting);
    assert.deepEqual(await received(room), ["ann's"]);
  },

  async "events tell of a connection, its messages and its end in a drain"(t, sdk) {
    const { backend, gateway } = await start(t, { events: () => ({}) });
    const ann = await sdk.login(gateway, "ann", { device: "phone" });
    for (const data of ["one", "two"]) await ann.sdk.send(sdk.encode(data));
    const events = await backend.events.several(3);
    assert.equal(await gateway.stop("SIGTERM"), 0);
    events.push(...backend.events.take());

    const summary = events.map(({ type, data, code }) => [type, data ?? code].join(" ").trim());
    assert.deepEqual(summary, ["connect", "message one", "message two", "disconnect 3001"]);
    assert.equal(new Set(events.map(({ id }) => id)).size, 4);
    for (const event of events) {
      assertHas(event, { user: "ann", device: "phone", client: ann.id, ip: "127.0.0.1" });
    }
  },
});
