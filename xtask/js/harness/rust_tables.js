// Reads the gateway's tables of routes, methods, calls and events from its source.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";

const SOURCE = new URL("../../../crates/neap-gateway/src/", import.meta.url);

/** @param {string} file */
function read(file) {
  return readFileSync(new URL(file, SOURCE), "utf8");
}

/**
 * The groups of each match. It fails if there is none, since the source has then changed its form.
 * @param {string} text
 * @param {RegExp} pattern
 */
function matches(text, pattern) {
  const found = [...text.matchAll(pattern)].map((match) => match.slice(1));
  assert.ok(found.length > 0, `the source has no ${pattern}`);
  return found;
}

/** @param {string} name */
function snakeCase(name) {
  return name.replace(/\B[A-Z]/g, "_$&").toLowerCase();
}

/** Each route but those of the API's methods, such as `GET /readyz`. */
export function routes() {
  const found = matches(read("api/routes.rs"), /\b(get|post)\(\s*"([^"]+)"/g);
  return found.map(([verb, path]) => `${verb.toUpperCase()} ${path}`);
}

export function methods() {
  return matches(read("methods/table.rs") + read("methods/mod.rs"), /"(\w+)" (?:=>|\|)/g).flat().sort();
}

/** The names of all fields and all one-word strings in the methods' source. A request's fields are among them. */
export function possibleFields() {
  const files = readdirSync(new URL("methods", SOURCE)).map((name) => `methods/${name}`);
  const text = [...files, "model/result_fields.rs"].map(read).join("\n");
  return [...new Set(matches(text, /\b([a-z][a-z\d_]*)(?:: |")/g).flat())];
}

export function backendCalls() {
  return matches(read("model/call.rs"), /Self::\w+ => "(\w+)"/g).flat().sort();
}

/** The fields that the gateway reads in a backend's `result`, by the call's name. */
export function resultFields() {
  const [[grant]] = matches(read("model/result_fields.rs"), /const GRANT: [^=]*=([^;]*)/g);
  const table = read("backend/http/replies.rs").replace("ResultFields::GRANT", grant);
  const arms = matches(table, /Call::(\w+)[^=\n]*=> Fields::only\(([^)]*)\)/g);
  return Object.fromEntries(arms.map(([call, list]) => [snakeCase(call), matches(list, /"(\w+)"/g).flat().sort()]));
}

export function eventTypes() {
  return matches(read("backend/http/bodies.rs"), /=>\s*\{?\s*Kind::(\w+)/g).flat().map(snakeCase).sort();
}
