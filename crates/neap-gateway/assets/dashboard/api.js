// Requests to the node that served the page. Paths are relative, so a proxy may add a prefix.

/**
 * @typedef {object} Drain
 * @property {string} phase
 * @property {number} elapsed
 * @property {number} deadline
 * @property {number} connections
 * @property {number | null} planned_rate
 * @property {number} notified
 * @property {number} left
 * @property {number} forced
 * @property {number} unsent_bytes
 *
 * @typedef {{ topic: string, group: string | null, fault: string | null, lag: number | null }} Queue
 *
 * @typedef {object} Status
 * @property {number} instance It differs from process to process.
 * @property {string} node
 * @property {string} version
 * @property {number} uptime
 * @property {"starting" | "serving" | "draining" | "stopping"} state
 * @property {number} connections
 * @property {{ kind: string, reachable?: boolean }} engine
 * @property {Queue[]} [queues]
 * @property {Drain | null} drain
 * @property {number} [handed_over] How many connections went to a new process in an upgrade.
 * @property {{ reason: string, at: number }} [failed_upgrade]
 *
 * @typedef {{ instance: number, is_clean: boolean, failures: string[] }} Outcome How a drain ended.
 * @typedef {{ missing_nodes?: { name: string }[] }} Gathered An answer to which every node contributes.
 *
 * @typedef {{ user?: string, channel?: string, payloads: boolean, id?: string }} TraceRequest
 * @typedef {Record<"node" | "kind" | "user" | "client" | "channel" | "address" | "detail", string>} TraceTexts
 * @typedef {TraceTexts & { time: number, payload?: string }} TraceLine
 */

const KEY_ITEM = "neap-api-key";

/** Longer than the node takes to refuse a call that its engine cannot answer. */
const PATIENCE_MS = 10_000;

/** The API's message for error 100 when it does not give the cause. */
const UNEXPLAINED = "internal server error";

export class WrongKey extends Error {}
export class BadRequest extends Error {}

/** The tab's own storage outlasts a reload, and ends with the tab. */
export const key = {
  get: () => sessionStorage.getItem(KEY_ITEM),
  set: (/** @type {string} */ value) => sessionStorage.setItem(KEY_ITEM, value),
  forget: () => sessionStorage.removeItem(KEY_ITEM),
};

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  // A header takes a byte for each character, and the node compares UTF-8.
  const headers = { "X-API-Key": String.fromCharCode(...new TextEncoder().encode(key.get() ?? "")) };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(path, { headers, signal, cache: "no-store", ...options }).catch(
    (cause) => Promise.reject(new Error("the node does not answer", { cause })),
  );
  if (response.status === 401) throw new WrongKey("the node does not accept this key");
  return response;
}

/**
 * Makes an error of the API's message, and names Redis where that is the cause.
 * @param {string} message
 * @returns {Promise<Error>}
 */
async function explained(message) {
  if (!message.endsWith(UNEXPLAINED)) return new Error(message);
  const { engine } = await (await request("admin/status")).json();
  if (engine.kind !== "redis") return new Error(message);
  return new Error(engine.reachable ? "Redis was too slow, or refused the call" : "this node cannot reach Redis");
}

/** @param {Response} response */
async function refusal(response) {
  const text = (await response.text()).trim() || `HTTP status ${response.status}`;
  return response.status === 400 ? new BadRequest(text) : explained(text);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function successful(path, options) {
  const response = await request(path, options);
  if (!response.ok) throw await refusal(response);
  return response;
}

/**
 * Calls a method of the HTTP API, and returns its result.
 * @param {string} method
 * @param {object | string} body A string is JSON already.
 * @param {(text: string) => any} parse
 * @returns {Promise<any>}
 */
export async function call(method, body, parse = JSON.parse) {
  const json = typeof body === "string" ? body : JSON.stringify(body);
  const response = await request(`api/${method}`, { method: "POST", body: json });
  if (response.headers.get("Content-Type") !== "application/json") throw await refusal(response);
  const answer = parse(await response.text());
  // With `api.transport_errors`, an error has nothing around it.
  if (!answer.result) throw await explained((answer.error ?? answer).message);
  return answer.result;
}

/** @returns {Promise<Status>} */
export async function status() {
  return (await successful("admin/status")).json();
}

export async function metrics() {
  return (await successful("metrics")).text();
}

/**
 * @param {{ deadline?: string, rate?: number }} terms
 * @returns {Promise<{ started: boolean }>} `started` is false if a drain was running already.
 */
export async function startDrain(terms) {
  return (await successful("admin/drain", { method: "POST", body: JSON.stringify(terms) })).json();
}

/**
 * @param {TraceRequest} query
 * @returns {Promise<{ id: string, lines: TraceLine[], dropped: number, interrupted: boolean, missing_nodes: string[] }>}
 */
export async function trace(query) {
  return (await successful("admin/trace", { method: "POST", body: JSON.stringify(query) })).json();
}

/**
 * Gives one process's status four times a second, until its last client has gone.
 * @param {number} maxSilence After this many milliseconds without a status, it throws.
 * @returns {AsyncGenerator<Status, void>}
 */
export async function* watch(maxSilence) {
  const silence = new AbortController();
  const startTimer = () => setTimeout(() => silence.abort(), maxSilence);
  let timer = startTimer();
  try {
    const { body } = await successful("dashboard/watch", { signal: silence.signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; (chunk = (await reader?.read())?.value); ) {
      clearTimeout(timer);
      timer = startTimer();
      const lines = (unfinished + chunk).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line);
    }
  } finally {
    clearTimeout(timer);
  }
}

/**
 * A process answers this only just before it exits.
 * @param {AbortSignal} signal
 * @returns {Promise<Outcome>}
 */
export async function outcome(signal) {
  return (await successful("dashboard/outcome", { signal })).json();
}
