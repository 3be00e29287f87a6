// The configuration, the backend's answers and the seeded steps that both servers get.

import { SECRET } from "../harness/tokens.js";
import { KINDS } from "./wire.js";

export const USERS = ["ann", "bob", "cy", "dee", ""];

export const ONE_WAY = ["uni_sse", "uni_http_stream", "uni_websocket"];

const OPEN = Object.fromEntries(
  ["subscribe", "publish", "presence", "history"].map((action) => [`allow_${action}_for_client`, true]),
);
const HISTORY = { history_size: 4, history_ttl: "300s" };
const RECOVERY = { ...OPEN, ...HISTORY, force_recovery: true };

const NAMESPACES = {
  chat: { ...RECOVERY, presence: true, allow_tags_filter: true },
  cache: { ...RECOVERY, force_recovery_mode: "cache", allow_tags_filter: true },
  auto: { ...RECOVERY, force_recovery_mode: "cache", auto_cache_recover: true },
  optional: { ...HISTORY, allow_subscribe_for_client: true, allow_recovery: true, allow_positioning: true },
  members: {
    ...HISTORY,
    presence: true,
    allow_user_limited_channels: true,
    allow_subscribe_for_client: true,
    allow_subscribe_for_anonymous: true,
    allow_publish_for_subscriber: true,
    allow_presence_for_subscriber: true,
    allow_history_for_subscriber: true,
  },
  digits: { ...OPEN, channel_regex: "^\\d+$" },
  asked: { subscribe_proxy_enabled: true, publish_proxy_enabled: true },
  closed: {},
};

const CHANNELS = [
  ...["plain", "$plain", "auto:a", "auto:a", "optional:a", "members:a"],
  ...["members:a#ann,bob", "digits:12", "digits:1a", "digits:١", "closed:a", "unknown:a", "küche"],
  ...["asked:yes", "asked:no", "asked:401", "asked:500"],
];

const FILTERS = [
  { key: "n", cmp: "gte", val: "2.0" },
  { op: "not", nodes: [{ key: "n", cmp: "in", vals: ["1", "3"] }] },
  { op: "or", nodes: [{ key: "n", cmp: "nex" }, { key: "n", cmp: "sw", val: "1" }] },
  { key: "n", cmp: "eq" },
];

/** @param {string} backend Its URL. */
export function configuration(backend) {
  const statuses = [{ status_code: 401, to_error: { code: 401, message: "unauthorized" } }];
  const proxy = { endpoint: backend, timeout: "30s", http: { status_to_code_transforms: statuses } };
  return {
    log: { level: "error" },
    usage_stats: { disabled: true },
    http_api: { key: "the key" },
    websocket: { compression: true },
    sse: { enabled: true },
    http_stream: { enabled: true },
    ...Object.fromEntries(ONE_WAY.map((name) => [name, { enabled: true }])),
    client: { token: { hmac_secret_key: SECRET }, ping_interval: "1h", channel_limit: 6 },
    channel: {
      proxy: { subscribe: proxy, publish: proxy },
      without_namespace: OPEN,
      namespaces: Object.entries(NAMESPACES).map(([name, options]) => ({ name, ...options })),
    },
    rpc: { proxy, namespaces: [{ name: "asked", proxy_enabled: true }] },
  };
}

/**
 * The backend's status and answer, which the end of the channel or method decides.
 * @param {{ channel?: string, method?: string, user: string, transport: string }} call
 * @returns {[number, object]}
 */
export function answer({ channel, method, user, transport }) {
  const verdict = `${channel ?? method}`.split(":")[1];
  if (verdict === "yes") return [200, { result: { data: { user, transport } } }];
  return verdict === "no" ? [200, { error: { code: 403, message: "no" } }] : [Number(verdict), {}];
}

/**
 * Each step is a user's `command` or `reconnect`, or an API `method` with its `request`. An epoch of
 * "CURRENT" stands for the channel's own.
 * @param {number} seed
 * @param {number} count
 * @returns {Generator<any>}
 */
export function* steps(seed, count) {
  let state = seed;
  /** @type {<T>(options: readonly T[]) => T} */
  const pick = (options) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return options[Math.floor((state / 2 ** 32) * options.length)];
  };
  yield* USERS.map((user, index) => ({ user, reconnect: KINDS[(seed + index) % KINDS.length] }));
  for (let number = 0; number < count; number++) {
    // Half of the steps go to two channels, so that their filters and recoveries meet publications.
    const [user, channel, data] = [pick(USERS), pick(pick([CHANNELS, ["chat:a", "cache:a"]])), { number }];
    const position = { offset: pick([0, 1, 2, 3, 5, 8]), epoch: pick(["CURRENT", "CURRENT", "CURRENT", "other"]) };
    const range = { channel, limit: pick([0, 2, -1]), ...pick([{}, { reverse: true }, { since: position }]) };
    const wish = pick([{}, {}, { recoverable: true }, { positioned: true }, { recover: true, ...position }]);
    const subscribe = { user, command: { subscribe: { channel, ...wish, ...pick([{}, { tf: pick(FILTERS) }]) } } };
    const publish = { method: "publish", request: { channel, data, tags: pick([{}, { n: "1" }, { n: "2" }, { n: "3" }]) } };
    yield pick([
      ...[subscribe, subscribe, subscribe, subscribe, publish, publish, publish, publish],
      { user, command: { unsubscribe: { channel } } },
      { user, command: { publish: { channel, data } } },
      { user, command: { history: range } },
      { user, command: { [pick(["presence", "presence_stats"])]: { channel } } },
      { user, command: { rpc: { method: pick(["asked:yes", "asked:no", "asked:401", "other:yes", "yes"]), data } } },
      pick([{ user, reconnect: pick(KINDS) }, { method: "history", request: range }]),
      { method: "broadcast", request: { channels: [channel, "elsewhere"], data } },
      { method: "unsubscribe", request: { user: user || "nobody", channel } },
    ]);
  }
}
