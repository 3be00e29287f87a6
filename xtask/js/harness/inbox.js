/** How long a test waits for what should come at once. */
export const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 60_000);

/**
 * Keeps events until a test asks for them, so that none is missed between two `await`s.
 * @template T
 */
export class Inbox {
  #name;
  /** @type {T[]} */
  #items = [];
  #wake = () => {};

  /** @param {string} name What it holds, for the error when nothing comes. */
  constructor(name) {
    this.#name = name;
  }

  /** @param {T} item */
  push(item) {
    this.#items.push(item);
    this.#wake();
  }

  /** Takes the oldest item, waiting for one if need be. */
  async next() {
    if (this.#items.length === 0) {
      await new Promise((resolve, reject) => {
        const timer = setTimeout(reject, PATIENCE_MS, new Error(`still waiting for ${this.#name}`));
        this.#wake = () => resolve(clearTimeout(timer));
      });
    }
    return /** @type {T} */ (this.#items.shift());
  }

  /**
   * Takes the next `count` items.
   * @param {number} count
   */
  async several(count) {
    const items = [];
    while (items.length < count) items.push(await this.next());
    return items;
  }

  /**
   * Takes items until one passes `test`, and returns that one.
   * @param {(item: T) => unknown} test
   */
  async find(test) {
    for (;;) {
      const item = await this.next();
      if (test(item)) return item;
    }
  }

  /** Takes all that has come so far. */
  take() {
    return this.#items.splice(0);
  }
}
