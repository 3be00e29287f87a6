// Checks real requests and answers against the gateway's OpenAPI description, and records what they covered.

import assert from "node:assert/strict";

import { Ajv2020 } from "ajv/dist/2020.js";

import { API_KEY } from "./gateway.js";

/**
 * @typedef {string} Pointer A place in the description, as a `$ref` names it.
 * @typedef {{ body?: unknown, headers?: Record<string, string>, hasKey?: boolean, isWrong?: boolean }} Request
 *   With `isWrong`, the description must refuse the body.
 */

/** The pointer to `keys` below `pointer`. @type {(pointer: Pointer, ...keys: (string | number)[]) => Pointer} */
const below = (pointer, ...keys) => [pointer, ...keys.map((key) => String(key).replaceAll("/", "~1"))].join("/");

export class Description {
  #ajv = new Ajv2020({ strictTypes: false });
  /** @type {Set<Pointer>} The fields and the responses that have occurred. */
  #seen = new Set();

  /** @param {any} document */
  constructor(document) {
    this.document = document;
    this.#ajv.addVocabulary(Object.keys(document)).addSchema(withoutUnknownFields(document), "api");
  }

  /**
   * Sends a request and checks both directions. Returns the status and the body, parsed if it is JSON.
   * @param {{ dashboardUrl: string }} gateway
   * @param {string} route Such as `POST /api/publish`.
   * @param {Request} [request]
   */
  async send(gateway, route, request = {}) {
    const { response, schema, type } = await this.open(gateway, route, request);
    const text = await response.text();
    const body = type === "application/json" ? JSON.parse(text) : text;
    this.check(schema, body);
    return { status: response.status, body };
  }

  /**
   * Like `send`, but leaves the body unread, and returns the schema to check it with.
   * @param {{ dashboardUrl: string }} gateway
   * @param {string} route
   * @param {Request} [request]
   */
  async open(gateway, route, { body, headers = {}, hasKey = true, isWrong = false } = {}) {
    const [method, path] = route.split(" ");
    const operation = below("#/paths", path, method.toLowerCase());
    if (isWrong) assert.throws(() => this.check(bodyOf(operation), body), /does not fit/);
    else if (body !== undefined) this.check(bodyOf(operation), body);
    const parameters = this.#parameters(below("#/paths", path));
    for (const [name, value] of Object.entries(headers)) this.check(parameters[name], value);

    const response = await fetch(new URL(path, gateway.dashboardUrl), {
      method,
      headers: { ...headers, ...(hasKey && { "X-API-Key": API_KEY }) },
      body: JSON.stringify(body),
    });
    const type = String(response.headers.get("content-type")).split(";")[0];
    return { response, type, schema: below(this.#response(operation, response.status), "content", type, "schema") };
  }

  /**
   * Checks a call that the backend has received, and the reply that it has given with status 200.
   * @param {string} name
   * @param {{ headers: Record<string, string> }} call
   * @param {unknown} reply
   */
  checkWebhook(name, { headers, ...body }, reply) {
    const operation = below("#/webhooks", name, "post");
    this.check(bodyOf(operation), body);
    const signing = Object.keys(headers).filter((header) => header.startsWith("webhook-"));
    assert.deepEqual(signing.sort(), Object.keys(this.#parameters(below("#/webhooks", name))).sort());
    const response = this.#response(operation, 200);
    if (this.#at(response).content) this.check(below(response, "content", "application/json", "schema"), reply);
  }

  /**
   * @param {Pointer} schema
   * @param {unknown} value
   */
  check(schema, value) {
    const validate = this.#validator(schema);
    if (!validate(value)) {
      const errors = validate.errors?.map(({ instancePath, message, params }) => `${instancePath} ${message} ${JSON.stringify(params)}`);
      assert.fail(`${JSON.stringify(value).slice(0, 2000)} does not fit ${schema}:\n${errors?.join("\n")}`);
    }
    this.#record(schema, value);
  }

  /**
   * The names of the fields in the request of a `POST`.
   * @param {string} path
   */
  requestFields(path) {
    return this.#fields(bodyOf(below("#/paths", path, "post")));
  }

  /**
   * The names of the fields in the `result` of a backend's reply.
   * @param {string} name
   */
  resultFields(name) {
    const response = below("#/webhooks", name, "post", "responses", 200);
    return this.#fields(below(response, "content", "application/json", "schema", "properties", "result"));
  }

  /**
   * Every field and every numbered response that is described, and has not occurred.
   * @param {Pointer} [pointer]
   * @returns {Pointer[]}
   */
  unseen(pointer = "#") {
    const value = this.#at(pointer);
    const isCounted = /\/properties\/[^/]+$|\/responses\/\d\w\w$/.test(pointer);
    if (isCounted && !this.#seen.has(pointer)) return [pointer];
    return typeof value === "object" ? Object.keys(value).flatMap((key) => this.unseen(below(pointer, key))) : [];
  }

  /** @param {Pointer} pointer */
  #at(pointer) {
    const keys = pointer.split("/").slice(1);
    return keys.reduce((value, key) => value?.[key.replaceAll("~1", "/")], this.document);
  }

  /** @param {Pointer} schema */
  #validator(schema) {
    assert.ok(this.#at(schema), `${schema} is not described`);
    return /** @type {import("ajv").ValidateFunction} */ (this.#ajv.getSchema(`api${schema}`));
  }

  /**
   * The schema of each of a path's headers, by name.
   * @param {Pointer} path
   * @returns {Record<string, Pointer>}
   */
  #parameters(path) {
    /** @type {{ $ref: Pointer }[]} */
    const parameters = this.#at(path).parameters ?? [];
    return Object.fromEntries(parameters.map(({ $ref }) => [this.#at($ref).name, below($ref, "schema")]));
  }

  /**
   * @param {Pointer} operation
   * @param {number} status
   * @returns {Pointer}
   */
  #response(operation, status) {
    const keys = [status, `${Math.floor(status / 100)}XX`, ...(status >= 400 ? ["default"] : [])];
    const response = keys.map((key) => below(operation, "responses", key)).find((it) => this.#at(it));
    assert.ok(response, `${operation} has no status ${status}`);
    this.#seen.add(response);
    return this.#at(response).$ref ?? response;
  }

  /**
   * The schema, and those that it includes. Of a `oneOf`, that is the one which `value` fits.
   * @param {Pointer} schema
   * @param {unknown} [value]
   * @returns {Pointer[]}
   */
  #parts(schema, value) {
    const { $ref, ...lists } = this.#at(schema);
    const members = (/** @type {string} */ key) => Object.keys(lists[key] ?? []).map((index) => below(schema, key, index));
    const chosen = members("oneOf").filter((it) => this.#validator(it)(value));
    return [schema, ...[$ref ?? [], members("allOf"), chosen].flat().flatMap((it) => this.#parts(it, value))];
  }

  /** @param {Pointer} schema */
  #fields(schema) {
    return this.#parts(schema).flatMap((part) => Object.keys(this.#at(part).properties ?? {})).sort();
  }

  /**
   * @param {Pointer} schema
   * @param {unknown} value
   */
  #record(schema, value) {
    if (typeof value !== "object" || value === null) return;
    for (const part of this.#parts(schema, value)) {
      for (const [key, member] of Object.entries(value)) {
        const places = [below(part, "properties", key), below(part, "items"), below(part, "additionalProperties")];
        const place = places.find((it) => typeof this.#at(it) === "object");
        if (!place) continue;
        this.#seen.add(place);
        this.#record(place, member);
      }
    }
  }
}

/** @param {Pointer} operation */
function bodyOf(operation) {
  return below(operation, "requestBody", "content", "application/json", "schema");
}

/**
 * The description allows unknown fields, so that a later release can add some. This copy allows none.
 * Only the places that hold a value are closed, since a schema in an `allOf` is just a part of one.
 * @param {object} document
 */
function withoutUnknownFields(document) {
  const close = (/** @type {object} */ schema) => ({ ...schema, unevaluatedProperties: false });
  const copy = JSON.parse(JSON.stringify(document), (key, value) => {
    if (key === "properties") return Object.fromEntries(Object.entries(value).map(([name, it]) => [name, close(it)]));
    return ["schema", "items", "additionalProperties"].includes(key) && value !== true ? close(value) : value;
  });
  copy.components.schemas.Payload.additionalProperties = true;
  return copy;
}
