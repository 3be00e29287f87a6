// Finding and making elements. Strings become text nodes, so no name or message is read as HTML.

/** @typedef {Node | string} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Child} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves the same text alone, which a screen reader would otherwise announce again.
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const target = byId(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
}

/**
 * The entries of a `dl`.
 * @param {Record<string, string>} values By name.
 */
export function facts(values) {
  return Object.entries(values).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value)),
  );
}

/**
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const cell = (/** @type {Child} */ content, /** @type {number} */ index) => {
    const made = element("td", "", content);
    made.dataset.column = columns[index];
    return made;
  };
  const head = element("tr", "", ...columns.map((name) => element("th", "", name)));
  const body = rows.map((row) => element("tr", "", ...row.map(cell)));
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

/**
 * @param {string} id A form's.
 * @param {() => unknown} action
 */
export function onSubmit(id, action) {
  byId(id, HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
