// A long list, shown one page at a time.

import { button, element, note } from "./dom.js";
import { problem } from "./format.js";

/**
 * @template Cursor
 * @typedef {{ content: import("./dom.js").Child[], next?: Cursor }} Page `next` is absent on the last page.
 */

/**
 * Loads the first page, and returns an element with buttons for the others.
 * @template Cursor
 * @param {string} name What it lists, for a screen reader.
 * @param {(cursor: Cursor | undefined) => Promise<Page<Cursor>>} load
 * @param {[string, string]} labels Of the buttons that go back and forward.
 */
export async function pager(name, load, labels = ["Previous", "Next"]) {
  /** @type {(Cursor | undefined)[]} The cursor of each page, as far as the next one. */
  const cursors = [undefined];
  let current = 0;
  let isLoading = false;

  const [content, position, failure] = [element("div", "page"), note(""), element("p", "problem")];
  const [back, forward] = [-1, 1].map((step, index) => button("", labels[index], () => turn(current + step)));
  const controls = element("div", "buttons", position, back, forward);

  /** @param {number} index */
  async function show(index) {
    const page = await load(cursors[index]);
    current = index;
    cursors.length = index + 1;
    if (page.next !== undefined) cursors.push(page.next);
    content.replaceChildren(...page.content);
    position.textContent = `Page ${index + 1}`;
    back.ariaDisabled = String(index === 0);
    forward.ariaDisabled = String(page.next === undefined);
    controls.hidden = cursors.length === 1;
  }

  /** @param {number} index */
  async function turn(index) {
    if (isLoading || !(index in cursors)) return;
    isLoading = true;
    failure.textContent = await show(index).then(() => "", problem);
    isLoading = false;
  }

  await show(0);
  // The buttons come first, so that they stay under the pointer when pages differ in length.
  return Object.assign(element("div", "page", controls, failure, content), { role: "group", ariaLabel: name });
}
