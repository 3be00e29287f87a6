// What the forms share: a place for the result, links that send a form, and a check of names.

import { button, byId, element, note } from "./dom.js";
import { problem, quoted } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * Returns a function that fills `area`. An answer to an earlier question is dropped.
 * @param {HTMLElement} area
 */
export function resultArea(area) {
  let latest = 0;
  return async (/** @type {Promise<Child[]>} */ answer) => {
    const question = ++latest;
    area.replaceChildren(note("Waiting for the node…"));
    const content = await answer.catch((error) => [element("p", "problem", problem(error))]);
    if (question === latest) area.replaceChildren(...content);
  };
}

/**
 * Fills in a form's field, and sends the form.
 * @param {string} id The field's.
 * @param {string} value
 */
function submitWith(id, value) {
  const input = byId(id, HTMLInputElement);
  input.value = value;
  input.focus();
  input.form?.requestSubmit();
}

/** @param {string} channel */
export function channelLink(channel) {
  return button("link", channel, () => submitWith("channel", channel));
}

/** @param {string} user */
export function userLink(user) {
  return button("link", user || "(anonymous)", () => submitWith("user", user));
}

/**
 * @param {"user" | "channel"} by
 * @param {string} name
 */
export function traceButton(by, name) {
  return button("", "Trace", () => {
    byId("trace-by", HTMLSelectElement).value = by;
    submitWith("trace-name", name);
  });
}

/**
 * A warning if there is white space around `name`, as there often is after pasting. Otherwise it is empty.
 * @param {string} name
 */
export function spaceWarning(name) {
  if (name === name.trim()) return "";
  return `${quoted(name)} begins or ends with a space, so it is not the same as ${quoted(name.trim())}.`;
}
