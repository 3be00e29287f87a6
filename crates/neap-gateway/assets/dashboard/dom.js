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
 * Leaves the same text alone, so that a selection in it lasts.
 * @param {string} id
 * @param {...HTMLElement} children
 */
export function setChildren(id, ...children) {
  const target = byId(id, HTMLElement);
  const text = children.map((child) => child.textContent).join("");
  if (target.textContent !== text) target.replaceChildren(...children);
}

/** @param {string} text */
export function note(text) {
  return element("p", "muted", text);
}

/**
 * @param {string} className
 * @param {string} text
 * @param {() => unknown} action
 */
export function button(className, text, action) {
  const made = element("button", className, text);
  made.addEventListener("click", action);
  return made;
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
 * @param {() => unknown} action If it returns a promise, the form is not sent again until that settles.
 */
export function onSubmit(id, action) {
  const form = byId(id, HTMLFormElement);
  let isBusy = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      await action();
    } finally {
      isBusy = false;
    }
  });
  // The node may answer between the two clicks of a double click.
  form.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  });
}
