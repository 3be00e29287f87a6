import assert from "node:assert/strict";
import { test } from "node:test";

import { Validator } from "@seriousme/openapi-schema-validator";

import { Backend } from "../harness/backend.js";
import { startRedis } from "../harness/balancer.js";
import { API_KEY, Gateway, OPEN } from "../harness/gateway.js";
import { PATIENCE_MS } from "../harness/inbox.js";
import { Description } from "../harness/openapi.js";
import * as rust from "../harness/rust_tables.js";
import { Sdk } from "../harness/sdk.js";
import { inSeconds, SECRET } from "../harness/tokens.js";

/** These exist only so that Centrifugo's clients are understood, or are told why not. */
const UNDESCRIBED_FIELDS = ["delta", "expression", "session", "watch"];

const STRICT = { api: { strict: true } };
const NOT_JSON = btoa("not JSON");
const ON = { value: true };
const OVERRIDE = { presence: ON, join_leave: ON, force_push_join_leave: ON, force_recovery: ON, force_positioning: ON };

/** @type {Description} */
let api;
const seenEventTypes = new Set();

/** Sends a request that must succeed, and returns the answer's body. */
async function succeed(gateway, route, body) {
  const answer = await api.send(gateway, route, { body });
  assert.deepEqual([answer.status, answer.body.error], [200, undefined], `${route}: ${JSON.stringify(answer.body)}`);
  return answer.body;
}

/** Asks for the status until it passes `test`. */
async function statusWith(gateway, test) {
  while (!test(await succeed(gateway, "GET /admin/status")));
}

/** Checks the lines of a body, up to the one that passes `isLast`. */
async function checkLines(response, schema, isLast) {
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    for (const line of lines.map((it) => JSON.parse(it))) {
      api.check(schema, line);
      if (isLast(line)) return;
    }
  }
  assert.fail("the body has ended early");
}

/** Calls every method but `batch`, so that each field of a request or a result occurs. */
async function useEveryMethod(t, send) {
  const backend = await Backend.start(t, { events: () => ({}) });
  const gateway = await Gateway.start(t, { ...STRICT, backend: backend.settings, status: { enabled: true } });
  const call = (method, request) => send(gateway, method, request);
  const [sdk, channel, expire_at] = [new Sdk(t, "json"), "room", inSeconds(3600)];
  const ann = await sdk.login(gateway, "ann", { device: "phone", info: { name: "Ann" } });
  await (await sdk.login(gateway, "bob", { b64info: NOT_JSON })).subscribe(channel);

  const options = { tags: { a: "b" }, idempotency_key: "a", version: 1, version_epoch: "a", exclude_client: ann.id };
  const since = await call("publish", { channel, data: { text: "hello" }, ...options });
  await call("publish", { channel, b64data: NOT_JSON });
  await call("publish", { channel: "#ann", data: 1, confirm: true });
  await call("broadcast", { channels: [channel, "nowhere:a"], data: 1, skip_history: true });

  const target = { user: "ann", client: ann.id, device: "phone", whitelist: ["another"] };
  await call("subscribe", { ...target, channel, expire_at, info: 1, data: 1, override: OVERRIDE, recover_since: since });
  await ann.sdk.publish(channel, "hello");
  await call("update_presence", { user: "bob", channel, b64info: NOT_JSON });
  await call("refresh", { user: "ann", expire_at, expired: false });
  await call("watch_status", { user: "ann", users: ["bob", 42] });

  await call("presence", { channel, by_user: true });
  await call("presence", { channel, cursor: (await call("presence", { channel, limit: 1 })).cursor });
  await call("presence_stats", { channel });
  await call("history", { channel, limit: -1, reverse: true });
  await call("history", { channel, limit: 1, since });
  await call("channels", { pattern: "*" });
  await call("busiest_channels", { limit: 100 });
  await call("connections", { user: "ann" });
  await call("user_status", { users: ["ann", "eve"] });
  await call("info", {});

  await call("history_remove", { channel });
  await call("unsubscribe", { user: "ann", channel });
  await call("disconnect", { user: "ann", disconnect: { code: 4501, reason: "banned" }, block_for: 1 });
  for (const user of ["eve", 42]) await call("block_user", { user, expire_at });
  await call("blocks", { cursor: (await call("blocks", { limit: 1 })).cursor });
  await call("unblock_user", { user: "eve" });
  await call("revoke_token", { uid: "old", user: "eve", expire_at });
  await call("invalidate_user_tokens", { user: "eve", issued_before: inSeconds(0), expire_at });
}

/** Starts a backend that can check its calls, and the replies that `handlers` give to them. */
async function startBackend(t, handlers) {
  const backend = await Backend.start(t, handlers);
  const check = (name, call) => {
    api.checkWebhook(name, call, handlers[name](call));
    for (const { type } of call.events ?? []) seenEventTypes.add(type);
  };
  return Object.assign(backend, {
    checkNext: async (name) => check(name, await backend.calls[name].next()),
    checkRest: () => Object.keys(handlers).forEach((name) => backend.calls[name].take().forEach((call) => check(name, call))),
  });
}

const CHECKS = {
  async "it has the same routes, methods and backend calls as the source"() {
    const { paths, webhooks } = api.document;
    const described = Object.entries(paths).flatMap(([path, item]) => {
      return Object.keys(item).flatMap((key) => (key === "parameters" ? [] : `${key.toUpperCase()} ${path}`));
    });
    const routes = rust.routes().filter((route) => !/ \/($|dashboard\/)/.test(route));
    assert.deepEqual(described.sort(), [...routes, ...rust.methods().map((name) => `POST /api/${name}`)].sort());
    assert.deepEqual(Object.keys(webhooks).sort(), rust.backendCalls());

    const calls = rust.backendCalls().filter((name) => name !== "events");
    assert.deepEqual(Object.fromEntries(calls.map((name) => [name, api.resultFields(name)])), rust.resultFields());
    const { BatchCommand, BatchReply } = api.document.components.schemas;
    assert.deepEqual([...Object.keys(BatchCommand.properties), "batch"].sort(), rust.methods());
    assert.deepEqual(Object.keys(BatchReply.properties), ["error", ...Object.keys(BatchCommand.properties)]);
  },

  async "each method and admin route takes exactly the described fields"(t) {
    // The gateway logs each of the thousands of unknown fields, which would bury the test's output.
    const gateway = await Gateway.start({ after: (hook) => t.after(hook), diagnostic() {} }, STRICT);
    const post = async (path, body) => {
      const init = { method: "POST", headers: { "X-API-Key": API_KEY }, body: JSON.stringify(body) };
      return (await fetch(new URL(path, gateway.dashboardUrl), init)).text();
    };
    for (const method of rust.methods().filter((name) => name !== "batch")) {
      const described = api.requestFields(`/api/${method}`);
      const names = [...new Set([...rust.possibleFields(), ...described])].filter((it) => !UNDESCRIBED_FIELDS.includes(it));
      // A missing user is reported before an unknown field.
      const base = described.includes("user") ? { user: "nobody" } : {};
      const commands = names.map((name) => ({ [method]: { ...base, [name]: 0 } }));
      const { replies } = JSON.parse(await post("/api/batch", { commands }));
      const known = names.filter((_, index) => !replies[index].error?.message.includes("unknown field"));
      assert.deepEqual(known.sort(), described, method);
    }
    for (const path of ["/admin/drain", "/admin/shed", "/admin/trace"]) {
      const [, expected] = (await post(path, { unknown: 1 })).split("expected");
      assert.deepEqual(expected.match(/(?<=`)\w+(?=`)/g).sort(), api.requestFields(path), path);
    }
  },

  async "the key is needed where it says so, in any of the described places"(t) {
    const gateway = await Gateway.start(t);
    for (const [path, item] of Object.entries(api.document.paths)) {
      const { status } = await api.send(gateway, `${item.get ? "GET" : "POST"} ${path}`, { hasKey: false });
      assert.equal(status, (item.get ?? item.post).security?.length === 0 ? 200 : 401, path);
    }
    for (const { name, in: place } of Object.values(api.document.components.securitySchemes)) {
      const key = { [name]: name === "Authorization" ? `apikey ${API_KEY}` : API_KEY };
      const url = new URL(`admin/status?${new URLSearchParams(place === "query" ? key : {})}`, gateway.dashboardUrl);
      assert.equal((await fetch(url, { headers: place === "header" ? key : {} })).status, 200, name);
    }
  },

  async "every method, at its own path"(t) {
    await useEveryMethod(t, async (gateway, method, request) => (await succeed(gateway, `POST /api/${method}`, request)).result);
  },

  async "every method, in a batch"(t) {
    await useEveryMethod(t, async (gateway, method, request) => {
      const { replies } = await succeed(gateway, "POST /api/batch", { commands: [{ [method]: request }], parallel: true });
      return replies[0][method] ?? assert.fail(JSON.stringify(replies));
    });
  },

  async "the older form, and errors in each of their forms"(t) {
    const gateway = await Gateway.start(t, STRICT);
    const body = { channel: "nowhere:a", data: 1 };
    const headers = { "X-Centrifugo-Error-Mode": "transport", traceparent: `00-${"1".repeat(32)}-${"2".repeat(16)}-01` };
    await succeed(gateway, "POST /api", { id: 1, method: "info", params: {} });
    assert.equal((await api.send(gateway, "POST /api", { body: { method: 0, params: body } })).body.error.code, 102);
    assert.equal((await succeed(gateway, "POST /api/batch", { commands: [{ publish: body }] })).replies[0].error.code, 102);
    assert.equal((await api.send(gateway, "POST /api/publish", { body })).body.error.code, 102);
    assert.equal((await api.send(gateway, "POST /api/publish", { body, headers })).status, 404);
    const misspelt = { channel: "room", data: 1, skipHistory: true };
    assert.equal((await api.send(gateway, "POST /api/publish", { body: misspelt, isWrong: true })).status, 400);
  },

  async "a trace"(t) {
    const gateway = await Gateway.start(t);
    const query = { user: "ann", payloads: true };
    const { id } = await succeed(gateway, "POST /admin/trace", query);
    const ann = await new Sdk(t, "json").login(gateway, "ann");
    await ann.refusal("nowhere:a");
    await gateway.publish("#ann", "hello");
    await ann.events.publication.next();
    await succeed(gateway, "POST /admin/trace", { ...query, id });
    // Only so many traces may run at once.
    while ((await api.send(gateway, "POST /admin/trace", { body: { channel: "room" } })).status !== 503);
  },

  async "shedding, and then a drain"(t) {
    const gateway = await Gateway.start(t, { drain: { announce: "10m" } });
    await succeed(gateway, "POST /admin/rebuild-selectors");
    await succeed(gateway, "POST /admin/shed", { to: 0 });
    await statusWith(gateway, ({ shed }) => shed.state === "reached");

    assert.ok((await succeed(gateway, "POST /admin/drain", { deadline: "1h", rate: 100 })).started);
    assert.equal((await api.send(gateway, "POST /admin/shed")).status, 409);
    assert.equal((await api.send(gateway, "GET /readyz")).status, 503);
  },

  async "a followed drain"(t) {
    const gateway = await Gateway.start(t);
    await new Sdk(t, "json").login(gateway, "ann");
    const { response, schema } = await api.open(gateway, "POST /admin/drain", { body: { follow: true } });
    await checkLines(response, schema, ({ state }) => state === "stopping");
  },

  async "an upgrade that fails, and one that succeeds"(t) {
    const gateway = await Gateway.start(t);
    // The new process cannot start with these settings, and the running one keeps its own.
    await assert.rejects(gateway.reload({}, { "neap.toml": "not TOML" }));
    assert.equal((await succeed(gateway, "POST /admin/upgrade")).outcome, "failed");
    assert.ok((await succeed(gateway, "GET /admin/status")).failed_upgrade);
    await gateway.reload({});

    // The new process answers for `/admin/status`, so only this route shows the old one's last status.
    const watch = await fetch(new URL("dashboard/watch", gateway.dashboardUrl), { headers: { "X-API-Key": API_KEY } });
    const { response, schema } = await api.open(gateway, "POST /admin/upgrade");
    const upgraded = await response.json();
    assert.equal(upgraded.outcome, "upgraded", upgraded.reason);
    process.kill(upgraded.process, "SIGKILL");
    api.check(schema, upgraded);
    await checkLines(watch, "#/paths/~1admin~1status/get/responses/200/content/application~1json/schema", (it) => "handed_over" in it);
  },

  async "a cluster with a queue, in which a node dies"(t) {
    const [backend, engine] = [await startBackend(t, { events: () => ({}) }), await startRedis(t)];
    const queues = { queues: { mq: engine }, consumers: [{ from: "mq:commands", group: "neap" }] };
    const gateway = await Gateway.start(t, { engine, backend: backend.settings, node: "stays", ...queues });
    const other = await Gateway.start(t, { engine, backend: backend.settings, node: "dies" });
    while ((await gateway.call("info", {})).nodes.length < 2);
    await statusWith(gateway, ({ queues }) => queues[0].lag !== null);

    await other.stop("SIGKILL");
    const reads = Object.entries({ info: {}, channels: {}, busiest_channels: {}, connections: { user: "ann" } });
    const [shed, trace, ...answers] = await Promise.all([
      api.send(gateway, "POST /admin/shed"),
      succeed(gateway, "POST /admin/trace", { user: "ann" }),
      ...reads.map(([method, request]) => succeed(gateway, `POST /api/${method}`, request)),
    ]);
    assert.deepEqual([shed.status, trace.missing_nodes], [503, ["dies"]]);
    for (const { result } of answers) assert.equal(result.missing_nodes[0].name, "dies");
    await backend.events.find(({ type }) => type === "node_down");
    backend.checkRest();
  },

  async "every backend call"(t) {
    const grant = { info: 1, b64info: NOT_JSON, data: 1, override: OVERRIDE };
    const caps = [{ channels: ["team"], match: "exact", allow: ["sub", "publish"] }];
    const credentials = { user: "ann", device: "phone", meta: 1, channels: ["news"], subs: { sport: grant }, watch: [42], caps };
    const backend = await startBackend(t, {
      connect: () => ({ result: { ...credentials, expire_at: inSeconds(2) } }),
      refresh: () => ({ result: { expire_at: inSeconds(3600), meta: 2 } }),
      subscribe: () => ({ result: { ...grant, expire_at: inSeconds(2) } }),
      sub_refresh: () => ({ result: { expire_at: inSeconds(3600) } }),
      publish: () => ({ result: { data: 2, skip_history: true } }),
      rpc: ({ data }) => data,
    });
    const proxied = { subscribe_proxy_enabled: true, sub_refresh_proxy_enabled: true, publish_proxy_enabled: true };
    const gateway = await Gateway.start(t, {
      auth: { hmac_secret: SECRET, caps: true },
      status: { enabled: true },
      backend: { ...backend.settings, strict: true, include_meta: true },
      channels: { default: { ...OPEN, ...proxied } },
    });
    const ann = await new Sdk(t, "json").connect(gateway, { data: 1, version: "1.0" });
    await (await ann.subscribe("room", { data: 1 })).sdk.publish(1);
    await Promise.all([backend.checkNext("refresh"), backend.checkNext("sub_refresh")]);
    // The next connect call names the channels that the client would like to recover.
    await ann.offline(async () => {});

    await ann.sdk.rpc("echo", { result: { data: 1 } });
    const error = { code: 403, message: "no", temporary: true };
    await assert.rejects(ann.sdk.rpc("echo", { error }), error);
    await assert.rejects(ann.sdk.rpc("echo", { disconnect: { code: 4501, reason: "banned" } }));
    backend.checkRest();
  },

  async "the events of a client"(t) {
    const backend = await startBackend(t, { events: () => ({}) });
    const gateway = await Gateway.start(t, {
      backend: backend.settings,
      status: { enabled: true, offline_after: "1s", confirm_within: "3s" },
      channels: { default: { ...OPEN, events: ["subscribe", "unsubscribe", "occupied", "vacated"], vacated_after: "1s" } },
    });
    const ann = await new Sdk(t, "json").login(gateway, "ann", { device: "phone" });
    await ann.subscribe("room");
    await ann.sdk.send(1);
    // On a slow machine, the confirmation may come too late.
    do await gateway.call("publish", { channel: "#ann", data: 1, confirm: true });
    while ((await backend.events.find(({ type }) => type.endsWith("delivered"))).type !== "delivered");
    await gateway.call("publish", { channel: "#bob", data: 1, confirm: true });
    ann.sdk.disconnect();

    const awaited = new Set(["disconnect", "vacated", "user_offline", "undelivered"]);
    while (awaited.size > 0) awaited.delete((await backend.events.next()).type);
    backend.checkRest();
  },

  async "a gap in the events"(t) {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    // Every event has the device's name, so a hundred of them overflow the queue.
    const connect = () => ({ result: { user: "ann", device: "d".repeat(900_000) } });
    const backend = await startBackend(t, { connect, events: () => released.then(() => ({})) });
    const channels = { default: { events: ["subscribe", "unsubscribe"] } };
    const gateway = await Gateway.start(t, { backend: backend.settings, channels });
    await new Sdk(t, "json").connect(gateway);
    for (let round = 0; round < 50; round++) {
      for (const method of ["subscribe", "unsubscribe"]) await gateway.call(method, { user: "ann", channel: "room" });
    }
    release();
    await backend.events.find(({ type }) => type === "gap");
    backend.checkRest();
  },
};

test("the OpenAPI description", { concurrency: 4 }, async (t) => {
  const gateway = await Gateway.start(t);
  const document = await (await fetch(new URL("openapi.json", gateway.dashboardUrl))).json();
  assert.deepEqual(await new Validator().validate(document), { valid: true });
  api = new Description(document);
  assert.equal(document.info.version, (await succeed(gateway, "GET /admin/status")).version);

  const options = { timeout: 2 * PATIENCE_MS };
  await Promise.all(Object.entries(CHECKS).map(([name, check]) => t.test(name, options, check)));

  await t.test("all that it describes has occurred", () => {
    assert.deepEqual(api.unseen(), []);
    const { Event, ...schemas } = document.components.schemas;
    const described = Event.oneOf.flatMap(({ $ref }) => schemas[$ref.split("/").at(-1)].properties.type.enum);
    assert.deepEqual([described.sort(), [...seenEventTypes].sort()], [rust.eventTypes(), rust.eventTypes()]);
  });
});
