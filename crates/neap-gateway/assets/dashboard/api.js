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
 * @typedef {object} Status
 * @property {string} node
 * @property {string} version
 * @property {number} uptime
 * @property {"starting" | "serving" | "draining" | "stopping"} state
 * @property {number} connections
 * @property {{ kind: string, reachable?: boolean }} engine
 * @property {Drain | null} drain
 */

const KEY_ITEM = "neap-api-key";

/** Longer than the node takes to refuse a call that its engine cannot answer. */
const PATIENCE_MS = 10_000;

export class WrongKey extends Error {}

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

/** @param {Response} response */
async function refusal(response) {
  return new Error((await response.text()).trim() || `HTTP status ${response.status}`);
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
 * Keeps the digits of an integer that is too long for a number, such as an id in a payload.
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepDigits(_name, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context ? Reflect.get(JSON, "rawJSON")(context.source) : value;
}

/**
 * Calls a method of the HTTP API, and returns its result.
 * @param {string} method
 * @param {object | string} body A string is JSON already.
 * @returns {Promise<any>}
 */
export async function call(method, body) {
  const json = typeof body === "string" ? body : JSON.stringify(body);
  const response = await request(`api/${method}`, { method: "POST", body: json });
  if (response.headers.get("Content-Type") !== "application/json") throw await refusal(response);
  const answer = JSON.parse(await response.text(), keepDigits);
  // With `api.transport_errors`, an error has nothing around it.
  if (!answer.result) throw new Error((answer.error ?? answer).message);
  return answer.result;
}

/** @returns {Promise<Status>} */
export async function status() {
  return (await successful("admin/status")).json();
}

export async function metrics() {
  return (await successful("metrics")).text();
}

/** @param {{ deadline?: string, rate?: number }} terms */
export async function startDrain(terms) {
  await successful("admin/drain", { method: "POST", body: JSON.stringify(terms) });
}

/**
 * Returns once the node is watching. `end` follows when a drain reaches its last phase, or is
 * nothing if the process goes before that.
 * @returns {Promise<{ end: Promise<Drain | undefined> }>}
 */
export async function watchDrain() {
  const response = await successful("dashboard/drain-end", { signal: null });
  // A process that has been upgraded answers with an error.
  const end = response.json().then((answer) => (answer.error ? undefined : answer));
  return { end: end.catch(() => undefined) };
}
