// The list of a trace's lines.

import { byId, element } from "./dom.js";
import { clock } from "./format.js";

/** @typedef {import("./api.js").TraceLine} TraceLine */

/** Each kind has its own limit, so that many deliveries cannot push a refusal out. */
export const MAX_LINES_PER_KIND = 200;

const list = byId("trace-lines", HTMLElement);

/** @type {Map<string, HTMLElement[]>} */
const byKind = new Map();

export function clearLines() {
  byKind.clear();
  list.replaceChildren();
  list.hidden = true;
}

/**
 * Returns whether older lines were removed to make room.
 * @param {TraceLine[]} lines
 */
export function addLines(lines) {
  if (lines.length === 0) return false;
  // Someone who has scrolled up is reading, so the list stays where it is.
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 8;
  let hasRemoved = false;
  for (const line of lines) {
    const items = byKind.get(line.kind) ?? [];
    byKind.set(line.kind, items);
    items.push(list.appendChild(describeLine(line)));
    if (items.length > MAX_LINES_PER_KIND) {
      items.shift()?.remove();
      hasRemoved = true;
    }
  }
  list.hidden = false;
  if (isAtEnd) list.scrollTop = list.scrollHeight;
  return hasRemoved;
}

/** @param {TraceLine} line */
function describeLine({ time, kind, detail, payload, user, channel, client, address, node }) {
  const known = Object.entries({ user, channel, client, address, node }).filter(([, value]) => value);
  const item = element(
    "li",
    "",
    element("time", "", `${clock(time)}.${String(time % 1000).padStart(3, "0")}`),
    element("b", "", kind),
    element("p", "", detail),
    element("small", "", known.map(([name, value]) => `${name} ${value}`).join(" · ")),
    ...(payload === undefined ? [] : [element("code", "", payload)]),
  );
  item.dataset.kind = kind;
  return item;
}
