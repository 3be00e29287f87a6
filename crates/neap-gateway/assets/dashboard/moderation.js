// Disconnecting, blocking and unblocking a user, each after a confirmation.

import { call } from "./api.js";
import { confirmed } from "./confirm.js";
import { button, element } from "./dom.js";
import { duration, quoted } from "./format.js";

/** @typedef {(done: Promise<string>) => void} Report Gets a sentence that says what was done. */

/** In seconds. */
const BLOCK_DURATIONS = [600, 3600, 86_400];

/**
 * @param {string} user
 * @param {Report} report
 */
export function moderationButtons(user, report) {
  const buttons = [button("danger", "Disconnect…", () => disconnect(user, report))];
  // Anonymous clients have no id to block.
  if (!user) return buttons;
  return [
    ...buttons,
    button("danger", "Block…", () => block(user, report)),
    button("", "Unblock…", () => unblock(user, report)),
  ];
}

/** @type {(user: string, report: Report) => Promise<void>} */
async function disconnect(user, report) {
  const who = user ? quoted(user) : "all anonymous clients";
  const consequence = "Their connections close on every node. An SDK does not reconnect by itself, but the app may connect again.";
  if (!(await confirmed({ question: `Disconnect ${who}?`, consequence, action: "Disconnect" }))) return;
  report(call("disconnect", { user }).then(() => `Disconnected ${who}.`));
}

/** @type {(user: string, report: Report) => Promise<void>} */
async function block(user, report) {
  const choice = document.createElement("select");
  choice.append(...BLOCK_DURATIONS.map((seconds) => new Option(`for ${duration(seconds)}`, String(seconds))));
  choice.append(new Option("until unblocked", ""));
  const consequence = "Their connections close on every node, and new ones are refused.";
  const texts = { question: `Block ${quoted(user)}?`, consequence, action: "Block" };
  if (!(await confirmed(texts, element("label", "", "How long", choice)))) return;

  const expire_at = choice.value ? Math.floor(Date.now() / 1000) + Number(choice.value) : undefined;
  const done = `Blocked ${quoted(user)} ${choice.selectedOptions[0].text}.`;
  report(call("block_user", { user, expire_at }).then(() => done));
}

/** @type {(user: string, report: Report) => Promise<void>} */
async function unblock(user, report) {
  const consequence = "If the user is blocked, from here or by your backend, they can connect again.";
  if (!(await confirmed({ question: `Unblock ${quoted(user)}?`, consequence, action: "Unblock" }))) return;
  report(call("unblock_user", { user }).then(() => `Unblocked ${quoted(user)}.`));
}
