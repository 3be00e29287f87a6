// The differences that docs/migrating.md lists. Each rule names its row, and any other difference fails the test.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";

import { USERS } from "./script.js";

/**
 * Each rule changes the outcomes of a step so that they no longer differ in its way.
 * @type {Record<string, (step: any, theirs: any, ours: any) => void>}
 */
const RULES = {
  "`unsubscribe` in the API, for a client that is not subscribed"(step, theirs, ours) {
    if (step.method === "unsubscribe" && !ours[step.request.user]) delete theirs[step.request.user];
  },
  "An RPC method that no proxy takes"(step, theirs, ours) {
    if (step.command?.rpc && theirs.answer.error?.code === 108 && ours.answer.error?.code === 104) ours.answer = theirs.answer;
  },
  "The first publication of an epoch"(_, theirs) {
    const pushed = USERS.flatMap((user) => theirs[user] ?? []).map(({ push }) => push?.pub);
    const listed = Object.values(theirs.answer).flatMap((result) => result.publications ?? []);
    for (const publication of [...pushed, ...listed]) if (publication?.offset === 1) delete publication.epoch;
  },
  "A `disconnect` push"(_, __, ours) {
    for (const push of ours.pushes ?? []) delete push.disconnect?.reconnect;
  },
  "An error's message"(_, theirs, ours) {
    const [short, long] = [theirs.answer.error, ours.answer.error];
    if (short && long?.message.startsWith(`${short.message}: `)) long.message = short.message;
  },
  "Asking for a position where there is no history"(step, theirs, ours) {
    const hasNoHistory = /^(plain|digits:12)$/.test(step.command?.subscribe?.channel);
    if (hasNoHistory && theirs.answer.subscribe?.positioned && ours.answer.subscribe) theirs.answer.subscribe = {};
  },
  "A name that is not ASCII, in the API"(step, theirs, ours) {
    const channel = step.request?.channel ?? step.request?.channels?.[0];
    const { error } = ours.answer.result?.responses?.[0] ?? ours.answer;
    if (channel === "küche" && error?.code === 107) ours.answer = theirs.answer;
  },
};

const GUIDE = readFileSync(new URL("../../../docs/migrating.md", import.meta.url), "utf8");
for (const row of Object.keys(RULES)) assert.ok(GUIDE.includes(`\n| ${row} |`), `docs/migrating.md lacks "${row}"`);

/**
 * @param {any} step
 * @param {any} theirs
 * @param {any} ours
 */
export function isDocumented(step, theirs, ours) {
  for (const rule of Object.values(RULES)) rule(step, theirs, ours);
  return isDeepStrictEqual(theirs, ours);
}

/** What differs between any two servers. */
const INCIDENTAL = ["version", "session", "node"];

/**
 * Drops the fields that are empty, as either encoding may, and gives ids a name.
 * @param {any} value
 * @param {Map<string, string>} names The name of each client id.
 * @returns {any}
 */
export function normal(value, names) {
  if (Array.isArray(value)) return value.length > 0 ? value.map((it) => normal(it, names)) : undefined;
  if (typeof value !== "object" || value === null) return names.get(value) ?? value;
  const fields = Object.entries(value).map(([key, it]) => [normal(key, names), key === "epoch" ? !!it : normal(it, names)]);
  const isEmptyMap = (/** @type {any[]} */ [key, it]) => ["tags", "subs"].includes(key) && Object.keys(it).length === 0;
  return Object.fromEntries(fields.filter((it) => it[1] && !INCIDENTAL.includes(it[0]) && !isEmptyMap(it)));
}
